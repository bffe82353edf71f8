"""A user's own code: loading it from `file.py:name`, and a digest that changes when the code is edited."""

import dis
import hashlib
import inspect
import re
import site
import sys
import sysconfig
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from fslib.errors import InputError, unknown

LIBRARIES: list[Any] = [
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    Path(__file__).parents[1],
]
NOT_BEHAVIOUR = re.compile(
    r"__(module|qualname|doc|dict|weakref|firstlineno|annotat\w+|slotnames|static_\w+)__|_abc_\w+"
)


def is_spec(text: str) -> bool:
    """Whether a setting points into a Python file."""
    return re.search(r"\.py(:[^/\\]*)?$", text) is not None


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


def file_digest(spec: str) -> str:
    return hashlib.sha256(split(spec)[0].read_bytes()).hexdigest()[:10]


def spec_of(kind: type) -> str | None:
    """Where a class can be loaded from, unless it was defined in a cell, a script that is running, or a function."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_importable = (
        file and Path(file).is_file() and kind.__module__ != "__main__" and kind.__qualname__ == kind.__name__
    )
    return f"{file}:{kind.__name__}" if is_importable else None


def load(spec: str) -> Any:
    """Run the file as it is now, and return what it calls `name`. It may import the files beside it."""
    path, name = split(spec)
    module = ModuleType(f"fslib_own_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))
    try:
        with blamed(f"Can't run {path}"):
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise unknown(f"name in {path.name}", name, defined)
    return getattr(module, name)


@contextmanager
def blamed(context: str) -> Iterator[None]:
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


def fingerprint(value: object) -> list[str]:
    """What a class, function or module object does: its code in memory, and all of the user's that it refers to.

    The code in memory is what will run, even if it was typed into a cell, or its file has been edited since.
    """
    return list(_describe(value, {}))


def _is_own_file(file: str) -> bool:
    return not file.startswith("<frozen") and not any(Path(file).is_relative_to(folder) for folder in LIBRARIES)


def _is_own(value: Any) -> bool:
    name = value.__name__ if inspect.ismodule(value) else value.__module__
    file = getattr(sys.modules.get(name), "__file__", None)
    return _is_own_file(file) if file else name not in sys.builtin_module_names


def _describe(value: Any, seen: dict[int, object]) -> Iterator[str]:
    if value is None or isinstance(value, str | bytes | int | float | Path | range):
        yield repr(value)
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
    elif hasattr(type(value), "__array__"):  # an array, a tensor or a table
        array = np.asarray(value.detach().cpu().float() if hasattr(value, "detach") else value)
        yield f"{array.shape} {zlib.crc32(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())}"
    elif isinstance(value, tuple) or id(value) not in seen:
        seen[id(value)] = value
        yield getattr(value, "__name__", type(value).__name__)
        for part in _parts(value):
            yield from _describe(part, seen)


def _parts(value: Any) -> list[Any]:
    """What a value is made of, as far as that is the user's."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismodule(value):
        return [item for item in vars(value).items() if not item[0].startswith("__")] if _is_own(value) else []
    if inspect.isclass(value):
        if not _is_own(value):
            return [getattr(value, "REVISION", None)]
        return [*value.__bases__, *(item for item in vars(value).items() if not NOT_BEHAVIOUR.fullmatch(item[0]))]
    if inspect.isfunction(value) and _is_own_file(value.__code__.co_filename):
        used = [value.__globals__.get(name) for name in _global_names(value.__code__)]
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *enclosed, *used]
    if hasattr(value, "__wrapped__"):  # a static or class method, or a decorated function
        return [value.__wrapped__]
    return [] if inspect.isroutine(value) else [type(value), getattr(value, "__dict__", None)]


def _global_names(code: CodeType) -> list[str]:
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return names + [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _global_names(inner)]
