"""Our extensions of the hybrid-semantic GNN: names enter before propagation, and classes are nodes too."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.devices import off_mps
from fslib.errors import InputError
from fslib.models.head import AdaptedHead, Blueprint, Task
from fslib.models.layers import LOG_SCALE, mlp, scalar, sinkhorn, unit
from fslib.models.semantics import SAME_WORD


class NamePrior(nn.Module):
    """Guesses a class's mean feature from its name, by kernel regression over the training classes and an MLP."""

    words: Tensor
    centres: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        if not blueprint.centres.any():
            raise InputError("hybrid+ and hybrid++ need the features of a pretrained backbone: set recipe=fast.")
        self.register_buffer("words", blueprint.words.clone())
        self.register_buffer("centres", blueprint.centres.clone())
        self.log_sharpness, self.log_ridge = scalar(0), scalar(-1)
        self.correction = mlp(self.words.shape[1], 128, self.centres.shape[1], zero_init=True)

    def forward(self, names: Tensor, noise: Tensor | None = None) -> Tensor:
        """(B, n, W) -> (B, n, D). A class without a name gets zero."""
        cosine, sharpness = names @ self.words.T, self.log_sharpness.exp()
        ridge = self.log_ridge.exp() * torch.eye(len(self.words), device=names.device)
        kernel = (sharpness * (self.words @ self.words.T - 1)).exp() + ridge
        inverse = off_mps(lambda matrix: torch.linalg.inv_ex(matrix).inverse, kernel)
        weights = (sharpness * (cosine - 1)).exp() @ inverse  # (B, n, A)
        if self.training:  # a training class must not find itself: leave it out, in closed form
            best, index = cosine.max(-1, keepdim=True)
            own = torch.zeros_like(cosine).scatter_(-1, index, (best > SAME_WORD).float())
            weights = weights - (weights * own / inverse.diagonal()) @ inverse
        expected = weights @ self.centres + self.correction(names if noise is None else names + noise)
        return expected * names.any(-1, keepdim=True)


def with_prior(logits: Tensor, strength: float) -> Tensor:
    """Favour the classes that draw more of the other queries. A single query is left as it is."""
    belief = logits.softmax(-1)
    return logits + strength * (belief.sum(1, keepdim=True) - belief + 1).log()


def relevance(known: Tensor, unlabelled: Tensor) -> Tensor:
    """(B, U, 1): from 0 to 1, how far each unlabelled image seems to be of the task's classes.

    Supports and queries are `known` to be. An image of another class has fewer of them among its neighbours.
    """
    nodes, count = torch.cat([known, unlabelled], 1), known.shape[1]
    myself = 1e4 * torch.eye(nodes.shape[1], device=nodes.device)
    share = (10 * nodes @ nodes.mT - myself).softmax(-1)[..., :count].sum(-1, keepdim=True)
    return (10 * (share[:, count:] / share[:, :count].mean(1, keepdim=True) - 0.7)).sigmoid()


@dataclass(frozen=True)
class Rounds:
    """The class nodes before and after each round, each round's `beliefs`, and the queries' final `logits`."""

    classes: list[Tensor]  # each (B, n, D)
    beliefs: list[Tensor]  # each (B, Q + U, n). Those of an unlabelled image sum to its relevance
    logits: Tensor  # (B, Q, n)


class Round(nn.Module):
    """How sure the voters of one round are, and what a vote weighs."""

    def __init__(self) -> None:
        super().__init__()
        self.log_scale, self.log_vote = scalar(LOG_SCALE), scalar(-1)


