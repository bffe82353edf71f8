"""What every few-shot method sees, and what it must answer."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.devices import send
from fslib.episodes import Episodes
from fslib.errors import InputError, unknown
from fslib.models.layers import mlp, unit

EPISODES_A_STEP = {"vectors": 16, "maps": 4, "images": 1}  # of training, by what a head reads
VARIANTS = ("image", "label", "label+visual", "label+supplementary", "full", "wrong-names")  # the rows of Table 3

Inputs = Callable[[np.ndarray], Tensor]  # from (B, any) rows to their maps or images


@dataclass(frozen=True)
class Task:
    """A batch of B episodes of n classes, as a method sees them. It does not hold the queries' labels.

    - `support` (B, S, ...) and `query` (B, Q, ...): for each image, what `Head.INPUT` asks for. That is a unit vector
      (D,), feature maps (C, H, W), or the image (3, H, W) as the backbone takes it.
    - `labels` (B, S): each support's class, from 0 to n - 1.
    - `names` (B, n, W): the word vectors of the classes. A class without a name has zeros.
    - `noise` (B, n, W): in training only. Add it to the names, or a head may learn them by heart.
    - `pooled`: for a head on maps or images, the same task on unit vectors.
    - `unlabelled` (B, U, ...): further images, which may be of none of the classes. None where there are none.
    """

    support: Tensor
    labels: Tensor
    query: Tensor
    names: Tensor
    noise: Tensor | None = None
    pooled: "Task | None" = None
    unlabelled: Tensor | None = None

    @property
    def onehot(self) -> Tensor:
        """The supports' labels as (B, S, n)."""
        return (self.labels[..., None] == torch.arange(self.names.shape[1], device=self.labels.device)).float()

    @property
    def unknown(self) -> Tensor:
        """The queries, followed by any unlabelled images: (B, Q + U, ...)."""
        return self.query if self.unlabelled is None else torch.cat([self.query, self.unlabelled], 1)

    def class_means(self, values: Tensor) -> Tensor:
        """Average `values` (B, S, ...) over the supports of each class. Gives (B, n, ...)."""
        onehot = self.onehot
        means = (onehot / onehot.sum(1, keepdim=True)).mT @ values.reshape(*onehot.shape[:2], -1)
        return means.reshape(*means.shape[:2], *values.shape[2:])


def make_task(episodes: Episodes, vectors: Tensor, names: Tensor, inputs: Inputs | None = None) -> Task:
    """Episodes as a head sees them, given all images' `vectors` (N, D) and all classes' `names` (classes, W)."""
    labels, classes = send(episodes.support_labels, vectors.device), send(episodes.classes, vectors.device)

    def task(read: Callable[[Tensor], Tensor], pooled: Task | None = None) -> Task:
        unlabelled = read(episodes.unlabelled) if episodes.unlabelled.numel() else None
        named = names.to(vectors.device)[classes]
        return Task(read(episodes.support), labels, read(episodes.query), named, None, pooled, unlabelled)

    on_vectors = task(lambda rows: F.embedding(send(rows, vectors.device), vectors))
    return on_vectors if inputs is None else task(lambda rows: inputs(rows.numpy()), on_vectors)


def changed(task: Task, change: Callable[[Task], dict[str, Any]]) -> Task:
    """A task with the fields that `change` gives for it, and its pooled task likewise."""
    return replace(task, **change(task), pooled=task.pooled and changed(task.pooled, change))


@dataclass(frozen=True)
class Blueprint:
    """What a head is built from.

    - `words` (A, W) and `centres` (A, D): the word vectors and the mean features of the training classes. Under the
      paper's recipe there are no features yet, so `centres` is zero.
    - `layers`, `variant`, `supplementary` and `options`: the settings of those names.
    - `map_shape`: for a head on maps, their (C, H, W).
    - `backbone`: for a head on images, its own trainable copy of the `Encoder`. `backbone(images)` gives (N, D) unit
      vectors, and `backbone.maps(images)` the feature maps.
    """

    words: Tensor
    centres: Tensor
    layers: int = 3
    variant: str = "full"
    supplementary: str = "training"
    options: dict[str, Any] = field(default_factory=dict)
    map_shape: tuple[int, ...] | None = None
    backbone: nn.Module | None = None


