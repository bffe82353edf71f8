"""Whole-batch image augmentation on the device. Its randomness comes in as numbers, so it holds no state."""

import torch
import torch.nn.functional as F
from torch import Tensor

DRAWS = 8  # uniform numbers that `augment` needs for each image


def _standardise(images: Tensor) -> Tensor:
    return ((images - 115) / 64).contiguous(memory_format=torch.channels_last)


def resize(images: Tensor, size: int) -> Tensor:
    """uint8 (N, H, W, 3) images as a network's input of (N, 3, size, size)."""
    x = images.permute(0, 3, 1, 2).float()
    return _standardise(x if x.shape[-1] == size else F.interpolate(x, size, mode="bilinear"))


def augment(images: Tensor, draws: Tensor, size: int, min_area: float = 0.5, jitter: float = 0.3) -> Tensor:
    """Like `resize`, with a random crop, flip, brightness, contrast and saturation for each image."""
    area, aspect, flip, left, top, *colour = (2 * draws - 1).unbind(1)  # each (N,) in (-1, 1)
    area, aspect = 1 - (1 - min_area) * area.abs(), (4 / 3) ** aspect
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    steps = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    columns = (width.copysign(flip))[:, None] * steps + (left * (1 - width))[:, None]  # (N, size)
    rows = height[:, None] * steps + (top * (1 - height))[:, None]
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), -1)  # (N, size, size, 2)
    x = F.grid_sample(images.permute(0, 3, 1, 2).float(), grid, padding_mode="reflection", align_corners=False)

    brightness, contrast, saturation = (1 + jitter * amount[:, None, None, None] for amount in colour)
    grey = x.mean(1, keepdim=True)
    offset = grey * ((1 - saturation) * contrast) + grey.mean((2, 3), keepdim=True) * (1 - contrast)
    return _standardise(offset.addcmul(x, saturation * contrast).mul_(brightness).clamp_(0, 255))
