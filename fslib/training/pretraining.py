"""The first stage of our recipe: the backbone learns to classify the training classes."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from fslib import optim
from fslib.augment import DRAWS, Augment, as_images, augment, rotate
from fslib.devices import autocast, image_reader, send
from fslib.models.encoder import Encoder, channel_means, grid_maxima
from fslib.models.layers import unit
from fslib.training.loop import Run, fit


class BaseClassLoss(nn.Module):
    """A cosine classifier on the grid of maxima, and a linear one on the channels' means."""

    def __init__(self, encoder: Encoder, classes: int) -> None:
        super().__init__()
        self.cells = encoder.cells
        self.centre = nn.BatchNorm1d(encoder.pooled_widths[0], affine=False)
        self.cosine = nn.Linear(encoder.pooled_widths[0], classes, bias=False)
        self.linear = nn.Sequential(nn.BatchNorm1d(encoder.channels), nn.Linear(encoder.channels, classes))

    def forward(self, maps: Tensor, labels: Tensor) -> Tensor:
        by_grid = 12.0 * unit(self.centre(grid_maxima(maps, self.cells))) @ unit(self.cosine.weight).T
        by_means = self.linear(channel_means(maps))
        return F.cross_entropy(by_grid, labels) + F.cross_entropy(by_means, labels, label_smoothing=0.1)


def pretrain(
    encoder: Encoder,
    images: np.ndarray,
    labels: np.ndarray,
    epochs: int,
    *,
    lr: float | None = None,
    rows: np.ndarray | None = None,
    batch_size: int = 128,
    crop_size: int | None = None,
    rotations: bool = False,
    optimiser: optim.Optimiser = optim.MUON,
    loss: Callable[[int, int], nn.Module] | None = None,
    augment: Augment = augment,
    precision: str = "auto",
    share: Callable[[np.ndarray], np.ndarray] = np.asarray,
    **loop: Any,
) -> Run:
    """Train `encoder.backbone` to classify uint8 `images` (N, H, W, 3), or only some `rows` of them.

    - `lr` is by default the `optimiser`'s. With `rotations`, half the images are rotated, as classes of their own.
    - `loss(width, classes)` builds a module from pooled features and labels to a number, in place of our classifiers.
    - `share` takes this process's part of a batch, where several train together. Other keywords go to `fit`.
    """
    images, device = as_images(images, labels), encoder.device
    rows = np.arange(len(images))[... if rows is None else rows]
    classes, labels = np.unique(np.asarray(labels)[rows], return_inverse=True)
    outputs = len(classes) * (4 if rotations else 1)
    criterion = (loss(sum(encoder.pooled_widths), outputs) if loss else BaseClassLoss(encoder, outputs)).to(device)
    read, steps_an_epoch = image_reader(images, device), -(-len(rows) // batch_size)

    @lru_cache(1)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([0, epoch, 1]).permutation(len(rows))

    def step_loss(step: int, random: np.random.Generator) -> Tensor:
        epoch, position = divmod(step, steps_an_epoch)
        batch = share(order(epoch).take(position * batch_size + np.arange(batch_size), mode="wrap"))
        pixels, targets = read(rows[batch]), send(labels[batch], device)
        draws = send(share(random.random((batch_size, DRAWS), np.float32)), device)
        if rotations:
            turns = send(share(random.choice([0, 0, 0, 1, 2, 3], batch_size)), device)
            pixels, targets = rotate(pixels, turns), targets + turns * len(classes)
        crops = augment(pixels, draws, crop_size or images.shape[1])
        with autocast(device, precision):
            features = encoder.pooled(crops) if loss else encoder.maps(crops)
        return criterion(features, targets.repeat(len(crops) // len(pixels)))  # `augment` may give several views

    # The classifier is new, so it keeps its own learning rate where the backbone is fine-tuned at a small one.
    optimiser = optimiser if lr is None else optim.Optimiser(optimiser.name, lr, optimiser.weight_decay)
    optimisers = optim.build([(encoder.backbone, optimiser), (criterion, optim.ADAMW)], precision)
    modules, steps = {"backbone": encoder.backbone, "classifier": criterion}, epochs * steps_an_epoch
    return fit(step_loss, modules, optimisers, steps, **{"schedule": optim.warmup_then_linear_decay(steps), **loop})
