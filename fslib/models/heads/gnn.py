"""The few-shot GNN. Its paper trains the embedding with it, for which an adapter stands in."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from fslib.models.head import AdaptedHead, Blueprint, Task
from fslib.models.layers import mlp, unit


def edge_network(inputs: int, width: int) -> nn.Sequential:
    """Theirs: four layers with batch norm and leaky ReLU, then one number for the pair. That starts at zero."""
    layers: list[nn.Module] = []
    for sides in pairwise([inputs, 2 * width, 2 * width, width, width]):
        layers += [nn.Linear(*sides, bias=False), nn.BatchNorm1d(sides[1]), nn.LeakyReLU()]
    last = nn.Linear(width, 1, bias=False)
    nn.init.zeros_(last.weight)
    return nn.Sequential(*layers, last)


class GNN(AdaptedHead):
    """Garcia and Bruna (2018): edges learned from absolute differences. Queries never hear each other."""

    TITLE = "GNN"
    GRID = {"lr": [0, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2]}
    EDGE_WIDTH = 16
    OPTIONS = {"edge_width": float(EDGE_WIDTH)}
    REVISION = 2

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        width, edge_width = self.width, int(self.options.get("edge_width", 0))  # a subclass may not offer it
        if edge_width > 0:
            self.narrow: nn.Module = nn.Identity()
            self.edges = nn.ModuleList(edge_network(width, edge_width) for _ in range(3))
        else:  # a much smaller network, on a projection of the nodes
            self.narrow = nn.Linear(width, self.EDGE_WIDTH, bias=False)
            self.edges = nn.ModuleList(mlp(self.EDGE_WIDTH, self.EDGE_WIDTH, 1, zero_init=True) for _ in range(3))
        self.updates = nn.ModuleList(mlp(2 * width, 32, width, zero_init=True) for _ in range(2))
        self.log_scales = nn.Parameter(torch.full((3,), 2.0))

    def adjacency(self, layer: int, nodes: Tensor, supports: int) -> Tensor:
        """(B, N, S) logits of the edges from the supports to every node."""
        at_once = len(nodes) if self.training or not nodes.is_cpu else 2  # episodes whose pairs fit the cache
        learned = []
        for each in self.narrow(nodes).split(at_once):
            differences = (each[:, :, None] - each[:, None, :supports]).abs()  # (B, N, S, any)
            learned.append(self.edges[layer](differences.flatten(0, 2)).view(differences.shape[:3]))
        return self.log_scales[layer].exp() * nodes @ nodes[:, :supports].mT + torch.cat(learned)

    def classify(self, task: Task) -> Tensor:
        supports = task.support.shape[1]
        own_class = task.onehot @ task.class_means(task.support)  # the labels' part in the first message
        nodes = torch.cat([unit(task.support + own_class), task.query], 1)
        for layer, update in enumerate(self.updates):
            message = self.adjacency(layer, nodes, supports).softmax(-1) @ nodes[:, :supports]
            nodes = unit(nodes + update(torch.cat([nodes, message], -1)))
        return (self.adjacency(2, nodes, supports)[:, supports:].softmax(-1) @ task.onehot).clamp(min=1e-30).log()
