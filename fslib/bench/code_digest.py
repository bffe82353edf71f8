"""Digests of code, so that an edit is never answered from the store. Comments and docstrings don't count."""

import ast
import inspect
import io
import pickle
import sys
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
from torch import Tensor, nn

import fslib
from fslib.bench import own_code, store, weights
from fslib.errors import notice

PACKAGE = Path(fslib.__file__).parent
NO_COMPUTATION = ("errors.py", "devices.py")
_first_seen: dict[Path, str] = {}  # the digests of files that had not been saved since fslib was imported


@cache
def _syntax(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return store.digest(ast.unparse(tree))


def _as_imported(files: Iterable[Path], root: Path) -> list[str]:
    """Each file's digest. Where Python may be running an earlier version, it is one that no other import gets."""
    found = []
    for file in files:
        name = ".".join(file.with_suffix("").parts[len(root.parts) :]).removesuffix(".__init__")
        digest, module = _syntax(file.read_bytes()), sys.modules.get(name)
        if file.stat().st_mtime <= fslib.IMPORTED_AT:
            _first_seen.setdefault(file, digest)
        if module and module.__spec__:  # a reload gives it a new spec
            seen = vars(module.__spec__).setdefault("fslib_digests", {})
            if digest not in seen and (seen or digest != _first_seen.get(file)):
                notice(f"{file.name} was saved while Python ran. What it trains is reused only until Python ends.")
                seen[digest] = uuid.uuid4().hex
            digest = seen.setdefault(digest, digest)
        found.append(digest)
    return sorted(found)


def of_core(*parts: object) -> str:
    """Of the core's files that define some functions or networks, and of those that they import."""
    layers = {type(layer) for part in parts if isinstance(part, nn.Module) for layer in part.modules()}
    names = {each.__module__ for each in (*parts, *(base for kind in layers for base in kind.mro()))}
    core = [sys.modules[name] for name in names if name.startswith("fslib.") and ".bench." not in name]
    files = own_code.with_imports({Path(str(module.__file__)) for module in core}, PACKAGE.parent)
    return store.digest(_as_imported([file for file in files if file.name not in NO_COMPUTATION], PACKAGE.parent))


def of_name(module: ModuleType, name: str) -> str:
    """Of something in a user's file: that file, those beside it that it imports, and the plain values that they set."""
    file = Path(str(module.__file__))
    root = file.parents[module.__name__.count(".") + (file.name == "__init__.py")]
    files = own_code.with_imports([file], root) if own_code.is_own(module) else [file]
    digests = _as_imported(files, root) if module.__spec__ else sorted(_syntax(each.read_bytes()) for each in files)
    values = {**vars(module), **getattr(getattr(module, name, None), "__dict__", {})}
    plain = {key: repr(x) for key, x in values.items() if type(x) in (bool, int, float, str) and key[:2] != "__"}
    return store.digest([name, digests, plain])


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
            return type, (value.__name__, value.__bases__), reduced[2]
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
