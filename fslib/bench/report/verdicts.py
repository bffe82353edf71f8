"""The rule that turns a paired difference into a verdict."""

import math

from fslib.bench.results import Estimate

HOLDS, NOT_SEEN, OPEN = "holds", "not seen in our reconstruction", "inconclusive"
QUOTED, NOT_RUN = "against quoted figures only", "not run"
INTERVALS = (
    "The 95% interval of a difference covers episodes and seeds, and that in brackets the choice of classes too."
)
FLAT = 0.5  # points
ONE_TRAINING = 2  # points by which one training may differ from the next, unseen where there is only one


def verdict(difference: Estimate | None, expected: str = "above", margin: float = 0, once: bool = False) -> str:
    """Judge a paired difference that a claim expects to be `above` a margin, `below` it or `flat`.

    The interval covers episodes and seeds. `once` says that the sides rest on backbones trained once each.
    """
    if difference is None:
        return NOT_RUN
    mean, interval = difference.mean - margin, difference.with_seeds().ci95
    if once or len(difference.seeds) < 2:
        interval = max(interval, ONE_TRAINING)
    if expected == "flat":
        return HOLDS if abs(mean) + interval <= FLAT else NOT_SEEN if abs(mean) - interval > FLAT else OPEN
    if abs(mean) <= interval:
        return OPEN
    return HOLDS if (mean > 0) == (expected == "above") else NOT_SEEN


def outcome(difference: Estimate | None) -> str:
    """Whether the first side of a paired difference is `better` or `worse`, by the same rule as a verdict."""
    word = verdict(difference)
    return {HOLDS: "better", NOT_SEEN: "worse"}.get(word, word)


def with_intervals(difference: Estimate | None) -> str:
    """A difference with its interval over episodes and seeds, and in brackets that over the classes too."""
    if difference is None:
        return ""
    narrow, wide = difference.with_seeds(), difference.with_classes()
    return f"{narrow:+} (± {wide.ci95:.2f})" if narrow.ci95 < wide.ci95 < math.inf else f"{narrow:+}"


def overall(verdicts: list[str]) -> str:
    """A claim is as weak as its weakest measured part."""
    measured = set(verdicts) - {QUOTED, NOT_RUN}
    if not measured:
        return QUOTED if QUOTED in verdicts else NOT_RUN
    weakest = next(word for word in (NOT_SEEN, OPEN, HOLDS) if word in measured)
    return f"{HOLDS} where measured" if weakest == HOLDS and measured != set(verdicts) else weakest
