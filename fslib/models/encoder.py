"""From an image to a node: backbone, pooling, and a last linear map onto the unit sphere."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.core.hardware import off_mps
from fslib.errors import InputError
from fslib.models.head import unit
from fslib.models.pretrained import Pretrained

FEATURE_WIDTH = 128  # the most that whitening keeps


def grid_maxima(maps: Tensor, cells: int) -> Tensor:
    """(N, C, H, W) -> (N, C * cells^2): what is where."""
    return off_mps(lambda x: F.adaptive_max_pool2d(x, cells), maps).flatten(1).float()


def channel_means(maps: Tensor) -> Tensor:
    """(N, C, H, W) -> (N, C): what is anywhere."""
    pixels = maps.permute(0, 2, 3, 1).relu()  # so that the gradient keeps the maps' layout, which is faster
    return pixels.sum((1, 2), dtype=torch.float32) / (maps.shape[2] * maps.shape[3])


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
    """Any network from images to maps or vectors, with its pooling and a last map.

    A whitened encoder ends in a linear map that is fitted after pretraining. The other kind ends in batch norm.
    """

    cells = 3  # a side of the grid that is pooled from the last map

    def __init__(self, backbone: nn.Module, whitened: bool, image_size: int) -> None:
        super().__init__()
        self.backbone = backbone
        maps = self.blank_maps(image_size)
        self.channels = maps.shape[1]
        if maps.shape[2:] == (1, 1):
            self.cells = 1
        self.parts = self.part_widths(image_size)
        self.last = self.last_map(sum(self.parts), whitened)

    @torch.no_grad()
    def blank_maps(self, size: int) -> Tensor:
        """The maps of two blank images, which show their shape."""
        maps = self.eval().maps(torch.zeros(2, 3, size, size))
        self.train()
        return maps

    @torch.no_grad()
    def part_widths(self, size: int) -> list[int]:
        parts = self.eval().pooled_parts(torch.zeros(2, 3, size, size))
        self.train()
        return [part.shape[1] for part in parts]

    def last_map(self, pooled: int, whitened: bool) -> nn.Module:
        self.width = min(pooled, FEATURE_WIDTH) if whitened else pooled
        return nn.Linear(pooled, self.width) if whitened else nn.BatchNorm1d(pooled, affine=False)

    @property
    def device(self) -> torch.device:
        return next(iter(self.last.state_dict().values())).device

    def maps(self, images: Tensor) -> Tensor:
        """F(x): (N, C, H, W). A vector counts as a map of one pixel."""
        maps = self.backbone(images)
        if not isinstance(maps, Tensor) or maps.ndim not in (2, 4) or len(maps) != len(images):
            found = f"shape {tuple(maps.shape)}" if isinstance(maps, Tensor) else f"a {type(maps).__name__}"
            raise InputError(
                f"A backbone must give vectors (N, D) or maps (N, C, H, W), but for {len(images)} images gave {found}."
            )
        return maps if maps.ndim == 4 else maps[..., None, None]

    def pool(self, maps: Tensor) -> list[Tensor]:
        return [grid_maxima(maps, self.cells), channel_means(maps)]

    def pooled_parts(self, images: Tensor) -> list[Tensor]:
        """Each (N, D). Whitening gives them equal weight."""
        return self.pool(self.maps(images))

    def pooled(self, images: Tensor) -> Tensor:
        return torch.cat(self.pooled_parts(images), 1)

    def finish(self, pooled: Tensor) -> Tensor:
        """h^0 of the paper."""
        return unit(self.last(pooled))

    def stored_state(self) -> dict[str, Tensor]:
        """The weights worth storing, which are all but those that come from a hub."""
        from_hub = "backbone.network." if isinstance(self.backbone, Pretrained) else ()
        return {name: value for name, value in self.state_dict().items() if not name.startswith(from_hub)}

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Take these weights, and keep the others."""
        self.load_state_dict({**self.state_dict(), **weights})


class BuiltIn(Encoder):
    """A backbone of fslib's own. A subclass gives `network`, and registers itself in `BACKBONES`."""

    TITLE = ""  # its name in a manuscript
    REVISION = 1  # goes up when its behaviour changes, so that older results are not reused
    DEFAULTS: dict[str, dict[str, Any]] = {}  # for each profile, the settings that suit it
    END_TO_END = True  # whether the paper's recipe can train it

    def __init__(self, width: int, stride: int, whitened: bool) -> None:
        network = self.network(width, stride).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        super().__init__(network, whitened, image_size=64)

    @staticmethod
    def network(width: int, stride: int) -> nn.Module:
        raise NotImplementedError


class ExternalEncoder(Encoder):
    """Someone else's features, which get centred and no more."""

    def last_map(self, pooled: int, whitened: bool) -> nn.Module:
        self.width = pooled
        return nn.Linear(pooled, pooled)

    def pool(self, maps: Tensor) -> list[Tensor]:
        return [maps.mean((2, 3), dtype=torch.float32)]


class ReadyEncoder(ExternalEncoder):
    """For a set that holds vectors in place of images."""

    def __init__(self, width: int) -> None:
        nn.Module.__init__(self)
        self.backbone, self.last = nn.Identity(), self.last_map(width, whitened=True)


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
