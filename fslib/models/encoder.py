"""From an image to a node: backbone, pooling, and a last linear map onto the unit sphere."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.models.backbones import BACKBONES
from fslib.models.head import unit
from fslib.models.pretrained import EXTERNAL, Dinov2

FEATURE_WIDTH = 128  # the most that whitening keeps


def grid_maxima(maps: Tensor, cells: int) -> Tensor:
    """(N, C, H, W) -> (N, C * cells^2): what is where."""
    return F.adaptive_max_pool2d(maps, cells).flatten(1).float()


def channel_means(maps: Tensor) -> Tensor:
    """(N, C, H, W) -> (N, C): what is anywhere."""
    return maps.relu().mean((2, 3), dtype=torch.float32)


def channel_distances(maps: Tensor) -> Tensor:
    """(N, C, H, W) -> (N, C (C + 1) / 2): which channels fire together, as in DeepBDC (Xie et al. 2022)."""
    with torch.autocast("cuda" if maps.is_cuda else "cpu", enabled=False):
        x = maps.relu().flatten(2).float()
        gram = x @ x.mT / x.shape[2]
    own = gram.diagonal(dim1=1, dim2=2)
    distance = ((own[:, :, None] + own[:, None] - 2 * gram).clamp(min=0) + 1e-4).sqrt()
    centred = distance - distance.mean(1, True) - distance.mean(2, True) + distance.mean((1, 2), True)
    rows, columns = torch.triu_indices(x.shape[1], x.shape[1], device=x.device)
    return centred[:, rows, columns]


class Encoder(nn.Module):
    """A whitened encoder ends in a linear map that is fitted after pretraining. The other kind ends in batch norm."""

    def __init__(self, name: str, width: int, stride: int, whitened: bool) -> None:
        super().__init__()
        self.backbone: nn.Module = BACKBONES[name](width, stride)
        self.backbone.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        channels, self.cells = (8 * width, 1) if name == "resnet12" else (width, 3)
        self.channels, self.second_order = channels, name == "conv4+"
        self.parts = [channels * self.cells**2, channels * (channels + 1) // 2 if self.second_order else channels]
        pooled = sum(self.parts)
        self.width = min(pooled, FEATURE_WIDTH) if whitened else pooled
        self.last = nn.Linear(pooled, self.width) if whitened else nn.BatchNorm1d(pooled, affine=False)

    def pooled(self, images: Tensor) -> Tensor:
        maps = self.backbone(images)
        anywhere = channel_distances(maps) if self.second_order else channel_means(maps)
        return torch.cat([grid_maxima(maps, self.cells), anywhere], 1)

    def finish(self, pooled: Tensor) -> Tensor:
        """h^0 of the paper."""
        return unit(self.last(pooled))


class ExternalEncoder(Encoder):
    """Someone else's features, which get centred and no more."""

    def __init__(self, name: str) -> None:
        nn.Module.__init__(self)
        self.backbone = Dinov2(name)
        self.width = self.backbone.width
        self.last = nn.Linear(self.width, self.width)

    def pooled(self, images: Tensor) -> Tensor:
        return self.backbone(images)


def new_encoder(name: str, width: int, stride: int, recipe: str) -> Encoder:
    return ExternalEncoder(name) if name in EXTERNAL else Encoder(name, width, stride, whitened=recipe == "fast")


class BaseClassLoss(nn.Module):
    """The pretraining loss, dropped afterwards: a cosine classifier on the grid, a linear one on the means."""

    SCALE = 12.0

    def __init__(self, encoder: Encoder, classes: int) -> None:
        super().__init__()
        self.cells = encoder.cells
        self.centre = nn.BatchNorm1d(encoder.parts[0], affine=False)
        self.cosine = nn.Linear(encoder.parts[0], classes, bias=False)
        self.linear = nn.Sequential(nn.BatchNorm1d(encoder.channels), nn.Linear(encoder.channels, classes))

    def forward(self, maps: Tensor, labels: Tensor) -> Tensor:
        by_grid = self.SCALE * unit(self.centre(grid_maxima(maps, self.cells))) @ unit(self.cosine.weight).T
        by_means = self.linear(channel_means(maps))
        return F.cross_entropy(by_grid, labels) + F.cross_entropy(by_means, labels, label_smoothing=0.1)
