"""How a comparison searches a method's options."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fslib.bench.methods import Method
from fslib.bench.pipeline import SEARCHED
from fslib.bench.settings import Settings


class Search(NamedTuple):
    grid: dict[str, Sequence[Any]]
    protocols: Sequence[str]  # their mean accuracy chooses the options


def plan(s: Settings, method: Method, protocol: str | None) -> Search | None:
    """The search of a method for a protocol, if it has a grid."""
    grid = method.kind.GRID
    if s.profile == "demo" and not method.is_own:  # to stay short
        grid = {name: values[:: max(1, len(values) // 3)] for name, values in grid.items()}
    # One search serves a method that judges each query alone. A user's head may not have declared that it doesn't.
    protocols = [protocol] if protocol and (method.kind.TRANSDUCTIVE or method.is_own) else SEARCHED
    return Search(grid, protocols) if grid else None
