"""Semi-supervised classification with SCUTTLE. docs/reference.md describes the names below."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fslib.semi.config import Settings, settings

if TYPE_CHECKING:
    from fslib.semi.pipeline import evaluate, measure, predict, train

__all__ = ["Settings", "evaluate", "measure", "predict", "settings", "train"]


def __getattr__(name: str) -> Any:
    """The verbs are imported on first use, so that settings can be checked without waiting for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'fslib.semi' has no attribute {name!r}")
    return getattr(import_module("fslib.semi.pipeline"), name)
