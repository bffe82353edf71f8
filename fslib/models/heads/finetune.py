"""Fine-tuning the backbone on each episode's supports."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor

from fslib.models.head import Blueprint, Head, Task


class FineTune(Head):
    """Dhillon et al. (2020): a cosine classifier starts at the class means, and is trained with the whole backbone."""

    TITLE = "Fine-tuning"
    INPUT = "images"
    OPTIONS = {"steps": 5.0, "step_size": 1e-5, "scale": 10.0}
    GRID = {"step_size": [2e-6, 1e-5, 5e-5]}

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        assert blueprint.backbone, "A head on images needs Blueprint(..., backbone=encoder)."
        self.backbone = blueprint.backbone.requires_grad_(False)  # nothing is learned across episodes

    def forward(self, task: Task) -> Tensor:
        return torch.stack([self.episode(*each) for each in zip(task.support, task.onehot, task.query, strict=True)])

    def episode(self, support: Tensor, onehot: Tensor, query: Tensor) -> Tensor:
        backbone = copy.deepcopy(self.backbone).eval().requires_grad_(True)  # batch norm keeps its statistics
        classifier = F.normalize(onehot.T @ self.backbone(support)).requires_grad_()

        def logits(images: Tensor) -> Tensor:
            return self.options["scale"] * backbone(images) @ F.normalize(classifier).T

        optimiser = torch.optim.Adam([classifier, *backbone.parameters()], self.options["step_size"])
        for _ in range(int(self.options["steps"])):
            optimiser.zero_grad()
            with torch.enable_grad():
                F.cross_entropy(logits(support), onehot).backward()
            optimiser.step()
        return logits(query)
