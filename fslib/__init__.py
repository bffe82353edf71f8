"""Graph networks for images with few labels. docs/api.md describes the names below."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fslib import models
    from fslib.bench import notebook, report, semi
    from fslib.bench.datasets.prepared import load, prepare
    from fslib.bench.model import Model, load_model
    from fslib.bench.notebook import notebook_settings
    from fslib.bench.pipeline import evaluate, measure, search, train
    from fslib.bench.results import Results
    from fslib.bench.settings import Settings, settings
    from fslib.episodes import Sampler
    from fslib.errors import InputError
    from fslib.models.head import Blueprint, Head, Task
    from fslib.photos import Classifier

# Each name is imported on first use, so that the command line answers without waiting for torch.
_MODULES = {
    "episodes": ["Sampler"],
    "bench.datasets.prepared": ["load", "prepare"],
    "errors": ["InputError"],
    "bench.settings": ["Settings", "settings"],
    "bench.model": ["Model", "load_model"],
    "bench.pipeline": ["evaluate", "measure", "search", "train"],
    "models.head": ["Blueprint", "Head", "Task"],
    "bench.notebook": ["notebook_settings"],
    "photos": ["Classifier"],
    "bench.results": ["Results"],
}
__all__ = [
    "Blueprint",
    "Classifier",
    "Head",
    "InputError",
    "Model",
    "Results",
    "Sampler",
    "Settings",
    "Task",
    "evaluate",
    "load",
    "load_model",
    "measure",
    "models",
    "notebook",
    "notebook_settings",
    "prepare",
    "report",
    "search",
    "semi",
    "settings",
    "train",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"fslib.{module}"), name)
    if name in ("cli", "models", "notebook", "report", "semi"):
        return import_module(f"fslib.{name}")
    raise AttributeError(f"module 'fslib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
