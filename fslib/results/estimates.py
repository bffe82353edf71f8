"""Means with their 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

# Single images score 0 or 100, and a few of them may all agree by chance. These imagined outcomes keep the interval
# of such a mean (Agresti and Coull 1998), or of a paired difference, from shrinking to nothing.
RIGHT_OR_WRONG, GAINED_OR_LOST = (0, 0, 100, 100), (-100, 100)


def ci95(values: np.ndarray, imagined: Sequence[float] = ()) -> float:
    """Half the width of the 95% interval of a mean."""
    padded = np.concatenate([values, imagined])
    return float(1.96 * padded.std(ddof=1) / len(padded) ** 0.5 + abs(padded.mean() - values.mean()))


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds and episodes with its 95% interval over episodes, and the mean of each seed."""

    mean: float
    ci95: float
    seeds: tuple[float, ...]

    @classmethod
    def of(cls, scores: np.ndarray, imagined: Sequence[float] = ()) -> "Estimate":
        """From (seeds, episodes)."""
        return cls(float(scores.mean()), ci95(scores.mean(0), imagined), tuple(scores.mean(1).tolist()))

    def with_seeds(self) -> "Estimate":
        """With an interval that covers the seeds too: the square of their t-interval is added."""
        count = len(self.seeds)
        if count < 2:
            return self
        over_seeds = stdtrit(count - 1, 0.975) * np.std(self.seeds, ddof=1) / count**0.5
        return replace(self, ci95=math.hypot(self.ci95, over_seeds))

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}z.2f} ± {self.ci95:.2f}"

    def __str__(self) -> str:
        return format(self)
