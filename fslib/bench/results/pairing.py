"""Which rows may be compared: those that agree in all that they share, but for what the comparison varies."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

Identity = dict[str, Any]

# Rows that differ in one of these never pair.
SAME_EPISODES = ("dataset", "data", "copies_left_out", "split", "n_way", "n_query", "episodes")
_TRAINING = (
    *("crop_size", "epochs", "rotations", "batch_size", "image_size", "pretraining", "loss", "augment"),
    *("backbone_optimiser", "backbone_lr", "backbone_weight_decay"),
)
_ARCHITECTURE = ("backbone_revision", "weights", "frozen", "width", "stride", "views", "whitening", "tap", "stem")
# What a comparison may vary without saying so, each with the settings that change along with it.
SUBJECTS: dict[str, tuple[str, ...]] = {
    "method": ("method_revision", "options"),
    "method_revision": ("options",),
    "backbone": (*_TRAINING, *_ARCHITECTURE),
    "recipe": (*_TRAINING, "train_queries", "options"),
    "words": ("semantics",),
    "semantics": (),
    "n_unlabelled": ("distractors",),
    "distractors": (),
    "backbone_optimiser": ("backbone_lr", "backbone_weight_decay"),
    **dict.fromkeys(("backbone_lr", "backbone_weight_decay", "loss", "augment", "shot_range"), ()),
    **dict.fromkeys(("tap", "k", "shift"), ("variant",)),
    **dict.fromkeys(("variant", "layers", "graph", "supplementary", "options", "n_shot", "protocol", "n_labels"), ()),
}


def with_followers(varies: Collection[str]) -> set[str]:
    return {"experiment", *varies, *(follower for name in varies for follower in SUBJECTS.get(name, ()))}


def differing(found: Sequence[Identity]) -> list[str]:
    """The settings that take more than one value, among the identities that have them."""
    names = dict.fromkeys(name for each in found for name in each)
    return [name for name in names if _differ(name, [each[name] for each in found if name in each])]


def _differ(name: str, values: list[Any]) -> bool:
    if name == "options":  # likewise, an option that only some use is no difference
        return any(_differ("", [each[key] for each in values if key in each]) for key in set().union(*values))
    return len({json.dumps(value, sort_keys=True) for value in values}) > 1


def obstacles(terms: Sequence[tuple[float, Identity]], varies: Collection[str] | None) -> list[str]:
    """The settings that keep a signed sum of evaluations from being paired. By default it may vary one subject."""
    names = [name for name in differing([each for _, each in terms]) if name != "experiment"]
    free = {"episodes"} & set(varies or ())
    if fixed := [name for name in names if name in SAME_EPISODES and name not in free]:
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
