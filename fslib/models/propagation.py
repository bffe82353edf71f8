"""The graph propagation module: equations 1 to 3."""

import torch
from torch import Tensor, nn

from fslib.models.layers import LOG_SCALE, mlp, scalar, unit

HIDDEN = 64
DAMPING = 0.25  # keeps the MLP a correction to the mixing


def initial_edges(labels: Tensor, queries: int) -> Tensor:
    """Eq. 1: (B, N, N) edges, supports first."""
    episodes, supports = labels.shape
    edges = torch.full((episodes, supports + queries, supports + queries), 1 / supports, device=labels.device)
    edges[:, :supports, :supports] = labels[:, :, None] == labels[:, None, :]
    edges[:, supports:, supports:] = torch.eye(queries, device=labels.device)
    return edges


class EdgeScore(nn.Module):
    """f_edge: a learned scale and threshold on the cosine of two unit vectors. Gives logits."""

    def __init__(self) -> None:
        super().__init__()
        self.log_scale, self.threshold = scalar(LOG_SCALE), scalar(0.5)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.log_scale.exp() * (a @ b.mT - self.threshold)


class Layer(nn.Module):
    """One round: nodes first, then edges."""

    def __init__(self, width: int, mix: float) -> None:
        super().__init__()
        self.support_mix, self.query_mix, self.centring = scalar(mix), scalar(0), scalar(0.5)
        self.correction = mlp(2 * width, HIDDEN, width, zero_init=True)
        self.edge_score = EdgeScore()

    def forward(self, nodes: Tensor, edges: Tensor, is_support: Tensor) -> tuple[Tensor, Tensor]:
        # A query shares one vote among the supports, or the best connected class would draw them all.
        votes = edges / ((edges * is_support[:, None]).sum(1, keepdim=True) + 1e-6)
        edges = torch.where(is_support[:, None] & ~is_support, votes, edges)
        message = edges @ nodes / edges.sum(-1, keepdim=True)
        mix = torch.where(is_support, self.support_mix, self.query_mix)[:, None]
        nodes = nodes + mix * message + DAMPING * self.correction(torch.cat([nodes, message], -1))  # eq. 2
        nodes = unit(nodes - self.centring * nodes.mean(1, keepdim=True))
        return nodes, self.edge_score(nodes, nodes)  # eq. 3, before its sigmoid


class Propagation(nn.Module):
    """L layers over one graph of supports and queries."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        # The first edges say nothing of the queries, so that layer starts by ignoring its messages.
        self.layers = nn.ModuleList(Layer(width, mix=float(index > 0)) for index in range(layers))

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The last nodes (B, N, D), the edges E^0 .. E^L, and the logits of E^1 .. E^L."""
        nodes, edges = torch.cat([support, query], 1), [initial_edges(labels, query.shape[1])]
        is_support = torch.arange(nodes.shape[1], device=nodes.device) < labels.shape[1]
        known = is_support[:, None] & is_support  # edges between supports keep their true values
        logits = []
        for layer in self.layers:
            nodes, scores = layer(nodes, edges[-1], is_support)
            logits.append(scores)
            edges.append(torch.where(known, edges[0], scores.sigmoid()))
        return nodes, edges, logits
