"""What a notebook is going to measure. It says so before it trains, which also serves `--dry-run`."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from fslib.bench.config import Common, tell
from fslib.bench.experiment import resolve
from fslib.bench.methods import Method
from fslib.bench.pipeline import SEARCHED
from fslib.bench.settings import Settings
from fslib.models.head import Head


@dataclass(frozen=True)
class Planned:
    s: Common
    protocols: Sequence[str] = ("balanced",)
    search: bool = False
    head: type[Head] | None = None
    loop: Callable[..., object] | None = None
    training: Callable[[], object] | None = None


recorded: ContextVar[list[Planned]] = ContextVar("recorded")  # where a dry run collects what `check` is given


def check(
    *experiments: Common,
    protocols: Sequence[str] = ("balanced",),
    search: bool = False,
    head: type[Head] | None = None,
    loop: Callable[..., object] | None = None,
    trainings: Sequence[Callable[[], object]] = (),
) -> list[Planned]:
    """Refuse any of these settings that could not run, before the first of them trains.

    They are to be measured in some `protocols`, perhaps after a `search`, or with a `head` or `loop` of your own.
    `trainings` are functions that call `pretrain_on`, and then stand in place of the settings' own training.
    Make all such calls in one cell, before any that trains or writes: `--dry-run` runs up to that cell.
    """
    if trainings:
        recorded.get([]).extend(own := [Planned(experiments[0], training=each) for each in trainings])
        return own
    resolved = [resolve(s, head, loop=loop) for s in experiments if isinstance(s, Settings)]
    if (count := sum(e.s.seeds for e in resolved if e.is_end_to_end)) > 1:
        tell(
            experiments[0],
            f"With recipe=paper, each of these {count} runs trains a whole backbone, unless it is stored. "
            "`fslib run --dry-run` lists them. With recipe=fast, as in the profile gpu, they share one.",
        )
    protocols = [protocols] if isinstance(protocols, str) else protocols
    planned = [Planned(s, protocols, search, head, loop) for s in experiments]
    recorded.get([]).extend(planned)
    return planned


def search_of(s: Settings, method: Method, protocol: str | None) -> tuple[dict[str, Sequence[Any]], Sequence[str]]:
    """The grid that a comparison searches, which may be empty, and the protocols whose mean accuracy chooses."""
    grid = method.kind.GRID
    if s.profile == "demo" and not method.is_own:  # to stay short
        grid = {name: values[:: max(1, len(values) // 3)] for name, values in grid.items()}
    # One search serves a method that judges each query alone. A user's head may not have declared that it doesn't.
    return grid, [protocol] if protocol and (method.kind.TRANSDUCTIVE or method.is_own) else SEARCHED
