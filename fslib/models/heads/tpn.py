"""The transductive propagation network. An adapter stands in for training the embedding."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fslib.devices import off_mps
from fslib.models.head import AdaptedHead, Blueprint, Task
from fslib.models.layers import mlp, negative_squared_distance, scalar


class TPN(AdaptedHead):
    """Liu et al. (2019): label propagation over a kNN graph with a learned length scale for each node.

    With `divide`, which is our addition, each class's scores are divided by their total over the nodes.
    """

    TITLE = "TPN, normalised"
    GRID = {"alpha": [0, 0.2, 0.5, 0.8, 0.99, 0.999, 0.9999]}
    OPTIONS = {"alpha": 0.99, "neighbours": 20.0, "divide": 1.0}
    TRANSDUCTIVE = UNLABELLED = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.length = mlp(self.width, 8, 1, zero_init=True)
        self.log_sharpness, self.log_scale = scalar(2.0), scalar(1.0)

    def classify(self, task: Task) -> Tensor:
        nodes, supports = torch.cat([task.support, task.unknown], 1), task.support.shape[1]
        nodes = nodes * self.length(nodes).exp()
        identity = torch.eye(nodes.shape[1], device=nodes.device)
        affinity = negative_squared_distance(nodes, nodes) - nodes.square().sum(-1, keepdim=True) / 2 - 1e4 * identity
        last = affinity.topk(min(int(self.options["neighbours"]), nodes.shape[1] - 1)).values[..., -1:]
        is_neighbour = affinity >= last
        weights = (self.log_sharpness.exp() * affinity).exp() * (is_neighbour | is_neighbour.mT)
        degree = (weights.sum(-1, keepdim=True) + 1e-20).rsqrt()
        alpha = self.options["alpha"] or 1e-4  # 0 stands for the limit in which labels go a single step
        system = identity - alpha * degree * weights * degree.mT
        known = F.pad(task.onehot, (0, 0, 0, nodes.shape[1] - supports))
        spread = off_mps(lambda a, b: torch.linalg.solve_ex(a, b).result, system, known)
        if self.options.get("divide", 1):  # or the best connected support may claim every query
            spread = spread / spread.sum(1, keepdim=True)
        return self.log_scale.exp() * spread[:, supports : supports + task.query.shape[1]].clamp(min=1e-30).log()


class PublishedTPN(TPN):
    """TPN as its authors have it, without the division."""

    TITLE = "TPN"
    OPTIONS = TPN.OPTIONS | {"divide": 0.0}
