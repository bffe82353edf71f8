"""The episode sampler: a pure function of a seed and an episode's index."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fslib.errors import InputError, listed, unknown

PROTOCOLS = ("balanced", "unbalanced", "inductive")
EVALUATION_SEED = 2**41  # every method, whatever its own seed, meets the same episodes
VALIDATION_SEED = 2**40  # no training run has either
PADDING = -1

Shots = int | tuple[int, int]


@dataclass(frozen=True)
class Episodes:
    """A batch of B episodes with S supports and Q queries each, as tensors of whole numbers.

    `support` (B, S) and `query` (B, Q) are rows of the set's images, and `classes` (B, n) rows of its class table.
    `support_labels` (B, S) and `query_labels` (B, Q) run from 0 to n - 1.
    With uneven shots, an episode with fewer than S supports ends in -1, in `support` and in `support_labels`.
    `unlabelled` (B, U) are the rows of further images, shuffled, whose labels no method gets. U may be 0.
    """

    classes: Tensor
    support: Tensor
    support_labels: Tensor
    query: Tensor
    query_labels: Tensor
    unlabelled: Tensor

    def split(self, size: int) -> list["Episodes"]:
        return [Episodes(*fields) for fields in zip(*(x.split(size) for x in vars(self).values()), strict=True)]

    def by_size(self) -> Iterator[tuple[Tensor, "Episodes"]]:
        """Batches whose episodes have equally many supports, and so no padding, each with its positions in this one."""
        sizes = (self.support_labels != PADDING).sum(1)
        for size in sizes.unique().tolist():
            at = (sizes == size).nonzero()[:, 0]
            some = Episodes(*(x[at] for x in vars(self).values()))
            yield at, replace(some, support=some.support[:, :size], support_labels=some.support_labels[:, :size])


def shot_range(n_shot: Shots) -> tuple[int, int]:
    """The fewest and the most supports of a class."""
    ends = np.asarray(n_shot if np.ndim(n_shot) else [n_shot, n_shot])
    if ends.shape != (2,) or ends.dtype.kind not in "iu" or not 1 <= ends[0] <= ends[1]:
        raise InputError(f"n_shot must be a number from 1 up, or the fewest and the most, as in (1, 5), not {n_shot}.")
    return int(ends[0]), int(ends[1])


def _mix(x: np.ndarray) -> np.ndarray:
    """One round of SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _uniform(keys: np.ndarray, *shape: int) -> np.ndarray:
    """Numbers in (0, 1): one array of `shape` for each key, decided by that key alone."""
    bits = _mix(keys.reshape(-1, 1) + _mix(np.arange(np.prod(shape), dtype=np.uint64)))
    return (((bits >> np.uint64(12)) + 0.5) / 2**52).reshape(*keys.shape, *shape)


def _distinct(uniform: np.ndarray, size: np.ndarray | int) -> np.ndarray:
    """Draws from range(size) without replacement along the last axis, at a cost independent of `size`."""
    count = uniform.shape[-1]
    picks = (uniform * np.maximum(size - np.arange(count), 1)).astype(np.int32)  # a Lehmer code
    for i in reversed(range(count - 1)):
        picks[..., i + 1 :] += picks[..., i + 1 :] >= picks[..., i : i + 1]
    return picks


def _keys(seed: int, indices: Iterable[int]) -> np.ndarray:
    return _mix(_mix(np.array([seed], dtype=np.uint64)) + np.fromiter(indices, np.uint64))


def draw_classes(seed: int, indices: Iterable[int], n_classes: int, n_way: int) -> np.ndarray:
    """(B, n_way): which of a split's classes each episode has. That depends on no image."""
    return _distinct(_uniform(_mix(_keys(seed, indices)), n_way), n_classes)


