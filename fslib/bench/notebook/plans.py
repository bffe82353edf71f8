"""What a notebook is going to measure. It says so before it trains, which also serves `--dry-run`."""

from collections.abc import Sequence
from dataclasses import dataclass

from fslib.bench.config import Common, tell
from fslib.bench.resolve import resolve
from fslib.bench.settings import Settings
from fslib.models.head import Head


@dataclass(frozen=True)
class Planned:
    s: Common
    protocols: Sequence[str] = ("balanced",)
    search: bool = False
    head: type[Head] | None = None


def check(
    *experiments: Common, protocols: Sequence[str] = ("balanced",), search: bool = False, head: type[Head] | None = None
) -> list[Planned]:
    """Refuse any of these settings that could not run, before the first of them trains.

    It returns the plan to measure them in some `protocols`, perhaps after a `search`, or with a `head` of your own.
    `--dry-run` runs the cells that are tagged `plan`, and reads such a plan from the variable `planned`.
    """
    resolved = [resolve(s, head) for s in experiments if isinstance(s, Settings)]
    if (count := sum(e.s.seeds for e in resolved if e.recipe.BACKBONE_NEEDS)) > 1:
        tell(
            experiments[0],
            f"With recipe=paper, each of these {count} runs trains a whole backbone, unless it is stored. "
            "`fslib run --dry-run` gives the time. With recipe=fast, as in the profile gpu, they share one.",
        )
    return [Planned(s, protocols, search, head) for s in experiments]
