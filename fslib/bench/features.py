"""A set as a head sees it: vectors, and for some heads maps or pixels, made as the settings say."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fslib import evaluation
from fslib.augment import resize
from fslib.bench import hardware
from fslib.bench.progress import progress
from fslib.bench.settings import Settings
from fslib.devices import autocast, send
from fslib.episodes import Episodes
from fslib.models.encoder import Encoder, shrink_maps
from fslib.models.head import Blueprint, Head, Inputs, Task, make_task


@dataclass(frozen=True)
class Features:
    vectors: Tensor  # (images, D)
    names: Tensor  # (classes, W)
    inputs: Inputs | None = None  # for a head that reads maps or pixels

    def task(self, episodes: Episodes) -> Task:
        """The episodes without their answers."""
        return make_task(episodes, self.vectors, self.names, self.inputs)


def reader(inputs: np.ndarray, image_size: int, device: torch.device) -> Inputs:
    """From rows to what a head gets of these float16 maps or uint8 images."""

    def read(rows: np.ndarray) -> Tensor:
        x = send(inputs[rows.flatten()], device)
        x = resize(x, image_size) if x.dtype == torch.uint8 else x.float()
        return x.contiguous().unflatten(0, rows.shape)

    return read


def batch_size(s: Settings, device: torch.device) -> int:
    """Images at a time: what fits a CPU's cache, or a quarter of a GPU's free memory."""
    if device.type == "cpu":
        return max(1, 2**17 * s.stride**2 // s.image_size**2)
    side = s.image_size * max(scale for scale, _ in evaluation.VIEWS[: s.views]) / s.stride
    an_image = 4 * 4 * max(s.width, 64) * side**2  # bytes: a network holds four maps of its first layer's size
    return int(np.clip(hardware.memory(device)[0] / 4 / an_image, 1, 512))


def options(s: Settings, device: torch.device) -> dict[str, Any]:
    """What the core's `extract` and `fit_whitening` take from the settings."""
    speed = {"batch_size": batch_size(s, device), "progress": partial(progress, label="features")}
    return s.pick("image_size", "views", "precision") | speed


@torch.no_grad()
def extract(s: Settings, encoder: Encoder, images: np.ndarray, rows: np.ndarray | None = None) -> Tensor:
    """(rows, D) unit vectors of images, or of ready features."""
    if images.ndim == 2:
        return encoder.finish(send(images[np.arange(len(images)) if rows is None else rows], encoder.device))
    with hardware.fast(s.precision, encoder):
        return evaluation.extract(encoder, images, rows, **options(s, encoder.device))


def input_shape(s: Settings, encoder: Encoder, kind: type[Head]) -> tuple[int, ...]:
    """The shape of one image's maps or pixels. It is empty for a head on vectors."""
    if kind.INPUT != "maps":
        return (3, s.image_size, s.image_size) if kind.INPUT == "images" else ()
    channels, *sides = encoder.map_shape(s.image_size)
    return channels, *(min(side, kind.MAP_SIZE or side) for side in sides)


def with_backbone(blueprint: Blueprint, s: Settings, encoder: Encoder, kind: type[Head]) -> Blueprint:
    """A blueprint with what a head on maps or on images needs of the backbone."""
    if kind.INPUT == "images":
        return replace(blueprint, backbone=copy.deepcopy(encoder).eval().requires_grad_(True))
    return replace(blueprint, map_shape=input_shape(s, encoder, kind) or None)


def maps(s: Settings, encoder: Encoder, kind: type[Head], images: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Batches of the rows' float16 feature maps, of one view."""
    device, shape = encoder.eval().device, input_shape(s, encoder, kind)
    with hardware.fast(s.precision, encoder):
        for start in progress(range(0, len(rows), size := batch_size(s, device)), "feature maps"):
            x = resize(send(images[rows[start : start + size]], device), s.image_size)
            with torch.no_grad(), autocast(device, s.precision):
                found = encoder.maps(x)
            yield shrink_maps(found, shape).half().contiguous().cpu().numpy()


def encode(
    s: Settings, encoder: Encoder, kind: type[Head], images: np.ndarray, rows: np.ndarray, names: Tensor
) -> Features:
    """All that a head reads of some `rows` of a set, in memory. The other rows stay zero."""
    vectors, inputs = torch.zeros(len(images), encoder.out_features, device=encoder.device), images
    vectors[rows] = extract(s, encoder, images, rows)
    if kind.INPUT == "maps":
        inputs = np.zeros((len(images), *input_shape(s, encoder, kind)), np.float16)
        inputs[rows] = np.concatenate(list(maps(s, encoder, kind, images, rows)))
    return Features(vectors, names, None if kind.INPUT == "vectors" else reader(inputs, s.image_size, encoder.device))
