"""Which rows may be compared: those that agree in all that they share, but for what the comparison varies."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fslib.results.rows import identities, identity

Identity = dict[str, Any]

SAME_EPISODES = ("dataset", "data", "split", "n_way", "n_query", "episodes")  # without these, nothing pairs
_TRAINING = ("crop_size", "epochs", "batch_size", "image_size", "pretraining")
# What a comparison may vary without saying so, each with the settings that change along with it.
SUBJECTS: dict[str, tuple[str, ...]] = {
    "method": ("method_revision", "options"),
    "method_revision": ("options",),
    "backbone": (*_TRAINING, "backbone_revision", "weights", "frozen", "width", "stride", "views", "tap", "stem"),
    "recipe": (*_TRAINING, "train_queries"),
    "words": ("semantics",),
    **dict.fromkeys(("tap", "k", "shift"), ("variant",)),
    **dict.fromkeys(("variant", "layers", "graph", "supplementary", "options", "n_shot", "protocol", "n_labels"), ()),
}
DIGESTS = ("data", "semantics", "weights")


def with_followers(varies: Collection[str]) -> set[str]:
    return {"experiment", *varies, *(follower for name in varies for follower in SUBJECTS.get(name, ()))}


def differing(found: Sequence[Identity]) -> list[str]:
    """The settings that take more than one value, among the identities that have them."""
    names = dict.fromkeys(name for each in found for name in each)
    return [
        name for name in names if len({json.dumps(each[name], sort_keys=True) for each in found if name in each}) > 1
    ]


def obstacles(terms: Sequence[tuple[float, Identity]], varies: Collection[str] | None) -> list[str]:
    """The settings that keep a signed sum of evaluations from being paired. By default it may vary one subject."""
    names = [name for name in differing([each for _, each in terms]) if name != "experiment"]
    if fixed := [name for name in names if name in SAME_EPISODES]:
        return fixed
    if varies is not None:
        return [name for name in names if name not in with_followers(varies)]
    names = [name for name in names if not _cancels(terms, name)]
    leftovers = [
        [other for other in names if other not in with_followers([name])] for name in SUBJECTS if name in names
    ]
    return min(leftovers, key=len, default=names)


def _cancels(terms: Sequence[tuple[float, Identity]], name: str) -> bool:
    """Whether each value has as much plus as minus, as both settings have in a difference of differences."""
    totals: Counter[str] = Counter()
    for sign, each in terms:
        totals[json.dumps(each.get(name), sort_keys=True)] += sign  # type: ignore[assignment]
    return not any(totals.values())


@dataclass(frozen=True, eq=False)
class Group:
    """Rows that may share a table, a plot or a verdict. `name` tells it from the others, and is empty if alone."""

    rows: pd.DataFrame
    shared: Identity
    name: str = ""


def groups(rows: pd.DataFrame, varies: Collection[str]) -> list[Group]:
    """The groups of rows that differ in `varies` alone: the fullest first, and of two as full the newer.

    A row that doesn't read the setting in which two groups differ belongs to both.
    """
    varied, texts = with_followers(varies), identities(rows)
    contexts: dict[str, Identity] = {}  # newest first
    for index, text in texts.iloc[::-1].drop_duplicates().items():
        contexts[text] = {name: value for name, value in identity(rows.loc[index]).items() if name not in varied}

    found, placed = [], set[str]()
    for first in contexts:
        if first in placed:
            continue
        shared, members = dict(contexts[first]), set()
        for text, context in contexts.items():
            if all(shared.get(name, value) == value for name, value in context.items()):
                shared |= context
                members.add(text)
        placed |= members
        found.append(Group(rows[texts.isin(members)], shared))

    cells = [name for name in varies if name in rows]
    found.sort(key=lambda group: -len(group.rows.drop_duplicates(cells)) if cells else 0)
    return [Group(group.rows, group.shared, name_among(group, found)) for group in found]


def name_among(group: Group, others: Sequence[Group], known: Collection[str] = ()) -> str:
    """The settings that tell a group from others, but for those that the reader knows already."""
    names = [name for name in differing([other.shared for other in others]) if name in group.shared]
    names = [name for name in names if name not in known and group.shared[name] != ""]
    readable = [name for name in names if name not in DIGESTS] or names
    return ", ".join(f"{name}={group.shared[name]}" for name in readable)
