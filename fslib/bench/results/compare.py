"""Paired differences between many evaluations. It works on plain records, since pandas is slow one row at a time."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fslib.bench.results import pairing
from fslib.bench.results.estimates import GAINED_OR_LOST, RIGHT_OR_WRONG, Estimate
from fslib.bench.results.pairing import Identity
from fslib.bench.results.rows import identity
from fslib.bench.results.table import Results, paired, with_scores
from fslib.errors import InputError, listed

# Evaluations are counterparts if they answer the same question on the same episodes.
QUESTION = (*pairing.SAME_EPISODES, "experiment", "n_shot", "shot_range", "protocol", "n_labels")
WEIGHTS = {"method": 10_000, "backbone": 1000}  # of a differing setting in a distance. Any other counts 1


@dataclass(frozen=True, eq=False)
class Evaluation:
    results: Results
    identity: Identity
    names: dict[int, str]  # of the scores, by seed

    @property
    def question(self) -> str:
        return repr([self.identity.get(name) for name in QUESTION])

    @cached_property
    def scores(self) -> np.ndarray:
        return self.results._stack(self.names[seed] for seed in sorted(self.names))

    @property
    def accuracy(self) -> Estimate:
        return Estimate.of(self.scores, RIGHT_OR_WRONG if "n_labels" in self.identity else ())

    def minus(self, other: "Evaluation") -> str:
        """The paired difference, with an interval over episodes and seeds."""
        by_image = "n_labels" in self.identity
        total = paired([(sign, sorted(each.names), each.scores) for sign, each in ((1, self), (-1, other))], by_image)
        if total is None:
            return "no seed in common"
        return f"{Estimate.of(total, GAINED_OR_LOST if by_image else ()).with_seeds():+}"


def evaluations_of(rows: Iterable[Mapping[Any, Any]], results: Results) -> list[Evaluation]:
    found: dict[str, Evaluation] = {}
    for row in rows:
        own = identity(row)
        evaluation = found.setdefault(json.dumps(own, sort_keys=True), Evaluation(results, own, {}))
        evaluation.names[row["seed"]] = row["scores"]
    return list(found.values())


def _all_of(results: Results) -> list[Evaluation]:
    table = with_scores(results.table, results)
    if table.empty:
        raise InputError(f"{results.folder} holds no results.csv with rows. `fslib run --out DIR` makes one.")
    return evaluations_of(table.to_dict("records"), results)


def _changes(first: Identity, second: Identity) -> list[str]:
    """Each setting in which two identities differ, with both values."""
    names = [name for name in first if second.get(name, first[name]) != first[name]]
    if "method" in names:  # another method has other options as a matter of course
        names = [name for name in names if name not in pairing.SUBJECTS["method"]]
    changes = [f"{name}: {first[name]!r} / {second[name]!r}" for name in names if name != "options"]
    return changes + (_changes(first["options"], second["options"]) if "options" in names else [])


def _distances(some: Sequence[Evaluation], others: Sequence[Evaluation]) -> Iterator[np.ndarray]:
    """For each of `some`, its distance to all `others`. A setting that only one of two has is no difference."""
    if not some:
        return
    table = pd.json_normalize([each.identity for each in (*some, *others)])
    codes = {name: pd.factorize(table[name].map(repr, na_action="ignore"))[0] for name in table}
    codes = {name: column for name, column in codes.items() if column.max() > 0}
    for row in range(len(some)):
        total = np.zeros(len(others), int)
        for name, column in codes.items():
            if column[row] >= 0:
                theirs = column[len(some) :]
                total += WEIGHTS.get(name, 1) * ((theirs != column[row]) & (theirs >= 0))
        yield total


def _counterparts(left: list[Evaluation], right: list[Evaluation]) -> set[tuple[Evaluation, Evaluation]]:
    """Each meets the closest evaluation of its own method. Those with none meet each other, the closest first."""
    twins = {json.dumps(each.identity, sort_keys=True): each for each in right}
    pairs = {(a, b) for a in left if (b := twins.get(json.dumps(a.identity, sort_keys=True)))}
    met = {each for pair in pairs for each in pair}
    for own, others in ((left, right), (right, left)):
        waiting = [each for each in own if each not in met]
        for each, distances in zip(waiting, _distances(waiting, others), strict=True):
            if distances.min() < WEIGHTS["method"]:
                closest = others[distances.argmin()]
                pairs.add((each, closest) if own is left else (closest, each))
                met |= {each, closest}

    left, right = ([each for each in side if each not in met] for side in (left, right))
    if left and right:
        distances = np.stack(list(_distances(left, right))).astype(float)
        for row in distances.min(1).argsort(kind="stable")[: len(right)]:
            column = distances[row].argmin()
            pairs.add((left[row], right[column]))
            distances[:, column] = np.inf
    return pairs


def _line(ours: Evaluation, theirs: Evaluation) -> dict[str, str]:
    own = ours.identity
    shown = [f"{name}={own[name]}" for name in ("variant", "layers", "n_shot", "n_labels") if name in own]
    return {
        "row": " ".join([*(own[name] for name in ("experiment", "dataset", "method", "protocol")), *shown]),
        "A": f"{ours.scores.mean():.2f}",
        "B": f"{theirs.scores.mean():.2f}",
        "A - B": ours.minus(theirs),
        "seeds": f"{len(ours.names)} / {len(theirs.names)}",
        "differs in (A / B)": "; ".join(_changes(own, theirs.identity)) or "nothing",
    }


def compare(first: Results, second: Results) -> tuple[pd.DataFrame, int]:
    """A line for each evaluation beside its closest counterpart, and the number of those that have none."""
    sides = _all_of(first), _all_of(second)
    groups: dict[str, tuple[list[Evaluation], list[Evaluation]]] = defaultdict(lambda: ([], []))
    for number, side in enumerate(sides):
        for each in side:
            groups[each.question][number].append(each)
    pairs = [pair for left, right in groups.values() if left and right for pair in _counterparts(left, right)]
    if not pairs:
        asked = [[group[number][0].identity for group in groups.values() if group[number]] for number in (0, 1)]
        obstacles = [[name for name in QUESTION if a.get(name) != b.get(name)] for a, b in product(*asked)]
        fewest = min(obstacles, key=len)
        raise InputError(f"These runs share no episodes: their nearest rows differ in {listed(fewest)}.")

    order = {each: place for side in sides for place, each in enumerate(side)}
    lines = [_line(*pair) for pair in sorted(pairs, key=lambda pair: (order[pair[0]], order[pair[1]]))]
    return pd.DataFrame(lines), len(order) - len({each for pair in pairs for each in pair})
