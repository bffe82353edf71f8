"""Paired differences between two folders of results, joined on the identity."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

import pandas as pd

from fslib.bench.results import pairing
from fslib.bench.results.evaluation import Evaluation, paired
from fslib.bench.results.rows import records
from fslib.bench.results.table import Results, evaluations_of, filled_table, with_scores
from fslib.errors import InputError, listed

QUESTION = (*pairing.SAME_EPISODES, "experiment", "n_shot", "shot_range", "protocol", "n_labels")
Sides = Sequence[list[Evaluation]]  # of the two folders


def key_of(evaluation: Evaluation, names: Iterable[str]) -> str:
    """The values of some settings, as text."""
    return json.dumps([evaluation.settings.get(name) for name in names], sort_keys=True)


def minus(ours: Evaluation, theirs: Evaluation) -> str:
    """The paired difference, with an interval over episodes and seeds."""
    difference = paired((1, ours), (-1, theirs))
    return f"{difference.with_seeds():+}" if difference else "no seed in common"


def _shared(sides: Sides, names: Iterable[str]) -> list[str]:
    """The settings of which both sides have some value in common."""
    return [name for name in names if set.intersection(*({key_of(each, [name]) for each in side} for side in sides))]


def _join(sides: Sides, names: Iterable[str]) -> list[Sides]:
    groups: dict[str, Sides] = defaultdict(lambda: ([], []))
    for number, side in enumerate(sides):
        for each in side:
            groups[key_of(each, names)][number].append(each)
    return [group for group in groups.values() if all(group)]


def _line(ours: Evaluation, theirs: Evaluation) -> dict[str, str]:
    a, b = ours.settings, theirs.settings
    shown = [f"{name}={a[name]}" for name in ("variant", "layers", "n_shot", "n_labels") if name in a]
    changes = [f"{name}: {a[name]!r} / {b[name]!r}" for name in a if name in b and a[name] != b[name]]
    return {
        "row": " ".join([*(a[name] for name in ("experiment", "dataset", "method", "protocol")), *shown]),
        "A": f"{ours.scores.mean():.2f}",
        "B": f"{theirs.scores.mean():.2f}",
        "A - B": minus(ours, theirs),
        "seeds": f"{len(ours.rows)} / {len(theirs.rows)}",
        "differs in (A / B)": "; ".join(changes) or listed(sorted(a.keys() ^ b.keys())) or "nothing",
    }


def compare(first: Results, second: Results) -> tuple[pd.DataFrame, int]:
    """A line for each pair of evaluations, and the number of those that have no counterpart.

    A pair answers one `QUESTION`. It agrees in its method and then in every other setting, except where the folders
    have no value in common: that is what the two runs changed.
    """
    sides = [evaluations_of(records(with_scores(filled_table(each), each)), each) for each in (first, second)]
    pairs: list[tuple[Evaluation, ...]] = []
    for question in _join(sides, QUESTION):
        for method in _join(question, _shared(question, ["method"])):
            names = {name for side in method for each in side for name in each.settings}
            pairs += [pair for twins in _join(method, _shared(method, names)) for pair in product(*twins)]
    if not pairs:
        apart = listed(sorted(set(QUESTION) - set(_shared(sides, QUESTION)))) or "their episodes or their settings"
        raise InputError(f"No rows of these folders pair: they differ in {apart}.")
    unpaired = sum(map(len, sides)) - len({each for pair in pairs for each in pair})
    return pd.DataFrame([_line(*pair) for pair in pairs]), unpaired
