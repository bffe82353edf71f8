"""What every few-shot method sees, and what it must answer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.errors import InputError, unknown

LOG_SCALE = 2.3  # where a learned scale on cosines starts: about log(10)


@dataclass(frozen=True)
class Task:
    """A batch of episodes as a method sees them. It holds nothing about the queries but their features."""

    support: Tensor  # (B, S, D) unit vectors
    labels: Tensor  # (B, S)
    query: Tensor  # (B, Q, D) unit vectors
    names: Tensor  # (B, n, W) word vectors of the classes, zero for a class without a name
    noise: Tensor | None = None  # (B, n, W) in training, for a head that would learn the names by heart

    @property
    def onehot(self) -> Tensor:
        """(B, S, n)"""
        return (self.labels[..., None] == torch.arange(self.names.shape[1], device=self.labels.device)).float()

    def class_means(self, values: Tensor) -> Tensor:
        """(B, S, any) -> (B, n, any)"""
        onehot = self.onehot
        return (onehot / onehot.sum(1, keepdim=True)).mT @ values


@dataclass(frozen=True)
class Blueprint:
    """What a head is built from: the training classes, and the settings that shape it."""

    words: Tensor  # (A, W) word vectors of the training classes
    centres: Tensor  # (A, D) their mean features
    layers: int = 3
    variant: str = "full"
    supplementary: str = "training"
    options: dict[str, float] = field(default_factory=dict)


class Head(nn.Module):
    """A few-shot method on top of features. A subclass gives `forward`, and is trained if it has parameters."""

    TITLE = ""  # its name in a manuscript
    REVISION = 1  # goes up when a built-in head's behaviour changes, so that older results are not reused
    SETTINGS: tuple[str, ...] = ()  # which of the blueprint's layers, variant and supplementary a built-in head reads
    OPTIONS: dict[str, float] = {}  # the method's own options, with their defaults
    GRID: dict[str, Sequence[float]] = {}  # the options that a search tries
    # How it is trained. docs/reference.md explains each.
    TRAINING = {"rate": 3e-3, "decay": 0.05, "noise": 0.7, "swaps": 0.0, "unbalanced": 0.5, "variety": 0.0}
    JOINT = False  # whether a query's answer depends on the other queries
    NAMES = False  # whether it reads class names
    END_TO_END = True  # whether it can train together with a backbone, when the blueprint's centres are still zero
    temperature: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.options = self.resolve(blueprint.options)
        self.register_buffer("temperature", torch.tensor(1.0))  # fitted on validation; never changes a label

    @classmethod
    def resolve(cls, options: dict[str, float]) -> dict[str, float]:
        """The defaults with these options in their place."""
        defaults = cls.TRAINING | cls.OPTIONS
        for name in options:
            if name not in defaults:
                raise unknown(f"option of {cls.__name__}", name, defaults)
        for name, value in options.items():
            most = {"swaps": 1, "unbalanced": 1}.get(name, math.inf)
            if name in cls.TRAINING and not 0 <= value <= most:
                raise InputError(f"The option {name} must lie between 0 and {most}, not {value}.")
        return defaults | options

    def forward(self, task: Task) -> Tensor:
        """Class scores (B, Q, n). Divided by `temperature`, they are logits."""
        raise NotImplementedError

    def loss(self, task: Task, query_labels: Tensor) -> Tensor:
        """One number to minimise, given the queries' true labels (B, Q)."""
        return F.cross_entropy(self(task).flatten(0, 1), query_labels.flatten())

    def alone(self, task: Task) -> Tensor:
        """The scores when each query meets the supports by itself."""
        return one_by_one(self, task) if self.JOINT else self(task)


class AdaptedHead(Head):
    """A head that first corrects the frozen features with an MLP. A subclass gives `classify`."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.width = blueprint.centres.shape[1]
        self.adapter = mlp(self.width, 256, self.width, zero_init=True)

    def adapted(self, task: Task) -> Task:
        support, query = (unit(x + self.adapter(x)) for x in (task.support, task.query))
        return replace(task, support=support, query=query)

    def classify(self, task: Task) -> Tensor:
        raise NotImplementedError

    def forward(self, task: Task) -> Tensor:
        return self.classify(self.adapted(task))

    def alone(self, task: Task) -> Tensor:
        return one_by_one(self.classify, self.adapted(task)) if self.JOINT else self(task)


def one_by_one(classify: Callable[[Task], Tensor], task: Task) -> Tensor:
    """Give each query an episode of its own, a few at a time."""
    answers = []
    for query in task.query.split(4, 1):
        shared = (task.support, task.labels, task.names)
        support, labels, names = (x.repeat_interleave(query.shape[1], 0) for x in shared)
        scores = classify(Task(support, labels, query.flatten(0, 1)[:, None], names))  # (B * 4, 1, n)
        answers.append(scores[:, 0].unflatten(0, query.shape[:2]))
    return torch.cat(answers, 1)


def unit(x: Tensor) -> Tensor:
    """Vectors of length 1. Zero stays zero."""
    return F.normalize(x, dim=-1, eps=1e-6)


def nearness(points: Tensor, centres: Tensor) -> Tensor:
    """Minus half the squared distance from each point to each centre, but for a term of the point alone."""
    return points @ centres.mT - centres.square().sum(-1)[:, None] / 2


def mlp(inputs: int, hidden: int, outputs: int, zero_init: bool = False) -> nn.Sequential:
    """A ReLU network with one hidden layer. With `zero_init` it starts by answering zero."""
    last = nn.Linear(hidden, outputs)
    if zero_init:
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), last)


def scalar(value: float) -> nn.Parameter:
    return nn.Parameter(torch.tensor(float(value)))
