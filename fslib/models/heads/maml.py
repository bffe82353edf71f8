"""First-order MAML, which starts from the pretrained backbone."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call

from fslib.models.head import Blueprint, Head, Task

SCALE = 30.0  # of the unit vectors, so that one step size suits the classifier and the backbone


class MAML(Head):
    """Finn et al. (2017): learns weights from which a few gradient steps on the supports give a good classifier."""

    TITLE = "MAML"
    INPUT = "images"
    OPTIONS = {"steps": 5.0, "step_size": 0.01}
    TRAINING = Head.TRAINING | {"lr": 1e-4, "weight_decay": 0.0}
    GRID = {"step_size": [0.003, 0.01, 0.03]}

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        assert blueprint.backbone, "A head on images needs Blueprint(..., backbone=encoder)."
        self.backbone, self.width = blueprint.backbone, blueprint.centres.shape[1]

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its statistics, so that no query sees another."""
        super().train(mode).backbone.eval()
        return self

    def forward(self, task: Task) -> Tensor:
        episodes = zip(task.support, task.labels, task.query, strict=True)
        return torch.stack([self.episode(*each, n_way=task.names.shape[1]) for each in episodes])

    def episode(self, support: Tensor, labels: Tensor, query: Tensor, n_way: int) -> Tensor:
        names, start = zip(*self.backbone.named_parameters(), strict=True)

        def logits(weights: list[Tensor], images: Tensor) -> Tensor:
            classifier, *of_backbone = weights
            return (
                SCALE * functional_call(self.backbone, dict(zip(names, of_backbone, strict=True)), images) @ classifier
            )

        weights = [support.new_zeros(self.width, n_way), *start]
        for _ in range(int(self.options["steps"])):
            with torch.enable_grad():
                now = [weight.detach().requires_grad_() for weight in weights]  # first order: no gradient of a gradient
                loss = F.cross_entropy(logits(now, support), labels)
                gradients = torch.autograd.grad(loss, now, materialize_grads=True)
            weights = [weight - self.options["step_size"] * g for weight, g in zip(weights, gradients, strict=True)]
        return logits(weights, query)
