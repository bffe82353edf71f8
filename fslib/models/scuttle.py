"""SCUTTLE: a CNN fused with a GCN over the kNN graph of its own features. Equations are that paper's.

Axes: N images of a batch, D feature width, C classes.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.errors import InputError
from fslib.models.encoder import convolution, grid_maxima

GCN_WIDTH = 128


def cnn3(width: int, image_size: int, classes: int) -> nn.Sequential:
    """The paper's CNN: three blocks of convolution, 2x2 max-pooling, batch norm and ReLU, then a linear layer."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [convolution(inputs, outputs), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * width * (image_size // 8) ** 2, classes))


class Tapped(nn.Module):
    """Any CNN classifier, with its hidden layers laid open. Layer l is whatever enters the l-th ReLU."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._hidden: list[Tensor] = []
        for module in network.modules():
            if isinstance(module, nn.ReLU):
                module.inplace = False
                module.register_forward_pre_hook(lambda _, inputs: self._hidden.append(inputs[0]))

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The class scores H, and every hidden layer's feature maps z (eq. 5, 6)."""
        self._hidden = []
        return self.network(images).float(), self._hidden

    @torch.no_grad()
    def width_at(self, tap: int, image_size: int) -> int:
        """The length of a layer's flattened feature maps."""
        _, hidden = self.eval()(torch.zeros(1, 3, image_size, image_size))
        if tap > len(hidden):
            raise InputError(f"tap={tap}, but the CNN has {len(hidden)} hidden layers.")
        return hidden[tap - 1].numel()


@torch.no_grad()
def knn_graph(z: Tensor, k: int) -> Tensor:
    """SCUTTLE's graph T', from features (N, D): (N, N) Gaussian weights between each image and its k nearest."""
    k = min(k, len(z) - 1)
    if k == 0:
        return z.new_zeros(len(z), len(z))
    squares, nearest = torch.cdist(z, z).square().fill_diagonal_(torch.inf).topk(k, largest=False)
    weights = z.new_zeros(len(z), len(z)).scatter(1, nearest, (-squares / (squares.mean() + 1e-12)).exp())
    return torch.maximum(weights, weights.T)


def shift_operator(graph: Tensor, kind: str) -> Tensor:
    """The adjacency A, the Laplacian D - A, or the normalised form of eq. 8."""
    if kind == "adjacency":
        return graph
    if kind == "laplacian":
        return graph.sum(1).diag() - graph
    looped = graph + torch.eye(len(graph), device=graph.device)
    scale = looped.sum(1).rsqrt()
    return scale[:, None] * looped * scale


class GCN(nn.Module):
    """From a batch's features to class scores Z."""

    def __init__(self, inputs: int, classes: int, layers: int, k: int, shift: str = "normalised") -> None:
        super().__init__()
        self.k, self.shift = k, shift
        self.layers = nn.ModuleList(nn.Linear(*sides) for sides in pairwise([inputs, *[GCN_WIDTH] * layers]))
        # Without the batch norm, the ReLU of eq. 11 dies and leaves the CNN alone.
        self.out = nn.Sequential(nn.Linear(GCN_WIDTH, classes, bias=False), nn.BatchNorm1d(classes), nn.ReLU())

    def forward(self, z: Tensor) -> Tensor:
        operator = shift_operator(knn_graph(z, self.k), self.shift)
        for layer in self.layers:
            z = (operator @ F.linear(z, layer.weight) + layer.bias).relu()  # type: ignore[arg-type, operator]  # eq. 8, 10
        return self.out(z)  # eq. 11


class Scuttle(nn.Module):
    """The sum of both branches. Without a GCN it is the CNN alone (eq. 7), and unfused the GCN alone (eq. 9)."""

    def __init__(self, cnn: Tapped, tap: int, gcn: GCN | None, fused: bool = True) -> None:
        super().__init__()
        self.cnn, self.tap, self.gcn, self.fused = cnn, tap, gcn, fused

    def forward(self, images: Tensor) -> Tensor:
        """(N, C) scores, whose softmax is the prediction."""
        scores, hidden = self.cnn(images)
        if self.gcn is None:
            return scores
        with torch.autocast("cuda" if images.is_cuda else "cpu", enabled=False):
            relations = self.gcn(hidden[self.tap - 1].flatten(1).float())
        return relations + scores if self.fused else relations  # eq. 12


def node_features(maps: Tensor) -> Tensor:
    """`scuttle+`: each channel's maxima, in a 2x2 grid where the map has one and that gives at most 1,024."""
    return grid_maxima(maps, 2 if maps.shape[2] > 1 and 4 * maps.shape[1] <= 1024 else 1).relu()


def propagate(features: Tensor, beliefs: Tensor, k: int, share: float = 0.6, axes: int = 128) -> Tensor:
    """`scuttle+`: mix each image's (N, C) beliefs with those of its k nearest among (N, D) features."""
    features = features - features.mean(0)
    variances, directions = (x[..., -axes:] for x in torch.linalg.eigh((features.T @ features).cpu()))
    half_whitening = directions * (variances.clamp(min=0) + 1e-6) ** -0.25
    features = F.normalize(features @ half_whitening.to(features.device))
    found = [(chunk @ features.T).topk(min(k + 1, len(features))) for chunk in features.split(1024)]
    cosines, nearest = (torch.cat(parts)[:, 1:] for parts in zip(*found, strict=True))  # the first is itself
    votes = ((10 * cosines).softmax(1)[..., None] * beliefs[nearest]).sum(1)
    return F.normalize(beliefs.lerp(votes, share), p=1)
