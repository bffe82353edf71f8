"""What a reviewer needs beside a run's rows: the user's own code, and the versions of the libraries."""

import inspect
import linecache
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

from fslib.bench import own_code, store

LIBRARIES = ("torch", "torchvision", "numpy", "scipy", "pandas", "pillow", "transformers")


@cache
def versions() -> dict[str, str]:
    """A file of versions, by its name. Other versions get another name, so that runs can share a folder."""
    lines = [f"# fslib {store.commit()}, Python {platform.python_version()}"]
    text = "\n".join([*lines, *(f"{name}=={version(name)}" for name in LIBRARIES), ""])
    return {f"versions-{store.digest(text)}.txt": text}


def sources(revision: object, spec: str | None, kind: type | None = None) -> dict[str, str]:
    """The text of `file.py:Name` and of its imports beside it, or else of the cells that define a class."""
    if spec and own_code.is_spec(spec):
        path = own_code.split(spec)[0]
        files = own_code.with_imports([path], [path.parent])
        return {f"{revision}/{file.relative_to(path.parent)}": "".join(_lines(file)) for file in files}
    if kind is None:
        return {}
    own = [base for base in reversed(kind.mro()) if not base.__module__.startswith(("fslib.", "torch.", "builtins"))]
    functions = [x for base in own for x in vars(base).values() if inspect.isfunction(x)]
    cells = dict.fromkeys(inspect.unwrap(function).__code__.co_filename for function in functions)
    return {f"{revision}/{kind.__name__}.py": "\n\n".join("".join(_lines(cell)) for cell in cells)}


def _lines(file: Path | str) -> list[str]:
    linecache.checkcache(str(file))
    return linecache.getlines(str(file))