def _padded(values: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """The values that each row keeps, padded to the length of the longest."""
    order = np.argsort(~is_kept, 1, kind="stable")[:, : is_kept.sum(1).max()]
    return np.take_along_axis(np.where(is_kept, values, PADDING), order, 1)


class Sampler:
    """Draws episodes from some classes of an image set.

    `labels` holds each image's class as a whole number. `classes` maps the classes to draw from to their names,
    and by default has them all. `draw` gives many episodes at once. Iterating gives one at a time as a list of rows,
    supports first and unlabelled images last, so a sampler can be a `DataLoader`'s `batch_sampler`. `shaped` says which
    episodes those are.

    `n_shot` may be a range such as (1, 5), with both ends included. Each class then draws its own number of supports.
    `n_unlabelled` adds that many unlabelled images of each class, and of `distractors` further classes.
    """

    def __init__(self, labels: ArrayLike, classes: Mapping[int, str] | None = None, title: str = "The set") -> None:
        labels = np.asarray(labels)
        if labels.ndim != 1 or labels.dtype.kind not in "iu":
            raise InputError("A sampler needs one whole number for each image: its class.")
        if classes is None:
            classes = {number: str(number) for number in np.unique(labels).tolist()}
        self.title, self.names = title, list(classes.values())
        self.n_shot: Shots = 1
        self.n_way, self.n_query, self.episodes, self.seed, self.protocol = 5, 15, 100, 0, "balanced"
        self.n_unlabelled = self.distractors = 0
        self.classes = np.array(list(classes), dtype=np.int64)
        self.rows = np.argsort(labels, kind="stable")
        self.starts = np.searchsorted(labels[self.rows], self.classes)
        self.sizes = np.searchsorted(labels[self.rows], self.classes, side="right") - self.starts

    def shaped(
        self,
        n_way: int = 5,
        n_shot: Shots = 1,
        n_query: int = 15,
        episodes: int = 100,
        seed: int = 0,
        protocol: str = "balanced",
        *,
        n_unlabelled: int = 0,
        distractors: int = 0,
    ) -> Self:
        """A sampler that iterates over these episodes, the same ones each time."""
        self.check(n_way, n_shot, n_query, n_unlabelled, distractors)
        other = copy.copy(self)
        other.n_unlabelled, other.distractors = n_unlabelled, distractors
        other.n_way, other.n_shot, other.n_query = n_way, n_shot, n_query
        other.episodes, other.seed, other.protocol = episodes, seed, protocol
        return other

    def __len__(self) -> int:
        return self.episodes

    def __iter__(self) -> Iterator[list[int]]:
        for episode in self.batches(1):
            yield episode.support[0].tolist() + episode.query[0].tolist() + episode.unlabelled[0].tolist()

    def batch(self, indices: Iterable[int]) -> Episodes:
        """The episodes with these indices, in the sampler's own shape, seed and protocol."""
        return self.draw(self.seed, indices, self.n_way, self.n_shot, self.n_query, self.protocol)

    def batches(self, size: int = 2000) -> Iterator[Episodes]:
        return (self.batch(range(self.episodes)[start : start + size]) for start in range(0, self.episodes, size))

    def check(self, n_way: int, n_shot: Shots, n_query: int, n_unlabelled: int = 0, distractors: int = 0) -> None:
        """Refuse an episode shape that these classes can't fill."""
        if min(n_way, np.min(n_shot, initial=1), n_query) < 1:
            raise InputError(f"n_way, n_shot and n_query must be 1 or more, not {n_way}, {n_shot} and {n_query}.")
        if not all(isinstance(count, int | np.integer) and count >= 0 for count in (n_unlabelled, distractors)):
            raise InputError(f"n_unlabelled and distractors are counts, not {n_unlabelled!r} and {distractors!r}.")
        if distractors and not n_unlabelled:
            raise InputError("Distractor classes give only unlabelled images, so they need n_unlabelled.")
        n_shot = shot_range(n_shot)[1]
        if len(self.classes) < n_way + distractors:
            shape = f"n_way={n_way}" + (f" with distractors={distractors}" if distractors else "")
            raise InputError(f"{self.title} has {len(self.classes)} classes, but {shape} needs {n_way + distractors}.")
        needed = n_shot + n_query + n_unlabelled
        if small := [f"{self.names[c]!r} has {self.sizes[c]}" for c in np.flatnonzero(self.sizes < needed)]:
            spare = self.sizes.min() - n_shot - n_unlabelled
            shape = f"n_shot={n_shot} + n_query={n_query}" + (f" + n_unlabelled={n_unlabelled}" if n_unlabelled else "")
            raise InputError(
                f"{self.title} needs {needed} images a class ({shape}): {listed(small)}."
                + (f" n_query={spare} would fit." if spare > 0 else "")
            )

    def draw(
        self,
        seed: int,
        indices: Iterable[int],
        n_way: int,
        n_shot: Shots,
        n_query: int,
        protocol: str = "balanced",
        *,
        n_unlabelled: int | None = None,
        distractors: int | None = None,
    ) -> Episodes:
        """The episodes with these indices, each with n_way * n_query shuffled queries.

        `unbalanced` takes the class shares from Dirichlet(2), as far as each class has images left.
        `inductive` episodes are the balanced ones: that protocol differs in how a model meets them.
        Episodes with uneven shots are those of the most shots, less some supports.
        `n_unlabelled` and `distractors` are by default the sampler's own, and change no support and no query.
        """
        if protocol not in PROTOCOLS:
            raise unknown("protocol", protocol, PROTOCOLS)
        n_unlabelled = self.n_unlabelled if n_unlabelled is None else n_unlabelled
        distractors = (self.distractors if n_unlabelled else 0) if distractors is None else distractors
        self.check(n_way, n_shot, n_query, n_unlabelled, distractors)
        indices, (fewest, n_shot) = list(indices), shot_range(n_shot)
        keys = _keys(seed, indices)
        image_key, share_key, order_key, shot_key, pool_key = (_mix(keys + np.uint64(i)) for i in range(1, 6))
        total = n_way * n_query
        depth = total if protocol == "unbalanced" else n_query  # the most queries that one class may give

        # Draws that come later never change earlier ones, so the distractors and the unlabelled images come last.
        chosen = draw_classes(seed, indices, len(self.classes), n_way + distractors)
        sizes = self.sizes[chosen][..., None]
        image_keys = _mix(image_key[:, None] + np.arange(n_way + distractors, dtype=np.uint64))
        picks = _distinct(_uniform(image_keys, n_shot + depth + n_unlabelled), sizes)
        drawn = self.rows[self.starts[chosen][..., None] + np.minimum(picks, sizes - 1)]  # (B, classes, picks)
        rows = drawn[:, :n_way, : n_shot + depth]

        # Classes win query slots in proportion to their shares, by Sainte-Laguë's rule.
        shares = -np.log(_uniform(share_key, n_way, 2)).sum(-1, keepdims=True)  # Gamma(2)
        priority = shares / (np.arange(depth) + 0.5) * (n_shot + np.arange(depth) < sizes[:, :n_way])
        slots = np.sort(np.argsort(-priority.reshape(len(keys), -1))[:, :total])
        slots = np.take_along_axis(slots, np.argsort(_uniform(order_key, total)), 1)

        support = rows[..., :n_shot].reshape(len(keys), -1)
        labels = np.tile(np.arange(n_way).repeat(n_shot), (len(keys), 1))
        if fewest < n_shot:
            shots = fewest + (_uniform(shot_key, n_way, 1) * (n_shot - fewest + 1)).astype(int)
            is_kept = (np.arange(n_shot) < shots).reshape(len(keys), -1)
            support, labels = _padded(support, is_kept), _padded(labels, is_kept)

        taken = n_shot + (slots[:, None] // depth == np.arange(n_way + distractors)[:, None]).sum(-1, keepdims=True)
        if (taken + n_unlabelled > sizes).any():
            raise InputError(f"{self.title} has too few images for unbalanced queries and n_unlabelled={n_unlabelled}.")
        pool = np.take_along_axis(drawn, taken + np.arange(n_unlabelled), 2).reshape(len(keys), -1)
        pool = np.take_along_axis(pool, np.argsort(_uniform(pool_key, pool.shape[1])), 1)

        return Episodes(
            classes=torch.from_numpy(self.classes[chosen[:, :n_way]]),
            support=torch.from_numpy(support),
            support_labels=torch.from_numpy(labels),
            query=torch.from_numpy(np.take_along_axis(rows[..., n_shot:].reshape(len(keys), -1), slots, 1)),
            query_labels=torch.from_numpy(slots // depth),
            unlabelled=torch.from_numpy(pool),
        )
