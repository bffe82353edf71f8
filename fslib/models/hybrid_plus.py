"""Our extension of the hybrid-semantic GNN: names enter before propagation, and classes are nodes too."""

import torch
from torch import Tensor, nn

from fslib.models.head import Blueprint, Head, Task, scalar, unit
from fslib.models.semantics import SAME_WORD


class Imagination(nn.Module):
    """Guesses a class's mean feature from its name, by kernel regression over the training classes."""

    words: Tensor
    centres: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.register_buffer("words", blueprint.words.clone())
        self.register_buffer("centres", blueprint.centres.clone())
        self.log_sharpness, self.log_ridge = scalar(0.5), scalar(-1)

    def forward(self, names: Tensor) -> Tensor:
        """(B, n, W) -> (B, n, D). A class without a name gets zero."""
        cosine, sharpness = names @ self.words.T, self.log_sharpness.exp()
        ridge = self.log_ridge.exp() * torch.eye(len(self.words), device=names.device)
        inverse = torch.linalg.inv_ex((sharpness * (self.words @ self.words.T - 1)).exp() + ridge).inverse
        weights = (sharpness * (cosine - 1)).exp() @ inverse  # (B, n, A)
        if self.training:  # a training class must not find itself: leave it out, in closed form
            best, index = cosine.max(-1, keepdim=True)
            own = torch.zeros_like(cosine).scatter_(-1, index, (best > SAME_WORD).float())
            weights = weights - (weights * own / inverse.diagonal()) @ inverse
        return weights @ self.centres * names.any(-1, keepdim=True)


class Round(nn.Module):
    """Queries vote on the classes, and the classes move towards their voters."""

    def __init__(self) -> None:
        super().__init__()
        self.log_scale, self.log_vote, self.balance, self.doubt = (
            scalar(2.5),
            scalar(0),
            scalar(0.3),
            scalar(0),
        )

    def forward(self, anchors: Tensor, classes: Tensor, query: Tensor) -> Tensor:
        logits = self.log_scale.exp() * query @ classes.mT  # (B, Q, n)
        belief = even_out(logits, self.balance).softmax(-1)
        belief = belief * (self.doubt * belief.amax(-1, keepdim=True).log()).exp()
        return unit(anchors + self.log_vote.exp() * belief.mT @ query)


def even_out(logits: Tensor, strength: Tensor) -> Tensor:
    """Hold back the classes that draw most queries, by part of their lead. One query is left as it is."""
    belief = logits.softmax(-1)
    others = belief.sum(1, keepdim=True) - belief
    return logits - strength * (others + 1).log()


class HybridPlus(Head):
    """Few learned numbers and no per-class weights, so that it carries over to other classes and shapes."""

    OPTIONS = {"rate": 0.01, "decay": 0.0, "swaps": 0.15, "variety": 1.0}
    JOINT = NAMES = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.imagination = None if blueprint.variant == "image" else Imagination(blueprint)
        self.name_weight, self.trust_slope, self.trust_bias = scalar(0.7), scalar(1), scalar(0)
        self.centring, self.smoothing, self.log_sharpness = scalar(0.3), scalar(0.5), scalar(2.3)
        self.rounds = nn.ModuleList(Round() for _ in range(2 * blueprint.layers))
        self.log_anchor, self.log_scale, self.balance = scalar(0.5), scalar(2.5), scalar(0.3)

    def named(self, task: Task) -> Tensor | float:
        """What the names add to each class, as far as the supports bear them out."""
        if self.imagination is None:
            return 0.0
        imagined, seen = self.imagination(task.names), unit(task.class_means(task.support))
        match = seen @ imagined.mT  # (B, n, n)
        evidence = (match.diagonal(dim1=1, dim2=2) - match.mean(2)).sum(1)[:, None, None]
        return imagined * self.name_weight.exp() * (10 * self.trust_slope * evidence + self.trust_bias).sigmoid()

    def forward(self, task: Task) -> Tensor:
        nodes = torch.cat([task.support, task.query], 1)
        shift = self.centring * nodes.mean(1, keepdim=True)
        nodes = unit(nodes - shift)
        myself = torch.eye(nodes.shape[1], device=nodes.device) * 1e4
        edges = (self.log_sharpness.exp() * nodes @ nodes.mT - myself).softmax(-1)
        crowd = task.query.shape[1] / (task.query.shape[1] + 3 * task.names.shape[1])  # few queries, poor neighbours
        nodes = unit(nodes + self.smoothing * crowd * edges @ nodes)
        support, query = nodes.split([task.support.shape[1], task.query.shape[1]], 1)

        anchors = self.log_anchor.exp() * (task.onehot.mT @ support + self.named(task))
        classes = unit(anchors)
        for round_ in self.rounds:
            classes = round_(anchors, classes, query)
        return even_out(self.log_scale.exp() * query @ classes.mT, self.balance)
