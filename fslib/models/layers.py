"""Small pieces that several networks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LOG_SCALE = 2.3  # where a learned scale on cosines starts: about log(10)


def unit(x: Tensor) -> Tensor:
    """Vectors of length 1. Zero stays zero."""
    return F.normalize(x, dim=-1, eps=1e-6)


def negative_squared_distance(points: Tensor, centres: Tensor) -> Tensor:
    """Minus half the squared distance from each point to each centre, but for a term of the point alone."""
    return points @ centres.mT - centres.square().sum(-1)[:, None] / 2


def sinkhorn(belief: Tensor, rounds: int) -> Tensor:
    """Rescale positive (B, Q, n) beliefs until every class has about the same share of the queries."""
    for _ in range(rounds):
        belief = belief / belief.sum(1, keepdim=True)
        belief = belief / belief.sum(2, keepdim=True)
    return belief


def mlp(inputs: int, hidden: int, outputs: int, zero_init: bool = False) -> nn.Sequential:
    """A ReLU network with one hidden layer. With `zero_init` it starts by answering zero."""
    last = nn.Linear(hidden, outputs)
    if zero_init:
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), last)


def scalar(value: float) -> nn.Parameter:
    return nn.Parameter(torch.tensor(float(value)))
