"""Whole-batch image augmentation on the device. Its randomness comes in as numbers, so it holds no state."""

from collections.abc import Callable, Sized

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fslib.devices import layout, off_mps
from fslib.errors import InputError

DRAWS = 8  # uniform numbers that `augment` needs for each image
SHIFT_DRAWS = 11  # and that `shift` needs

Augment = Callable[[Tensor, Tensor, int], Tensor]  # from uint8 images, their draws and a size to a network's input


def as_images(images: np.ndarray, labels: Sized | None = None) -> np.ndarray:
    """An array or a CPU tensor of images, checked and not copied."""
    images = np.asarray(images)
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3:
        raise InputError(f"Images must be uint8 of shape (N, H, W, 3), not {images.dtype} of shape {images.shape}.")
    if labels is not None and len(labels) != len(images):
        raise InputError(f"There are {len(images)} images, but {len(labels)} labels.")
    return images


def standardise(images: Tensor) -> Tensor:
    """(N, 3, H, W) pixels from 0 to 255 as a network's input."""
    return ((images - 115) / 64).contiguous(memory_format=layout(images.device))


def resize(images: Tensor, size: int) -> Tensor:
    """uint8 (N, H, W, 3) images as a network's input of (N, 3, size, size)."""
    x = images.permute(0, 3, 1, 2).contiguous(memory_format=layout(images.device)).float()
    return standardise(x if x.shape[2:] == (size, size) else F.interpolate(x, size, mode="bilinear"))


def augment(images: Tensor, draws: Tensor, size: int, min_area: float = 0.5, jitter: float = 0.3) -> Tensor:
    """Like `resize`, with a crop, flip, brightness, contrast and saturation from (N, 8) uniform `draws`."""
    area, aspect, flip, left, top, *colour = (2 * draws - 1).unbind(1)  # each (N,) in (-1, 1)
    area, aspect = 1 - (1 - min_area) * area.abs(), (4 / 3) ** aspect
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    steps = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    columns = (width.copysign(flip))[:, None] * steps + (left * (1 - width))[:, None]  # (N, size)
    rows = height[:, None] * steps + (top * (1 - height))[:, None]
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), -1)  # (N, size, size, 2)
    x = images.permute(0, 3, 1, 2).float()
    x = off_mps(lambda x, at: F.grid_sample(x, at, padding_mode="reflection", align_corners=False), x, grid)
    return _recolour(x, colour, jitter)


def rotate(images: Tensor, turns: Tensor) -> Tensor:
    """uint8 (N, H, H, 3) images, each rotated by its number of quarter turns."""
    rotated = torch.stack([images.rot90(count, (1, 2)) for count in range(4)])
    return rotated[turns, torch.arange(len(images), device=images.device)]


def _recolour(x: Tensor, colour: list[Tensor], jitter: float) -> Tensor:
    brightness, contrast, saturation = (1 + jitter * amount[:, None, None, None] for amount in colour)
    grey = x.mean(1, keepdim=True)
    offset = grey * ((1 - saturation) * contrast) + grey.mean((2, 3), keepdim=True) * (1 - contrast)
    return standardise(offset.addcmul(x, saturation * contrast).mul_(brightness).clamp_(0, 255))


def shift(images: Tensor, draws: Tensor, strong: bool, mirror: bool) -> Tensor:
    """For small images, which resampling would blur: a shift by whole pixels, and a flip.

    A strong view also gets other colours, and a square hole.
    """
    move, flip, colour, tint, hole = (2 * draws - 1).split([2, 1, 3, 3, 2], 1)  # in (-1, 1)
    last, steps = images.shape[1] - 1, torch.arange(images.shape[1], device=images.device)
    moved = steps + (move[..., None] * (last / 8 + 0.5)).round().long()  # (N, 2, size)
    rows, columns = (last - (last - moved.abs()).abs()).unbind(1)  # reflected at the borders
    columns = torch.where((flip < 0) & mirror, columns.flip(1), columns)
    each = torch.arange(len(images), device=images.device)[:, None, None]
    x = images[each, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2).float()
    if not strong:
        return standardise(x)
    near = (2 * steps / last - 1 - hole[..., None]).abs() < 0.4  # (N, 2, size)
    kept = ~(near[:, 0, :, None] & near[:, 1, None])[:, None]  # (N, 1, size, size)
    return _recolour(x, list(colour.T), 0.5).add_(0.3 * tint[..., None, None]).mul_(kept)
