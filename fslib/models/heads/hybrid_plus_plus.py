"""`hybrid+` for backbones that fit their training classes closely, and for queries that are known to be even."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fslib.models.head import Blueprint, Task
from fslib.models.heads.hybrid_plus import HybridPlus
from fslib.models.layers import sinkhorn, unit

SINKHORN_ROUNDS = 8


def evened(logits: Tensor) -> Tensor:
    """(B, Q, n) logits whose beliefs give every class the same share of the queries. A single query stays as it is."""
    if logits.shape[1] == 1:
        return logits
    return sinkhorn(logits.softmax(-1) + 1e-20, SINKHORN_ROUNDS).log()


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
