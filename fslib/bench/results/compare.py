"""Paired differences between two folders of results, joined on the identity."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fslib.bench.results import pairing
from fslib.bench.results.estimates import GAINED_OR_LOST, RIGHT_OR_WRONG, Estimate, paired
from fslib.bench.results.rows import identity
from fslib.bench.results.table import Results, with_scores
from fslib.errors import InputError, listed

QUESTION = (*pairing.SAME_EPISODES, "experiment", "n_shot", "shot_range", "protocol", "n_labels")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The rows of one identity."""

    results: Results
    identity: dict[str, Any]
    names: dict[int, str]  # of the scores, by seed

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The identity, with each option as a setting of its own."""
        options = {f"options.{name}": value for name, value in self.identity.get("options", {}).items()}
        return {name: value for name, value in self.identity.items() if name != "options"} | options

    @property
    def question(self) -> str:
        return _key(self, QUESTION)

    @cached_property
    def scores(self) -> np.ndarray:
        return np.stack([self.results._read(self.names[seed]) for seed in sorted(self.names)])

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


Sides = Sequence[list[Evaluation]]  # of the two folders


def evaluations_of(rows: Iterable[Mapping[Any, Any]], results: Results) -> list[Evaluation]:
    found: dict[str, Evaluation] = {}
    for row in rows:
        own = identity(row)
        evaluation = found.setdefault(json.dumps(own, sort_keys=True), Evaluation(results, own, {}))
        evaluation.names[row["seed"]] = row["scores"]
    return list(found.values())


def _key(evaluation: Evaluation, names: Iterable[str]) -> str:
    return json.dumps([evaluation.settings.get(name) for name in names], sort_keys=True)


def _shared(sides: Sides, names: Iterable[str]) -> list[str]:
    """The settings of which both sides have some value in common."""
    return [name for name in names if set.intersection(*({_key(each, [name]) for each in side} for side in sides))]


def _join(sides: Sides, names: Iterable[str]) -> list[Sides]:
    groups: dict[str, Sides] = defaultdict(lambda: ([], []))
    for number, side in enumerate(sides):
        for each in side:
            groups[_key(each, names)][number].append(each)
    return [group for group in groups.values() if all(group)]


def _line(ours: Evaluation, theirs: Evaluation) -> dict[str, str]:
    a, b = ours.settings, theirs.settings
    shown = [f"{name}={a[name]}" for name in ("variant", "layers", "n_shot", "n_labels") if name in a]
    changes = [f"{name}: {a[name]!r} / {b[name]!r}" for name in a if name in b and a[name] != b[name]]
    return {
        "row": " ".join([*(a[name] for name in ("experiment", "dataset", "method", "protocol")), *shown]),
        "A": f"{ours.scores.mean():.2f}",
        "B": f"{theirs.scores.mean():.2f}",
        "A - B": ours.minus(theirs),
        "seeds": f"{len(ours.names)} / {len(theirs.names)}",
        "differs in (A / B)": "; ".join(changes) or listed(sorted(a.keys() ^ b.keys())) or "nothing",
    }


def compare(first: Results, second: Results) -> tuple[pd.DataFrame, int]:
    """A line for each pair of evaluations, and the number of those that have no counterpart.

    A pair answers one `QUESTION`. It agrees in its method and then in every other setting, except where the folders
    have no value in common: that is what the two runs changed.
    """
    sides, pairs = [], list[tuple[Evaluation, ...]]()
    for results in (first, second):
        if (table := with_scores(results.table, results)).empty:
            raise InputError(f"{results.folder} holds no results.csv with rows. `fslib run --out DIR` makes one.")
        sides.append(evaluations_of(table.to_dict("records"), results))
    for question in _join(sides, QUESTION):
        for method in _join(question, _shared(question, ["method"])):
            names = {name for side in method for each in side for name in each.settings}
            pairs += [pair for twins in _join(method, _shared(method, names)) for pair in product(*twins)]
    if not pairs:
        apart = listed(sorted(set(QUESTION) - set(_shared(sides, QUESTION)))) or "their episodes or their settings"
        raise InputError(f"No rows of these folders pair: they differ in {apart}.")
    unpaired = sum(map(len, sides)) - len({each for pair in pairs for each in pair})
    return pd.DataFrame([_line(*pair) for pair in pairs]), unpaired
