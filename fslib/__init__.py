"""Graph networks for images with few labels. docs/reference.md describes the names below."""

from fslib import semi
from fslib.datasets.prepared import load, prepare
from fslib.errors import InputError
from fslib.fewshot.config import Settings, settings
from fslib.fewshot.pipeline import evaluate, measure, search, train
from fslib.models.head import Head, Task
from fslib.notebook import notebook_settings
from fslib.predict import Classifier
from fslib.results import Results

__all__ = [
    "Classifier",
    "Head",
    "InputError",
    "Results",
    "Settings",
    "Task",
    "evaluate",
    "load",
    "measure",
    "notebook_settings",
    "prepare",
    "search",
    "semi",
    "settings",
    "train",
]
