"""Which options a method has in each protocol of a comparison: those that the settings state, or a search's."""

from collections.abc import Sequence
from dataclasses import dataclass

from fslib.bench.methods import Method
from fslib.bench.pipeline import SEARCHED
from fslib.bench.settings import Settings


@dataclass(frozen=True)
class Search:
    """The values to try for each option, and the protocols whose mean accuracy chooses among them."""

    grid: dict[str, Sequence[float]]
    protocols: Sequence[str]


def plan(s: Settings, method: Method, protocol: str | None) -> tuple[Settings, Search | None]:
    """The settings, and the search of their method if it has a grid."""
    return s, Search(_grid(s, method), _protocols(method, protocol)) if method.kind.GRID else None


def _protocols(method: Method, protocol: str | None) -> Sequence[str]:
    """The protocols that choose a method's options for this one.

    A method that judges each query alone can't tell the protocols apart, so one search serves them all. A user's
    head may not have declared that it reads the other queries.
    """
    return [protocol] if protocol and (method.kind.TRANSDUCTIVE or method.is_own) else SEARCHED


def _grid(s: Settings, method: Method) -> dict[str, Sequence[float]]:
    """The head's own grid. To stay short, the demo tries only a few of a built-in head's values."""
    if s.profile != "demo" or method.is_own:
        return method.kind.GRID
    return {name: values[:: max(1, len(values) // 3)] for name, values in method.kind.GRID.items()}
