"""Loading a user's own code from `file.py:name`, and reporting its errors."""

import ast
import importlib
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from fslib.errors import InputError, unknown

LIBRARIES: list[Any] = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
LIBRARIES.append(Path(__file__).parents[1])


def is_spec(text: str) -> bool:
    """Whether a setting points into a Python file."""
    return re.search(r"\.py(:[^/\\]*)?$", text) is not None


def _is_own_file(file: str) -> bool:
    return not file.startswith("<frozen") and not any(Path(file).is_relative_to(each) for each in LIBRARIES)


def is_own(module: ModuleType) -> bool:
    """Whether a module is a Python file of the user's, and no library's."""
    file = str(vars(module).get("__file__"))
    return file.endswith(".py") and Path(file).is_absolute() and _is_own_file(file)


def home_of(value: Any) -> ModuleType | None:
    """The module that a class or function can be loaded from. One of a cell, a script or a function has none."""
    module = sys.modules.get(value.__module__)
    has_file = value.__module__ != "__main__" and Path(str(getattr(module, "__file__", None))).is_file()
    return module if has_file and getattr(module, value.__name__, None) is value else None


def split(spec: str) -> tuple[Path, str]:
    file, _, name = spec.rpartition(".py")
    path = Path(f"{file}.py").expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if not name.lstrip(":"):
        raise InputError(f"Say what to take from the file, as in {file}.py:Name.")
    return path, name.lstrip(":")


@cache
def _places(source: bytes, file: Path, root: Path) -> set[Path]:
    """The files that the imports in a file could mean. fslib's count only for its own, and its packages not at all."""
    found, is_own_file = set(), _is_own_file(str(file))
    for node in ast.walk(ast.parse(source)):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            level, parts = getattr(node, "level", 0), f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".")
            start, names = file.parents[level - 1] if level else root, parts.split(".")
            if (names[0] == "fslib") != is_own_file:
                places = [start.joinpath(*names[: count + 1]) for count in range(len(names))]
                found |= {place.with_suffix(".py") for place in places}
                found |= {place / "__init__.py" for place in places if is_own_file}
    return found


def with_imports(paths: Iterable[Path], roots: Sequence[Path]) -> list[Path]:
    """Some files, and those under `roots` that they import, directly or through another."""
    found, tried = list(paths), set[Path]()
    for file in found:
        places = set().union(*(_places(file.read_bytes(), file, root) for root in roots)) - tried
        found += [place for place in places if place.is_file() and place not in found]
        tried |= places
    return found


def import_path() -> list[Path]:
    """The user's own folders in which Python looks for modules."""
    return [folder for each in sys.path if _is_own_file(str(folder := Path(each).absolute()))]


def load(spec: str) -> tuple[ModuleType, str]:
    """Run the file as it is now, with fresh copies of the modules beside it. Gives its module, and the name in it."""
    path, name = split(spec)
    module = sys.modules[f"fslib_own_{path.stem}"] = ModuleType(f"fslib_own_{path.stem}")
    module.__file__ = str(path)
    with user_errors(f"Can't run {path}"), _beside(path):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise unknown(f"name in {path.name}", name, defined)
    return module, name


@contextmanager
def _beside(path: Path) -> Iterator[None]:
    """Imports find the files beside this one, whatever else is imported under their names."""
    files = [file for file in with_imports([path], [path.parent]) if file.is_relative_to(path.parent)]
    names = {file.relative_to(path.parent).parts[0].removesuffix(".py") for file in files}

    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}

    others = take_out()
    importlib.invalidate_caches()
    try:  # Python's cache of bytecode would miss an edit within the same second
        with patch.object(sys, "path", [str(path.parent), *sys.path]), patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        take_out()
        sys.modules.update(others)


def locate(spec: str, model: Path) -> str:
    """A saved model's code is beside the model, where it was in training, or on the import path."""
    file, _, name = spec.rpartition(":")
    short = re.split(r"[/\\]", file)[-1]
    for path in (model.parent / short, Path(file), *(Path(folder, short) for folder in ("", *sys.path))):
        if path.is_file():
            return f"{path.resolve()}:{name}"
    raise InputError(f"{model} needs the code in {short}. Put that file beside it, or on the import path.")


@contextmanager
def user_errors(context: str) -> Iterator[None]:
    """Turn a failure of the user's code into one line, with the place in their code."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_own_file(frame.filename)]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{context}: {type(error).__name__}: {cause}{place}") from error
