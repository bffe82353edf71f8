"""Semi-supervised classification with SCUTTLE. docs/api.md describes the names below."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fslib.bench.semi.config import Settings, settings

if TYPE_CHECKING:
    from fslib.bench.semi.pipeline import evaluate, hidden_layers, measure, predict, train
    from fslib.bench.semi.pool import label_counts, load

__all__ = ["Settings", "evaluate", "hidden_layers", "label_counts", "load", "measure", "predict", "settings", "train"]


def __getattr__(name: str) -> Any:
    """The verbs are imported on first use, so that settings can be checked without waiting for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'fslib.semi' has no attribute {name!r}")
    module = "pool" if name in ("load", "label_counts") else "pipeline"
    return getattr(import_module(f"{__name__}.{module}"), name)
