"""What the notebooks share: the public names of `fslib.bench.notebook`, and those of `fslib.photos`."""

from importlib import import_module
from typing import Any

from fslib.bench.notebook import *  # noqa: F403
from fslib.bench.notebook import __all__ as _shared


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name != "__all__":
        raise AttributeError(name)
    photos = import_module("fslib.photos")  # only on first use
    return sorted([*_shared, *photos.__all__]) if name == "__all__" else getattr(photos, name)
