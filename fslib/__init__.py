"""Graph networks for images with few labels. docs/api.md describes the names below.

The core, which is this folder with `models` and `training`, needs torch and NumPy alone. The workbench in `bench` and
the photo labeller in `photos` call it. Each name is imported on first use.
"""

import time
from importlib import import_module
from typing import Any

IMPORTED_AT = time.time()  # code that is saved later may differ from what Python runs

_HOMES = {
    "episodes": ["Sampler"],
    "errors": ["InputError"],
    "models.head": ["Blueprint", "Head", "Task"],
    "bench.datasets.prepared": ["load", "prepare"],
    "bench.settings": ["Settings", "settings"],
    "bench.model": ["Model", "load_model"],
    "bench.pipeline": ["evaluate", "measure", "search", "train"],
    "bench.notebook": ["notebook_settings"],
    "bench.results": ["Results", "Score"],
    "photos": ["Classifier"],
}
_MODULES = ["augment", "cli", "devices", "evaluation", "models", "notebook", "optim", "report", "semi", "training"]
__all__ = [name for names in _HOMES.values() for name in names] + _MODULES


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"fslib.{module}"), name)
    if name in _MODULES:
        return import_module(f"fslib.{name}")
    raise AttributeError(f"module 'fslib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
