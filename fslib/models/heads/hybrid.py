"""The hybrid-semantic GNN as reconstructed: decision fusion and the losses, equations 10 to 16."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fslib.models.head import Blueprint, Head, Task
from fslib.models.layers import mlp, scalar, unit
from fslib.models.propagation import EdgeScore, Propagation
from fslib.models.semantics import HIDDEN, Semantics


@dataclass(frozen=True)
class Trace:
    """`edges` are E^0 to E^L, `edge_logits` those of E^1 to E^L, `decision_logits` those of E, and `visual` is v_i."""

    edges: list[Tensor]  # each (B, N, N)
    edge_logits: list[Tensor]
    decision_logits: Tensor  # (B, S, Q)
    visual: Tensor | None  # (B, S, W)


def balanced_bce(logits: Tensor, same: Tensor) -> Tensor:
    """Binary cross-entropy in which same-class pairs and other pairs weigh half each, episode by episode."""
    positive = same.float()
    weight = sum(pairs / (2 * pairs.sum((1, 2), keepdim=True).clamp(min=1)) for pairs in (positive, 1 - positive))
    return (F.binary_cross_entropy_with_logits(logits, positive, reduction="none") * weight).sum() / len(logits)


class Hybrid(Head):
    """Fu, Yang, Wang and Xue's model. `variant` picks a row of their Table 3."""

    TITLE = "Hybrid-semantic GNN"
    OPTIONS = {"edge_weight": 0.05, "alignment_weight": 0.1}
    TRAINING = Head.TRAINING | {"noise": 1.4, "unbalanced": 0.0}
    TRANSDUCTIVE = NAMES = UNLABELLED = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        width, word_width = blueprint.centres.shape[1], blueprint.words.shape[1]
        self.propagation = Propagation(width, blueprint.layers)
        self.semantics = None if blueprint.variant == "image" else Semantics(blueprint)
        if self.semantics:
            self.g, self.log_gain = mlp(word_width, HIDDEN, width, zero_init=True), scalar(1)
            self.correction = mlp(2 * width, 32, width, zero_init=True)
        self.edge_score = EdgeScore()

    def fuse(self, task: Task, support: Tensor, semantic: Tensor) -> Tensor:
        """Eq. 10: new unit vectors for the supports' last nodes (B, S, D), given their `semantic` s_i (B, S, W)."""
        named = self.log_gain.exp() * self.g(semantic)
        shots = task.onehot @ task.onehot.sum(1)[..., None]  # (B, S, 1): a name counts as one image
        return unit(support + (named + self.correction(torch.cat([named, support], -1))) / shots)

    def trace(self, task: Task) -> Trace:
        """What each layer computed. Its `edges` E^0 to E^L are each (B, N, N): supports, queries, then unlabelled."""
        nodes, edges, edge_logits = self.propagation(task.support, task.labels, task.unknown)
        support, query = nodes[:, : task.support.shape[1]], nodes[:, task.support.shape[1] :][:, : task.query.shape[1]]
        visual = None
        if self.semantics:
            semantic, visual = self.semantics(task)
            if task.noise is not None:
                semantic = semantic + task.onehot @ task.noise
            support = self.fuse(task, support, semantic)  # eq. 10
        return Trace(edges, edge_logits, self.edge_score(support, query), visual)  # eq. 11, before its sigmoid

    def forward(self, task: Task) -> Tensor:
        """Eq. 12: each support votes for its class with the weight of its edge to the query."""
        return task.class_means(self.trace(task).decision_logits.sigmoid()).mT

    def loss(self, task: Task, query_labels: Tensor) -> Tensor:
        trace, supports = self.trace(task), task.labels.shape[1]
        same = torch.cat([task.labels, query_labels], 1)[:, :, None] == query_labels[:, None, :]  # (B, N, Q)
        classification = balanced_bce(trace.decision_logits, same[:, :supports])  # eq. 13
        known = same.shape[1]  # the unlabelled images follow
        edge = sum(balanced_bce(logits[:, :known, supports:known], same) for logits in trace.edge_logits)  # eq. 14
        alignment: Tensor | float = 0.0
        if self.semantics and trace.visual is not None:
            alignment = self.semantics.alignment_loss(task, trace.visual)  # eq. 15
        edge_weight, alignment_weight = self.options["edge_weight"], self.options["alignment_weight"]
        return classification + edge_weight * edge + alignment_weight * alignment  # eq. 16
