"""Peer methods, each as a head on the same features. docs/method.md says how each differs from its paper.

GNN, AM3 and TPN train their embedding with the method. Here an adapter stands in for that.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.models.head import AdaptedHead, Blueprint, Head, Task, mlp, scalar, unit


class Prototype(Head):
    """The nearest class mean (Snell et al. 2017), by cosine or by Euclidean distance."""

    OPTIONS = {"cosine": 1.0}

    def forward(self, task: Task) -> Tensor:
        means = task.class_means(task.support)
        return _nearness(task.query, unit(means) if self.options["cosine"] else means) * 10


class Matching(Head):
    """Attention over the supports (Vinyals et al. 2016), without full context embeddings."""

    OPTIONS = {"scale": 10.0}

    def forward(self, task: Task) -> Tensor:
        attention = (self.options["scale"] * task.query @ task.support.mT).softmax(-1)
        return (attention @ task.onehot).clamp(min=1e-30).log()


class GNN(AdaptedHead):
    """Garcia and Bruna (2018): edges learned from absolute differences. Queries never hear each other."""

    EDGE_WIDTH = 16

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        width = self.width
        self.narrow = nn.Linear(width, self.EDGE_WIDTH, bias=False)
        self.edges = nn.ModuleList(mlp(self.EDGE_WIDTH, self.EDGE_WIDTH, 1, silent=True) for _ in range(3))
        self.updates = nn.ModuleList(mlp(2 * width, 32, width, silent=True) for _ in range(2))
        self.log_scales = nn.Parameter(torch.full((3,), 2.0))

    def adjacency(self, layer: int, nodes: Tensor, supports: int) -> Tensor:
        """(B, N, S) logits of the edges from the supports to every node."""
        narrow = self.narrow(nodes)
        learned = self.edges[layer]((narrow[:, :, None] - narrow[:, None, :supports]).abs())[..., 0]
        return self.log_scales[layer].exp() * nodes @ nodes[:, :supports].mT + learned

    def classify(self, task: Task) -> Tensor:
        supports = task.support.shape[1]
        own_class = task.onehot @ task.class_means(task.support)  # the labels' part in the first message
        nodes = torch.cat([unit(task.support + own_class), task.query], 1)
        for layer, update in enumerate(self.updates):
            message = self.adjacency(layer, nodes, supports).softmax(-1) @ nodes[:, :supports]
            nodes = unit(nodes + update(torch.cat([nodes, message], -1)))
        return (self.adjacency(2, nodes, supports)[:, supports:].softmax(-1) @ task.onehot).clamp(min=1e-30).log()


class AM3(AdaptedHead):
    """Xing et al. (2019): each prototype is a learned mix of the class mean and its mapped name."""

    NAMES = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        width = self.width
        self.mapping, self.mixing = mlp(blueprint.words.shape[1], 300, width, silent=True), mlp(width, 64, 1)
        self.log_scale = scalar(2.3)

    def classify(self, task: Task) -> Tensor:
        named = self.mapping(task.names if task.noise is None else task.names + task.noise)
        share = self.mixing(named).sigmoid()
        prototypes = share * task.class_means(task.support) + (1 - share) * named
        return self.log_scale.exp() * task.query @ unit(prototypes).mT


class TPN(AdaptedHead):
    """Liu et al. (2019): label propagation over a kNN graph with a learned length scale for each node."""

    OPTIONS = {"alpha": 0.99, "neighbours": 20.0}
    JOINT = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.length = mlp(self.width, 8, 1, silent=True)
        self.log_sharpness, self.log_scale = scalar(2.0), scalar(1.0)

    def classify(self, task: Task) -> Tensor:
        nodes, supports = torch.cat([task.support, task.query], 1), task.support.shape[1]
        nodes = nodes * self.length(nodes).exp()
        identity = torch.eye(nodes.shape[1], device=nodes.device)
        nearness = _nearness(nodes, nodes) - nodes.square().sum(-1, keepdim=True) / 2 - 1e4 * identity
        last = nearness.topk(min(int(self.options["neighbours"]), nodes.shape[1] - 1)).values[..., -1:]
        weights = (self.log_sharpness.exp() * nearness).exp() * ((nearness >= last) | (nearness >= last).mT)
        degree = (weights.sum(-1, keepdim=True) + 1e-20).rsqrt()
        system = identity - self.options["alpha"] * degree * weights * degree.mT
        spread = torch.linalg.solve_ex(system, F.pad(task.onehot, (0, 0, 0, task.query.shape[1]))).result
        # Each class spreads the same total, or the best connected support would claim every query.
        spread = spread / spread.sum(1, keepdim=True)
        return self.log_scale.exp() * spread[:, supports:].clamp(min=1e-30).log()


class AlphaTIM(Head):
    """Veilleux et al. (2021): fits a classifier to each episode by alpha-information maximisation."""

    OPTIONS = {"alpha": 2.0, "scale": 7.5, "steps": 40.0, "step_size": 2.5e-3}
    JOINT = True

    def forward(self, task: Task) -> Tensor:
        return self.fitted(task, joint=True)

    def alone(self, task: Task) -> Tensor:
        """For one query the two entropies cancel, so one fit to the supports serves every query."""
        return self.fitted(task, joint=False)

    @torch.enable_grad()
    def fitted(self, task: Task, joint: bool) -> Tensor:
        alpha, scale, supports = self.options["alpha"], self.options["scale"], task.support.shape[1]
        nodes = torch.cat([task.support, task.query], 1).detach() if joint else task.support.detach()
        weights, onehot = task.class_means(task.support).detach().requires_grad_(), task.onehot
        optimiser = torch.optim.Adam([weights], self.options["step_size"])
        for _ in range(int(self.options["steps"])):
            belief = (scale * (weights @ nodes.mT - weights.square().sum(-1, keepdim=True) / 2)).softmax(1)
            loss = -((belief[..., :supports] * onehot.mT).sum(1) ** (alpha - 1)).mean(1)
            if joint:
                queries = belief[..., supports:]
                loss = loss + (queries.mean(2) ** alpha).sum(1) - (queries**alpha).sum(1).mean(1)
            optimiser.zero_grad()
            (loss.sum() / (alpha - 1)).backward()
            optimiser.step()
        return scale * _nearness(task.query, weights.detach())


def _nearness(points: Tensor, centres: Tensor) -> Tensor:
    """Minus half the squared distance from each point to each centre, but for a term of the point alone."""
    return points @ centres.mT - centres.square().sum(-1)[:, None] / 2
