"""Loading a user's own code from `file.py:name`, and reporting its errors."""

import ast
import builtins
import hashlib
import importlib
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from fslib.errors import InputError, unknown

LIBRARIES: list[Any] = [
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    Path(__file__).parents[1],
]


def is_spec(text: str) -> bool:
    """Whether a setting points into a Python file."""
    return re.search(r"\.py(:[^/\\]*)?$", text) is not None


def is_own_file(file: str | Path) -> bool:
    """Whether some code is the user's, and no library's."""
    return not str(file).startswith("<frozen") and not any(Path(file).is_relative_to(each) for each in LIBRARIES)


def split(spec: str) -> tuple[Path, str]:
    file, _, name = spec.rpartition(".py")
    path = Path(f"{file}.py").expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if not name.lstrip(":"):
        raise InputError(f"Say what to take from the file, as in {file}.py:Name.")
    return path, name.lstrip(":")


def absolute(spec: str) -> str:
    path, name = split(spec)
    return f"{path}:{name}"


def spec_of(kind: type) -> str | None:
    """Where a class can be loaded from, unless it was defined in a cell, a script that is running, or a function."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_importable = (
        file and Path(file).is_file() and kind.__module__ != "__main__" and kind.__qualname__ == kind.__name__
    )
    return f"{file}:{kind.__name__}" if is_importable else None


def file_digests(path: Path) -> dict[Path, str]:
    """The digest of a file, and of each module beside it that it imports, directly or through another."""
    found, waiting = {}, [path]
    while waiting:
        if (file := waiting.pop()) not in found:
            found[file] = hashlib.sha256(file.read_bytes()).hexdigest()[:10]
            waiting += _imported_files(file, path.parent)
    return found


def _imported_files(file: Path, folder: Path) -> list[Path]:
    places = []
    with suppress(SyntaxError):  # running the file reports it
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
                start = file.parents[level - 1] if level else folder
                for alias in node.names:
                    words = f"{module}.{alias.name}".strip(".").split(".")
                    places += [start.joinpath(*words[: count + 1]) for count in range(len(words))]
    candidates = [each for place in places for each in (place.with_suffix(".py"), place / "__init__.py")]
    return [each for each in candidates if each.is_file() and is_own_file(each)]


class _LocalImports:
    """Gives a file its own fresh copies of the modules beside it, whatever else is imported under their names."""

    def __init__(self, path: Path) -> None:
        self.folder, self.modules = path.parent, dict[str, ModuleType]()
        beside = [file for file in file_digests(path) if file.is_relative_to(self.folder)]
        self.names = {file.relative_to(self.folder).parts[0].removesuffix(".py") for file in beside}

    def _take_out(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in self.names}

    @contextmanager
    def active(self) -> Iterator[None]:
        others, before = self._take_out(), sys.dont_write_bytecode
        sys.modules.update(self.modules)
        sys.path.insert(0, str(self.folder))
        sys.dont_write_bytecode = True  # Python's cache misses an edit within the same second
        importlib.invalidate_caches()
        try:
            yield
        finally:
            self.modules, sys.dont_write_bytecode = self._take_out(), before
            sys.modules.update(others)
            sys.path.remove(str(self.folder))

    def __call__(self, name: str, *arguments: Any, **named: Any) -> ModuleType:
        """`__import__` for the file, which also serves imports inside its functions."""
        with self.active() if name.partition(".")[0] in self.names else nullcontext():
            return builtins.__import__(name, *arguments, **named)


def load(spec: str) -> Any:
    """Run the file as it is now, and return what it calls `name`. It may import the modules beside it."""
    path, name = split(spec)
    module, imports = ModuleType(f"fslib_own_{path.stem}"), _LocalImports(path)
    vars(module).update(__file__=str(path), __builtins__=vars(builtins) | {"__import__": imports})
    sys.modules[module.__name__] = module
    with user_errors(f"Can't run {path}"):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise unknown(f"name in {path.name}", name, defined)
    return getattr(module, name)


@contextmanager
def user_errors(context: str) -> Iterator[None]:
    """Turn a failure of the user's code into one line, with the place in their code."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_own_file(frame.filename)]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{context}: {type(error).__name__}: {cause}{place}") from error
