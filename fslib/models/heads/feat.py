"""FEAT, written with the public `Blueprint`, `Head` and `Task` alone: a pattern for a head of your own."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.models.head import Blueprint, Head, Task


class FEAT(Head):
    """Ye et al. (2020): self-attention adapts the prototypes to one another.

    Their paper also fine-tunes the backbone, for which an adapter stands in.
    """

    TITLE = "FEAT"
    GRID = {"lr": [0, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}
    OPTIONS = {"contrastive_weight": 0.1}
    TRAINING = Head.TRAINING | {"lr": 1e-3}

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        width = blueprint.centres.shape[1]
        self.adapter = nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, width, bias=False))
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.log_scale = nn.Parameter(torch.tensor(math.log(10)))
        nn.init.zeros_(self.adapter.get_parameter("2.weight"))  # so that it starts as the nearest prototype
        nn.init.zeros_(self.out.weight)

    def embed(self, x: Tensor) -> Tensor:
        return F.normalize(x + self.adapter(x), dim=-1)

    def adapt(self, members: Tensor, mask: Tensor | None = None) -> Tensor:
        """The set-to-set function: one layer of self-attention with a residual."""
        scale = members.shape[-1] ** 0.5  # of unit vectors to entries of about 1
        queries, keys, values = self.query_key_value(scale * members).chunk(3, -1)
        message = F.scaled_dot_product_attention(queries, keys, values, mask) / scale
        return F.normalize(members + self.out(message), dim=-1)

    def forward(self, task: Task) -> Tensor:
        prototypes = self.adapt(task.class_means(self.embed(task.support)))
        return self.log_scale.exp() * self.embed(task.query) @ prototypes.mT

    def loss(self, task: Task, query_labels: Tensor) -> Tensor:
        """With their contrastive term: each class is adapted as a set, and its members should stay by its centre."""
        nodes = self.embed(torch.cat([task.support, task.query], 1))
        labels = torch.cat([task.labels, query_labels], 1)
        adapted = self.adapt(nodes, mask=labels[:, :, None] == labels[:, None, :])
        centres = F.normalize(F.one_hot(labels, task.names.shape[1]).float().mT @ adapted, dim=-1)
        contrastive = F.cross_entropy((self.log_scale.exp() * nodes @ centres.mT).flatten(0, 1), labels.flatten())
        return super().loss(task, query_labels) + self.options["contrastive_weight"] * contrastive
