"""An evaluation, which is the rows of one identity: its accuracy, and paired differences between several."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fslib.bench import migrate
from fslib.bench.results.estimates import GAINED_OR_LOST, RIGHT_OR_WRONG, Estimate, ci95_over_classes
from fslib.bench.results.rows import settings_of


@dataclass(frozen=True, eq=False)
class Evaluation:
    identity: dict[str, Any]
    rows: dict[int, Mapping[str, Any]]  # by seed
    read: Callable[[str], np.ndarray]  # a row's scores, by their name

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The identity, with each option as a setting of its own."""
        options = {f"options.{name}": value for name, value in self.identity.get("options", {}).items()}
        return {name: value for name, value in self.identity.items() if name != "options"} | options

    @property
    def by_image(self) -> bool:
        """Whether single images are scored, as for SCUTTLE, and not episodes."""
        return "n_labels" in self.identity

    @cached_property
    def scores(self) -> np.ndarray:
        """(seeds, episodes)"""
        return np.stack([self.read(self.rows[seed]["scores"]) for seed in sorted(self.rows)])

    @property
    def accuracy(self) -> Estimate:
        return self.estimate(self.scores, RIGHT_OR_WRONG)

    def estimate(self, values: np.ndarray, pseudo_counts: Sequence[float]) -> Estimate:
        """The mean of some (seeds, episodes) values on these episodes. Only single images get the pseudo-counts."""
        if self.by_image:
            return Estimate.of(values, pseudo_counts, class_ci95=0)
        *_, row = self.rows.values()
        n_classes = settings_of(row).get("n_classes") or migrate.class_count(row["dataset"], row["split"])
        return Estimate.of(values, class_ci95=ci95_over_classes(values.mean(0), n_classes, row["n_way"]))


def paired(*terms: tuple[float, Evaluation]) -> Estimate | None:
    """A signed sum of evaluations, on the episodes that all of them met.

    Seeds pair by number, and a few-shot row with one seed serves all. Where rows are `by_image`, a seed draws the
    labels, so only equal seeds compare. If there are none, the result is None.
    """
    first = terms[0][1]
    seeded = [set(each.rows) for _, each in terms if len(each.rows) > 1 or first.by_image]
    common = set.intersection(*seeded) if seeded else set()
    if first.by_image and not common:
        return None
    fewest, episodes = min(map(len, seeded), default=1), min(each.scores.shape[1] for _, each in terms)
    total = np.zeros(1)
    for sign, each in terms:
        is_common = [seed in common for seed in sorted(each.rows)]
        scores = each.scores[is_common] if common and len(each.rows) > 1 else each.scores[:fewest]
        total = total + sign * scores[:, :episodes]
    return first.estimate(total, GAINED_OR_LOST)
