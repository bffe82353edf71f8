"""Methods and backbones by name. A new file in a registry's package needs no other edit."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib import import_module
from typing import TypeVar

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """The classes that a package's files mark with `@REGISTRY.register("name")`.

    A file is named after its class, as `pt_map.py` for `pt-map` and `hybrid_plus.py` for `hybrid+`. So a name can be
    checked without importing torch.
    """

    def __init__(self, package: str) -> None:
        self.package = package
        self._classes: dict[str, T] = {}

    def register(self, name: str) -> Callable[[T], T]:
        def add(kind: T) -> T:
            self._classes[name] = kind
            return kind

        return add

    @cached_property
    def _modules(self) -> dict[str, str]:
        stems = [module.name for module in pkgutil.iter_modules(import_module(self.package).__path__)]
        return {stem.replace("_plus", "+").replace("_", "-"): f"{self.package}.{stem}" for stem in stems}

    def __getitem__(self, name: str) -> T:
        if name not in self._classes:
            import_module(self._modules[name])
        return self._classes[name]

    def __contains__(self, name: object) -> bool:
        return name in self._classes or name in self._modules

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self._modules, *self._classes}))

    def __len__(self) -> int:
        return len(list(iter(self)))
