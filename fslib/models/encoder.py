"""From an image to a feature vector: the backbone, its pooling, and a last layer onto the unit sphere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.devices import off_mps
from fslib.errors import InputError
from fslib.models.layers import unit

FEATURE_WIDTH = 128  # the most that whitening keeps


@dataclass(frozen=True)
class Whitening:
    """How an encoder's last layer is fitted."""

    floor: float = 0.5  # added to each variance within classes, as a share of their mean, before they are damped
    stress: float = 0.25  # the power of their variance by which the directions between classes are stretched
    first_weights: tuple[float, ...] = ()  # of the first kinds of pooled features. The others weigh 1


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    """A convolution without bias: 3x3, or 5x5 with a stride of 2."""
    return nn.Conv2d(inputs, outputs, 2 * stride + 1, stride, padding=stride, bias=False)


def sequential(layers: Sequence[nn.Module]) -> nn.Module:
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def shrink_maps(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(N, C, H, W) maps in float32, max-pooled to a `shape` of (C, h, w)."""
    return off_mps(lambda x: F.adaptive_max_pool2d(x, (shape[1], shape[2])), maps).float()


def grid_maxima(maps: Tensor, cells: int) -> Tensor:
    """(N, C, H, W) -> (N, C * cells^2): the maximum of each channel in each cell of a grid."""
    return off_mps(lambda x: F.adaptive_max_pool2d(x, cells), maps).flatten(1).float()


def channel_means(maps: Tensor) -> Tensor:
    """(N, C, H, W) -> (N, C): the mean of each channel after a ReLU."""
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
    """A backbone with its pooling and a last layer. It takes (N, 3, H, W) images, and gives (N, D) unit vectors.

    Pixels from 0 to 255 come in as (pixel - 115) / 64. `backbone` is the network itself, and `out_features` is D.
    With `whitened`, the last layer is linear, and `fit_whitening` fits it. Otherwise it is a batch norm. The `pooling`
    is `grid`, for maxima in a grid and channel means, or `mean`, for features from elsewhere, which are only centred.
    """

    TITLE = ""  # its name in a manuscript
    REVISION = 1  # goes up when a built-in backbone's behaviour changes, so that its rows are told apart
    cells = 3  # a side of the grid that is pooled from the last map
    whitening = Whitening()

    def __init__(
        self, backbone: nn.Module, whitened: bool = False, image_size: int = 64, pooling: str = "grid"
    ) -> None:
        super().__init__()
        self.backbone, self.pooling = backbone, pooling
        self.channels, *sides = self.map_shape(image_size)
        self.cells = 1 if sides == [1, 1] else self.cells
        _, pooled = self._probe(image_size)
        self.pooled_widths = [x.shape[1] for x in pooled]
        width = sum(self.pooled_widths)
        self.out_features = min(width, FEATURE_WIDTH) if whitened and pooling == "grid" else width
        self.last = nn.Linear(width, self.out_features) if whitened else nn.BatchNorm1d(width, affine=False)

    @torch.no_grad()
    def _probe(self, image_size: int) -> tuple[Tensor, list[Tensor]]:
        was_training, device = self.training, self.device if hasattr(self, "last") else None
        found = self.eval().maps_and_pooled(torch.zeros(2, 3, image_size, image_size, device=device))
        self.train(was_training)
        return found

    def map_shape(self, image_size: int) -> tuple[int, ...]:
        """(C, H, W) of the feature maps of an image with this side."""
        return tuple(self._probe(image_size)[0].shape[1:])

    def forward(self, images: Tensor) -> Tensor:
        """(N, 3, H, W) -> (N, D) unit vectors."""
        return self.finish(self.pooled(images))

    @property
    def device(self) -> torch.device:
        return next(iter(self.last.state_dict().values())).device

    def maps(self, images: Tensor) -> Tensor:
        """(N, 3, H, W) -> (N, C, h, w): the backbone's feature maps. A vector counts as a map of one pixel."""
        maps = self.backbone(images)
        if not isinstance(maps, Tensor) or maps.ndim not in (2, 4) or maps.shape[0] != images.shape[0]:
            found = f"shape {tuple(maps.shape)}" if isinstance(maps, Tensor) else f"a {type(maps).__name__}"
            raise InputError(
                f"A backbone must give vectors (N, D) or maps (N, C, H, W), but for {len(images)} images gave {found}."
            )
        return maps if maps.ndim == 4 else maps[..., None, None]

    def pool(self, maps: Tensor) -> list[Tensor]:
        if self.pooling == "mean":
            return [maps.mean((2, 3), dtype=torch.float32)]
        return [grid_maxima(maps, self.cells), channel_means(maps)]

    def maps_and_pooled(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The feature maps, and each kind of pooled features as (N, any). Whitening scales each kind by itself."""
        maps = self.maps(images)
        return maps, self.pool(maps)

    def pooled(self, images: Tensor) -> Tensor:
        return torch.cat(self.maps_and_pooled(images)[1], 1)

    def finish(self, pooled: Tensor) -> Tensor:
        """From pooled features to unit vectors, the paper's h^0."""
        return unit(self.last(pooled))

    def stored_state(self) -> dict[str, Tensor]:
        """The weights worth storing, which are all but those that are as a hub has them."""
        return self.state_dict()

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Take these weights, and keep the others."""
        self.load_state_dict({**self.state_dict(), **weights})
