"""What stands for a user's code in an identity: its source text, its local imports, and the values that it names."""

import dataclasses
import inspect
import linecache
import re
import sys
import uuid
import zlib
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fslib.bench import own_code, store
from fslib.errors import notice

_sources: WeakKeyDictionary[FunctionType, tuple[CodeType, list[str]]] = WeakKeyDictionary()
_notice_once = cache(notice)


def digest(value: object) -> str:
    """Of a class, a function or a network. It changes when any of the user's code or values behind it does."""
    return store.digest(list(_describe(value, {})))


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
        for member in _members(value):
            yield from _describe(member, seen)


def _members(value: Any) -> list[Any]:
    """What a value is made of, as far as that is the user's."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.ismodule(value):
        return _attributes(value) if _is_own(value.__name__) else []
    if inspect.isclass(value):
        return [*value.__bases__, *_attributes(value)] if _is_own(value.__module__) else [getattr(value, "REVISION", 0)]
    if inspect.isfunction(value) and own_code.is_own_file(value.__code__.co_filename):
        source = _source(value)
        names = re.findall(r"(?<![.\w])\w+", source[0])
        used = [value.__globals__.get(name) for name in _names(value.__code__) if name in names]
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        return [source, value.__defaults__, value.__kwdefaults__, *enclosed, *used]
    if hasattr(value, "__wrapped__"):  # a static or class method, or a decorated function
        return [value.__wrapped__]
    return [] if inspect.isroutine(value) else [type(value), getattr(value, "__dict__", None)]


def _is_own(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return own_code.is_own_file(file) if file else module not in sys.builtin_module_names


def _attributes(value: Any) -> list[Any]:
    """Of the special names, only the methods that the user wrote count."""
    is_generated = dataclasses.is_dataclass(value) or hasattr(value, "_fields")

    def counts(name: str, member: Any) -> bool:
        if not name.startswith(("__", "_abc_")):
            return True
        is_written = name in ("__call__", "__post_init__") or not (is_generated or name.startswith("__annotat"))
        return is_written and inspect.isfunction(member)

    return [item for item in vars(value).items() if counts(*item)]


def _nested(code: CodeType) -> list[CodeType]:
    return [code, *(each for inner in code.co_consts if isinstance(inner, CodeType) for each in _nested(inner))]


def _names(code: CodeType) -> list[str]:
    return sorted({name for each in _nested(code) for name in each.co_names})


def _source(function: FunctionType) -> list[str]:
    """A function's text, then the digests of its files. They are read once, since a file may be edited as it runs."""
    code = function.__code__
    if function not in _sources or _sources[function][0] is not code:
        _sources[function] = code, _read_source(function) or _unknown_source(code)
    return _sources[function][1]


def _read_source(function: FunctionType) -> list[str] | None:
    code, file = function.__code__, function.__code__.co_filename
    in_file = Path(file) == Path(function.__globals__.get("__file__") or "") and Path(file).is_file()
    if in_file:
        linecache.cache.pop(file, None)
    lines = linecache.getlines(file)  # Jupyter enters each cell here
    if not lines or (in_file and not _compiles_to(lines, code)):
        return None
    positions = list(code.co_positions())
    text = "".join(lines[code.co_firstlineno - 1 : max(end or 0 for _, end, _, _ in positions)])
    columns = str([position[2:] for position in positions]) if code.co_name == "<lambda>" else ""  # a line may have two
    files = list(own_code.file_digests(Path(file)).values()) if in_file else []
    is_script = function.__globals__.get("__name__") == "__main__"  # the rest of which is the experiment
    return [text, columns, *files[is_script:]]


def _compiles_to(lines: list[str], code: CodeType) -> bool:
    """Whether a file still holds the function that was imported from it."""
    try:
        return code in _nested(compile("".join(lines), code.co_filename, "exec", dont_inherit=True))
    except SyntaxError:
        return False


@cache
def _unknown_source(code: CodeType) -> list[str]:
    """A name that no other process gives, so that nothing trained with this code is taken for something else."""
    _notice_once(
        f"The source of the code in {code.co_filename} can't be read, or has changed since it was imported. "
        "What it trains is reused only until Python ends."
    )
    return [" ".join(_names(code)), uuid.uuid4().hex]
