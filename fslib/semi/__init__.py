"""Semi-supervised classification with SCUTTLE. docs/reference.md describes the names below."""

from fslib.semi.config import Settings, settings
from fslib.semi.pipeline import evaluate, measure, predict, train

__all__ = ["Settings", "evaluate", "measure", "predict", "settings", "train"]
