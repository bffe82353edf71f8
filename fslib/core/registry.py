"""Parts that announce themselves: a new file in a registry's package needs no other edit."""

import re
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """The parts that a package's files mark with `@REGISTRY.register("name")`."""

    def __init__(self, package: str) -> None:
        self.package = package
        self._parts: dict[str, T] = {}

    def register(self, name: str) -> Callable[[T], T]:
        def add(part: T) -> T:
            self._parts[name] = part
            return part

        return add

    def _modules(self) -> dict[str, str]:
        """Each name's module. It is read from the source, so that a name can be checked without importing torch."""
        folder = Path(import_module(self.package).__path__[0])
        return {
            name: f"{self.package}.{path.stem}"
            for path in sorted(folder.glob("[!_.]*.py"))
            for name in re.findall(r"""^@\w+\.register\(["'](.+)["']\)""", path.read_text("utf-8"), re.MULTILINE)
        }

    def __getitem__(self, name: str) -> T:
        if name not in self._parts:
            import_module(self._modules()[name])
        return self._parts[name]

    def __contains__(self, name: object) -> bool:
        return name in self._parts or name in self._modules()

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self._modules(), *self._parts}))

    def __len__(self) -> int:
        return len(list(iter(self)))
