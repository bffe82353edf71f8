"""What the notebooks share: the public names of `fslib.bench.notebook`, and those for labelling photos."""

from importlib import import_module
from typing import Any

from fslib.bench import notebook as _shared
from fslib.bench.notebook import *  # noqa: F403

_PHOTOS = {  # each name's module in fslib.photos, which is imported on first use
    "classifier_for": "folders",
    "find_photos": "inputs",
    "label_photos": "folders",
    "quality": "folders",
    "suggest_photos": "folders",
    "write_predictions": "outputs",
    "write_review": "review",
}
__all__ = sorted([*_shared.__all__, *_PHOTOS])


def __getattr__(name: str) -> Any:
    if name in _PHOTOS:
        return getattr(import_module(f"fslib.photos.{_PHOTOS[name]}"), name)
    raise AttributeError(f"module 'fslib.notebook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
