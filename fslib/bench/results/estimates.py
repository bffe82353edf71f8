"""Means with their 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from fslib.episodes import EVALUATION_SEED, draw_classes
from fslib.evaluation import interval

# Single images score 0 or 100, and a few of them may all agree by chance. These pseudo-counts keep the interval
# of such a mean (Agresti and Coull 1998), or of a paired difference, from shrinking to nothing.
RIGHT_OR_WRONG, GAINED_OR_LOST = (0, 0, 100, 100), (-100, 100)


def ci95(values: np.ndarray, pseudo_counts: Sequence[float] = ()) -> float:
    """Half the width of the 95% interval of a mean."""
    padded = np.concatenate([values, pseudo_counts])
    return interval(padded) + float(abs(padded.mean() - values.mean()))


def ci95_over_classes(values: np.ndarray, n_classes: int, n_way: int) -> float:
    """The same over the choice of a split's classes, from a value for each of its evaluation episodes.

    It is a jackknife: each class in turn is left out, with the episodes that have it. Where some class is in every
    episode, the interval is infinite.
    """
    if n_classes <= n_way or not (lacks := _episodes_without(n_classes, n_way, len(values))).any(1).all():
        return math.inf
    means = lacks @ values / lacks.sum(1)
    return float(stdtrit(n_classes - 1, 0.975) * math.sqrt((n_classes - 1) * means.var()))


@lru_cache(4)
def _episodes_without(n_classes: int, n_way: int, episodes: int) -> np.ndarray:
    """(classes, episodes): whether an evaluation episode lacks a class."""
    lacks = np.ones((n_classes, episodes), bool)
    lacks[draw_classes(EVALUATION_SEED, range(episodes), n_classes, n_way).T, np.arange(episodes)] = False
    return lacks


@dataclass(frozen=True)
class Estimate:
    """A `mean` over seeds and episodes, half the width of its 95% interval as `ci95`, and the means of the `seeds`."""

    mean: float
    ci95: float
    seeds: tuple[float, ...]
    _class_ci95: float = field(default=math.inf, repr=False, compare=False)  # what `with_classes` has yet to add
    _covers_seeds: bool = field(default=False, repr=False, compare=False)

    @classmethod
    def of(cls, scores: np.ndarray, imagined: Sequence[float] = (), class_ci95: float = math.inf) -> "Estimate":
        """From (seeds, episodes). `imagined` are pseudo-counts, which keep a few equal scores from seeming certain."""
        return cls(float(scores.mean()), ci95(scores.mean(0), imagined), tuple(scores.mean(1).tolist()), class_ci95)

    def with_seeds(self) -> "Estimate":
        """With an interval that covers the seeds too: the square of their t-interval is added."""
        count = len(self.seeds)
        if count < 2 or self._covers_seeds:
            return self
        over_seeds = stdtrit(count - 1, 0.975) * np.std(self.seeds, ddof=1) / count**0.5
        return replace(self, ci95=math.hypot(self.ci95, over_seeds), _covers_seeds=True)

    def with_classes(self) -> "Estimate":
        """With an interval that covers the seeds and the choice of test classes too.

        It is infinite where the split has too few classes to tell, or the rows don't record how many it has.
        Semi-supervised rows have no such choice, so for them this is `with_seeds`.
        """
        wider = self.with_seeds()
        return replace(wider, ci95=math.hypot(wider.ci95, self._class_ci95), _class_ci95=0.0)

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}z.2f} ± {self.ci95:.2f}"

    def __str__(self) -> str:
        return format(self)