class Head(nn.Module):
    """A few-shot method. A subclass gives `forward`, and is trained on episodes if it has trainable parameters.

    Its class attributes say what it is:

    - `INPUT`: what it reads, which is `"vectors"`, `"maps"` or `"images"`.
    - `MAP_SIZE`: for a head on maps, the side to which they are max-pooled. By default they stay as they are.
    - `OPTIONS`: its own options, with their defaults of any JSON type. An instance has their values in `options`.
    - `TRAINING`: the defaults of the trainer's options, such as `TRAINING = fslib.Head.TRAINING | {"lr": 1e-3}`. An
      instance has their values in `training_options`.
    - `GRID`: for some options, the values that `search` tries.
    - `TRANSDUCTIVE`, `NAMES`, `UNLABELLED`: whether a query's answer depends on the other queries, on the class names,
      and on the unlabelled images.
    - `TITLE`: its name in a manuscript.
    """

    INPUT = "vectors"
    MAP_SIZE: int | None = None
    OPTIONS: dict[str, Any] = {}
    TRAINING = {"lr": 3e-3, "weight_decay": 0.05, "noise": 0.7, "swaps": 0.0, "unbalanced": 0.5, "variety": 0.0}
    GRID: dict[str, Sequence[Any]] = {}
    TRANSDUCTIVE = False
    NAMES = False
    UNLABELLED = False
    TITLE = ""
    REVISION = 1  # goes up when a built-in head's behaviour changes, so that its rows are told apart
    _mixes_episodes = False  # whether an answer depends on the other episodes of a batch, as with batch statistics
    temperature: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        if blueprint.variant not in VARIANTS:
            raise unknown("variant", blueprint.variant, VARIANTS)
        options, self.map_shape = self.resolve(blueprint.options), blueprint.map_shape
        self.options = {name: options.pop(name) for name in self.OPTIONS}
        self.training_options = Head.TRAINING | self.TRAINING | options
        self.register_buffer("temperature", torch.tensor(1.0))  # fitted on validation; never changes a label

    @classmethod
    def resolve(cls, options: dict[str, Any]) -> dict[str, Any]:
        """The trainer's options and the head's: their defaults, with the given `options` in their place."""
        found = Head.TRAINING | cls.TRAINING | cls.OPTIONS
        for name, value in options.items():
            if name not in found:
                raise unknown(f"option of {cls.__name__}", name, found)
            found[name] = _number(name, value) if type(found[name]) in (int, float) else value
            most = 1 if name in ("swaps", "unbalanced") else math.inf
            if name not in cls.OPTIONS and not 0 <= found[name] <= most:
                raise InputError(f"The option {name} must lie between 0 and {most}, not {value}.")
        return found

    @property
    def is_trainable(self) -> bool:
        return any(parameter.requires_grad for parameter in self.parameters())

    def forward(self, task: Task) -> Tensor:
        """Class scores (B, Q, n) for the queries of a `Task`. Divided by `temperature`, they are logits."""
        raise NotImplementedError

    def loss(self, task: Task, query_labels: Tensor) -> Tensor:
        """One number to minimise, given the queries' true labels (B, Q). By default it is the cross-entropy."""
        return F.cross_entropy(self(task).flatten(0, 1), query_labels.flatten())

    def forward_inductive(self, task: Task) -> Tensor:
        """Class scores (B, Q, n) when each query meets the supports by itself. Override it to make that faster."""
        return one_by_one(self, task) if self.TRANSDUCTIVE else self(task)


def _number(name: str, value: Any) -> float:
    """YAML reads 1e-3 as text."""
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(value)):
            return value if type(value) is int else number
    raise InputError(f"The option {name} must be a number, not {value!r}.")


def infer(head: Head, task: Task, inductive: bool = False) -> Tensor:
    """A head's class scores (B, Q, n) at test time. A user's head may take gradient steps of its own on the way."""
    with torch.set_grad_enabled(not type(head).__module__.startswith("fslib.")):
        if not head._mixes_episodes:
            return (head.forward_inductive(task) if inductive else head(task)).detach()
        found = []
        for number in range(len(task.labels)):
            alone = _each_episode(task, lambda x: x[number, None])  # noqa: B023
            found.append(one_by_one(head, alone, at_once=1) if inductive else head(alone))
        return torch.cat(found).detach()


class AdaptedHead(Head):
    """A head that first corrects the frozen features with an MLP. A subclass gives `classify`."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.width = blueprint.centres.shape[1]
        self.adapter = mlp(self.width, 256, self.width, zero_init=True)

    def adapted(self, task: Task) -> Task:
        images: dict[str, Any] = {name: getattr(task, name) for name in ("support", "query", "unlabelled")}
        images = {name: unit(x + self.adapter(x)) for name, x in images.items() if x is not None}
        return replace(task, **images)

    def classify(self, task: Task) -> Tensor:
        raise NotImplementedError

    def forward(self, task: Task) -> Tensor:
        return self.classify(self.adapted(task))

    def forward_inductive(self, task: Task) -> Tensor:
        return one_by_one(self.classify, self.adapted(task)) if self.TRANSDUCTIVE else self(task)


def one_by_one(classify: Callable[[Task], Tensor], task: Task, at_once: int = 4) -> Tensor:
    """Give each query an episode of its own. A batch holds `at_once` queries of each episode."""
    starts = range(0, task.query.shape[1], at_once)
    scores = [classify(_single_queries(task, slice(start, start + at_once))) for start in starts]
    return torch.cat([each[:, 0].unflatten(0, (len(task.labels), -1)) for each in scores], 1)


def _single_queries(task: Task, columns: slice) -> Task:
    some = changed(task, lambda each: {"query": each.query[:, columns]})
    single = _each_episode(some, lambda x: x.repeat_interleave(some.query.shape[1], 0))
    pooled = task.pooled and _single_queries(task.pooled, columns)
    return replace(single, query=some.query.flatten(0, 1)[:, None], pooled=pooled)


def _each_episode(task: Task, pick: Callable[[Tensor], Tensor]) -> Task:
    """A task whose episodes are picked or repeated, in all of its tensors alike."""
    return changed(task, lambda each: {name: pick(x) for name, x in vars(each).items() if isinstance(x, Tensor)})
