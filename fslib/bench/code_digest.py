"""Digests of code, so that an edit is never answered from the store."""

import ast
import inspect
import io
import pickle
import sys
import time
import uuid
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
from torch import Tensor, nn

import fslib
from fslib.bench import own_code, store, weights
from fslib.bench.progress import notice

PACKAGE = Path(fslib.__file__).parent
NO_COMPUTATION = ("errors.py", "devices.py", "kernels.py")


def _is_as_imported(file: Path) -> bool:
    return not fslib.IMPORTED_AT < file.stat().st_mtime <= time.time()  # a time in the future is another clock's


_CORE = [*PACKAGE.glob("*.py"), *PACKAGE.glob("models/**/*.py"), *PACKAGE.glob("training/*.py")]
_first_seen = {file: file.read_bytes() for file in _CORE if _is_as_imported(file)}


@cache
def _syntax(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return store.digest(ast.unparse(tree))


def _of_files(files: Iterable[Path]) -> str:
    """Where Python may be running an earlier version of a file, the digest is one that no other import gets."""
    specs = {vars(each).get("__file__"): vars(each).get("__spec__") for each in list(sys.modules.values()) if each}
    found = []
    for file in files:
        digest = _syntax(source := file.read_bytes())
        first = _first_seen.setdefault(file, source) if _is_as_imported(file) else _first_seen.get(file)
        if spec := specs.get(str(file)):  # a reload gives the module a new one
            seen = vars(spec).setdefault("fslib_digests", {})
            if digest not in seen and (seen or first is None or digest != _syntax(first)):
                notice(f"{file.name} was saved while Python ran. What it trains is reused only until Python ends.")
                seen[digest] = store.TEMPORARY + uuid.uuid4().hex
            digest = seen.setdefault(digest, digest)
        found.append(digest)
    return store.TEMPORARY * any(each.startswith(store.TEMPORARY) for each in found) + store.digest(sorted(found))


def of_ours(*parts: object) -> str:
    """Of fslib's files that define some functions or networks, and of those that the core's among them import."""
    layers = {type(layer) for part in parts if isinstance(part, nn.Module) for layer in part.modules()}
    names = {each.__module__ for each in (*parts, *(base for kind in layers for base in kind.mro()))}
    files = {Path(str(sys.modules[name].__file__)) for name in names if name.startswith("fslib.")}
    files.update(own_code.with_imports(files.intersection(_CORE), [PACKAGE.parent]))
    return _of_files(file for file in files if file.name not in NO_COMPUTATION)


def of_name(module: ModuleType, name: str) -> str:
    """Of something in a user's file: that file, her others that it imports, and the data that they hold."""
    file = Path(str(module.__file__))
    files = own_code.with_imports([file], [file.parent, *own_code.import_path()]) if own_code.is_own(module) else [file]
    imported = [each for each in vars(module).values() if inspect.ismodule(each) and own_code.is_own(each)]
    holders = [getattr(each, "__dict__", {}) for each in (module, getattr(module, name, None), *imported)]
    data = [(key, _data(value)) for each in holders for key, value in each.items() if not key.startswith("__")]
    code = _of_files(files)
    is_outdated = code.startswith(store.TEMPORARY) and module.__spec__ is not None  # `file.py:name` has no spec
    return store.digest([name, code, is_outdated, [pair for pair in data if pair[1] is not None]])


def _data(value: Any) -> Any:
    """Numbers, text, arrays and their containers, as JSON can hold them. Anything else is None."""
    if isinstance(value, dict | list | tuple):
        return [_data(each) for each in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, Tensor | np.ndarray):
        return weights.digest({"": value}) if isinstance(value, Tensor) else store.digest(pickle.dumps(value))
    if isinstance(value, Namespace | SimpleNamespace) or (is_dataclass(value) and not inspect.isclass(value)):
        return _data(getattr(value, "__dict__", None))
    return repr(value) if isinstance(value, int | float | str | Path) else None


class _Pickler(cloudpickle.Pickler):
    """It leaves out what differs between two runs of the same code. What it writes is hashed, and never read."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, str):
            return value.encode(errors="surrogatepass")
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, Tensor):
            return weights.digest({f"{value.dtype} {value.requires_grad}": value})
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if inspect.ismodule(value):
            return of_name(value, "") if own_code.is_own(value) else value.__name__
        if type(value) is list and all(map(inspect.ismodule, value)):  # a function's submodules, as far as imported yet
            return tuple(filter(own_code.is_own, value))
        if (inspect.isclass(value) or inspect.isfunction(value)) and (module := own_code.home_of(value)):
            return of_name(module, value.__name__) if own_code.is_own(module) else None
        return None

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if inspect.isclass(value) and reduced is not NotImplemented and len(reduced) > 2:  # less its random id
            attributes = reduced[2][0] | {"__firstlineno__": 0}
            return type, (value.__name__, value.__bases__), attributes
        return reduced


def of_own(value: Any) -> str:
    """Of a user's class, function or network. What has no file of its own counts with all the values that it names."""
    if inspect.isclass(value) and (module := own_code.home_of(value)):
        return of_name(module, value.__name__)
    try:
        _Pickler(buffer := io.BytesIO()).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        notice(f"What {getattr(value, '__name__', type(value).__name__)} trains can't be reused: {error}.")
        return uuid.uuid4().hex[:10]
    return store.digest(buffer.getvalue())