class HybridPlus(AdaptedHead):
    """Our extension of the hybrid-semantic GNN: one head for any number of classes, shots and queries."""

    TITLE = "Hybrid+"
    OPTIONS = {"prior": 0.4}
    TRAINING = {"lr": 2e-3, "weight_decay": 0.1, "noise": 1.1, "swaps": 0.15, "unbalanced": 1.0, "variety": 1.0}
    TRANSDUCTIVE = NAMES = UNLABELLED = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        # Saved models know the name prior as `imagination`.
        self.imagination = None if blueprint.variant == "image" else NamePrior(blueprint)
        self.log_name_weight, self.trust_slope, self.trust_bias = scalar(0.7), scalar(1), scalar(0)
        self.smoothing, self.log_sharpness, self.log_scale = scalar(0.3), scalar(2), scalar(LOG_SCALE)
        self.rounds = nn.ModuleList(Round() for _ in range(2 * blueprint.layers))

    def named(self, task: Task) -> Tensor | float:
        """(B, n, D): what the names add to each class, as far as the supports bear them out."""
        if self.imagination is None:
            return 0.0
        expected = self.imagination(task.names, task.noise)
        match = unit(task.class_means(task.support)) @ expected.mT  # (B, n, n)
        evidence = (match.diagonal(dim1=1, dim2=2) - match.mean(2)).sum(1)[:, None, None]
        trust = (10 * self.trust_slope * evidence + self.trust_bias).sigmoid()
        return self.log_name_weight.exp() * trust * expected

    def smoothed(self, task: Task, weights: Tensor) -> list[Tensor]:
        """Supports and voters, each moved towards its neighbours. Few voters make poor neighbours."""
        nodes, supports = torch.cat([task.support, task.unknown], 1), task.support.shape[1]
        myself = 1e4 * torch.eye(nodes.shape[1], device=nodes.device)
        heard = F.pad(weights.mT.log(), (supports, 0))  # (B, 1, N)
        edges = (self.log_sharpness.exp() * nodes @ nodes.mT - myself + heard).softmax(-1)
        voters = weights.sum(1, keepdim=True)
        crowd = voters / (voters + 3 * task.names.shape[1])
        return list(unit(nodes + self.smoothing * crowd * edges @ nodes).split([supports, weights.shape[1]], 1))

    def _shared(self, logits: Tensor) -> Tensor:
        """(B, Q, n) logits, given what is assumed of each class's share of the queries."""
        return with_prior(logits, self.options["prior"])

    def trace(self, task: Task) -> Rounds:
        """What each round computed: the voters choose among the classes, and each class moves towards its voters."""
        return self._trace(self.adapted(task))

    def _trace(self, task: Task) -> Rounds:
        queries, weights = task.query.shape[1], torch.ones_like(task.query[..., :1])  # (B, Q + U, 1)
        if task.unlabelled is not None:
            weights = torch.cat([weights, relevance(torch.cat([task.support, task.query], 1), task.unlabelled)], 1)
        support, voters = self.smoothed(task, weights)
        boost = 2 - queries / weights.sum(1, keepdim=True)  # from 1 to 2, or the unlabelled votes would drown the names
        anchors = task.onehot.mT @ support + boost * self.named(task)  # a sum, so a name weighs less as shots grow
        classes, beliefs = [unit(anchors)], []
        for round_ in cast(Iterable[Round], self.rounds):
            logits = round_.log_scale.exp() * voters @ classes[-1].mT
            beliefs.append(weights * torch.cat([self._shared(logits[:, :queries]), logits[:, queries:]], 1).softmax(-1))
            classes.append(unit(anchors + round_.log_vote.exp() * beliefs[-1].mT @ voters))
        return Rounds(classes, beliefs, self._shared(self.log_scale.exp() * voters[:, :queries] @ classes[-1].mT))

    def classify(self, task: Task) -> Tensor:
        return self._trace(task).logits


def evened(logits: Tensor) -> Tensor:
    """(B, Q, n) logits whose beliefs give every class the same share of the queries. A single query stays as it is."""
    if logits.shape[1] == 1:
        return logits
    return sinkhorn(logits.softmax(-1) + 1e-20, rounds=8).log()


class HybridPlusPlus(HybridPlus):
    """`hybrid+` without its adapter, trained on harder episodes. `even=1` says that the classes have equal shares."""

    TITLE = "Hybrid++"
    OPTIONS = HybridPlus.OPTIONS | {"even": 0.0, "shrink": 0.25}
    GRID = {"even": [0, 1]}
    centres: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        del self.adapter
        self.register_buffer("centres", blueprint.centres.clone(), persistent=False)

    @classmethod
    def resolve(cls, options: dict[str, Any]) -> dict[str, Any]:
        """With `even`, it trains on balanced queries."""
        return super().resolve({"unbalanced": 0.0} | options if options.get("even") else options)

    def adapted(self, task: Task) -> Task:
        return task

    def _shared(self, logits: Tensor) -> Tensor:
        return evened(logits) if self.options["even"] else super()._shared(logits)

    def loss(self, task: Task, query_labels: Tensor) -> Tensor:
        """The backbone keeps its training classes further apart than new ones, so each loses a part of its centre."""
        nodes = torch.cat([task.support, task.query], 1)
        onehot = F.one_hot(torch.cat([task.labels, query_labels], 1), task.names.shape[1]).float()
        nearest = (onehot.mT @ nodes @ unit(self.centres).T).argmax(-1)  # (B, n): which training class each is
        nodes = unit(nodes - self.options["shrink"] * onehot @ self.centres[nearest])
        support, query = nodes.split([task.support.shape[1], task.query.shape[1]], 1)
        return super().loss(replace(task, support=support, query=query), query_labels)
