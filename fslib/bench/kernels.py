"""Layers that give the same values as PyTorch's own, and run faster on a CPU. `accelerated` lends them to a network."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

LARGEST_TILE = 7  # rounding errors grow with it: here they are 1e-5 of the output


class Convolution(nn.Conv2d):
    """A 3x3 convolution without bias that keeps the size of its input."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return convolve(input, self.weight)


@contextmanager
def accelerated(network: nn.Module) -> Iterator[None]:
    """Within this block, a plain network runs with our faster CPU kernels. Its weights and values stay the same."""
    plain = {layer: type(layer) for layer in network.modules() if _is_3x3(layer) or _can_fold(layer)}
    for layer, kind in plain.items():
        layer.__class__ = Convolution if kind is nn.Conv2d else FoldedStart
    try:
        yield
    finally:
        for layer, kind in plain.items():
            layer.__class__ = kind


def _is_3x3(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or layer.bias is not None or layer.groups > 1 or layer.padding_mode != "zeros":
        return False
    return (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))


def _can_fold(layers: nn.Module) -> bool:
    if type(layers) is not nn.Sequential or [*map(type, layers)][1:3] != [nn.BatchNorm2d, nn.MaxPool2d]:
        return False
    return _is_3x3(layers[0]) and layers[0].get_parameter("weight").shape[1] == 3


def convolve(x: Tensor, filters: Tensor) -> Tensor:
    """(N, C, H, W), (K, C, 3, 3) -> (N, K, H, W)"""
    _, channels, height, width = x.shape
    if x.is_cpu and x.dtype == torch.float32 and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu"):
        if channels == 3:
            return by_patches(x, filters)
        if channels >= max(64, height, width):
            return winograd(x, filters)
    return F.conv2d(x, filters, padding=1)


def patches(x: Tensor) -> Tensor:
    """(N, C, H, W) -> (N, 9 C, H W): the 3x3 neighbourhood of each pixel."""
    windows = F.pad(x.contiguous(), (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)  # (N, C, H, W, 3, 3)
    return windows.permute(0, 1, 4, 5, 2, 3).reshape(len(x), 9 * x.shape[1], -1)


def by_patches(x: Tensor, filters: Tensor) -> Tensor:
    """Each patch times the filters. It pays where there are few channels to copy."""
    y = patches(x).mT.bmm(filters.flatten(1).T.expand(len(x), -1, -1))  # (N, H W, K)
    return y.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


def winograd(x: Tensor, filters: Tensor) -> Tensor:
    """Minimal filtering (Lavin and Gray 2016): a 7x7 tile takes 81 products for a pair of channels, in place of 441.

    The map is cut into T x U tiles. Tiles and filters are transformed to P x Q points, where a convolution is one
    product. That pays where the channels are many, since the transforms' cost grows with the map's side.
    """
    n, channels, height, width = x.shape
    (rows_in, row_taps, rows_out), (columns_in, column_taps, columns_out) = _transforms(height), _transforms(width)
    (t, p, _), (u, q, _) = rows_in.shape, columns_in.shape
    weights = torch.kron(row_taps, column_taps) @ filters.permute(2, 3, 1, 0).reshape(9, -1)  # (P Q, C K)
    y = _each(rows_in.flatten(0, 1), x.permute(0, 2, 3, 1).flatten(2))  # (N, T P, W C)
    y = _each(columns_in.transpose(0, 1).flatten(0, 1), y.view(-1, width, channels))  # (N T P, Q U, C)
    y = y.view(n * t, p * q, -1).transpose(0, 1).reshape(p * q, -1, channels)  # (P Q, N T U, C)
    y = y.bmm(weights.view(p * q, channels, -1))  # (P Q, N T U, K)
    y = rows_out @ y.view(p, -1)  # (P - 2, Q N T U K)
    y = _each(columns_out, y.view(p - 2, q, -1))  # (P - 2, Q - 2, N T U K)
    y = y.view(p - 2, q - 2, n, t, u, -1).permute(2, 3, 0, 4, 1, 5).reshape(n, t * (p - 2), u * (q - 2), -1)
    return y[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _each(matrix: Tensor, batch: Tensor) -> Tensor:
    return matrix.expand(len(batch), -1, -1).bmm(batch)


@cache
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """For one axis: pixels to points (T, P, side), a filter's taps to points (P, 3), and back to a tile (P - 2, P)."""
    tiles = math.ceil(side / LARGEST_TILE)
    size = math.ceil(side / tiles)
    points = size + 2
    angles = np.pi * np.arange(points)[:, None] / points  # an even spread keeps rounding errors small

    def powers(count: int) -> np.ndarray:
        """What gives the values of a homogeneous polynomial with `count` coefficients."""
        return np.sin(angles) ** np.arange(count) * np.cos(angles) ** np.arange(count)[::-1]

    inward = np.zeros((tiles, points, tiles * size + 2))
    for tile, start in enumerate(range(0, tiles * size, size)):
        inward[tile, :, start : start + points] = np.linalg.inv(powers(points)).T
    unpadded = inward[..., 1 : side + 1]
    return torch.tensor(unpadded).float(), torch.tensor(powers(3)).float(), torch.tensor(powers(size).T).float()


class FoldedStart(nn.Sequential):
    """Layers that start with a 3x3 convolution, batch norm and pooling, computed faster on a CPU.

    The first feature map is too large for the cache, and most time goes into moving it. Its batch
    statistics follow from those of the image patches, so the norm can be folded into the filters,
    and a few images at a time can pass through the convolution and the pooling.
    """

    PIXELS_A_CHUNK = 30_000

    def forward(self, input: Tensor) -> Tensor:
        first, norm, pool, *rest = self
        if not input.is_cpu or type(norm) is not nn.BatchNorm2d:
            return super().forward(input)
        chunks = input.split(max(1, self.PIXELS_A_CHUNK // input[0, 0].numel()))
        filters: Tensor = first.get_parameter("weight")
        with torch.autocast("cpu", enabled=False):
            mean, variance = _statistics(norm, filters, chunks)
        gain = norm.weight * (variance + norm.eps).rsqrt()
        filters, bias = filters * gain[:, None, None, None], norm.bias - mean * gain
        x = torch.cat([pool(convolve(chunk, filters)) for chunk in chunks])
        x = x.add_(bias.to(x.dtype)[:, None, None])  # with two dtypes, the whole map would be converted and back
        for layer in rest:
            x = layer(x)
        return x


def _statistics(norm: nn.BatchNorm2d, filters: Tensor, chunks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The mean and variance that `norm` would use on the filters' output. In training, it records them."""
    running_mean, running_variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
    if not norm.training:
        return running_mean, running_variance
    sums, products, count = torch.zeros(27), torch.zeros(27, 27), 0
    for each in map(patches, chunks):  # (N, 27, H W)
        sums, products = sums + each.sum(2).sum(0), products + (each @ each.mT).sum(0)
        count += each[:, 0].numel()
    flat, centre = filters.flatten(1), sums / count
    mean, variance = flat @ centre, (flat @ (products / count - centre.outer(centre)) * flat).sum(1).clamp(min=0)
    running_mean.lerp_(mean.detach(), 0.1)
    running_variance.lerp_(variance.detach() * count / (count - 1), 0.1)
    norm.get_buffer("num_batches_tracked").add_(1)
    return mean, variance
