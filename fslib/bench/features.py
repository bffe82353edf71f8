"""Running an encoder over images, for the vectors, maps or pixels that a head reads."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fslib import augment
from fslib.bench import hardware, kernels
from fslib.bench.pretrained import Pretrained
from fslib.bench.progress import progress
from fslib.bench.settings import Settings
from fslib.episodes import Episodes
from fslib.models.encoder import BuiltIn, Encoder
from fslib.models.head import Blueprint, Head, Task

VIEWS = [(1.0, False), (1.5, True), (1.0, True), (1.25, False)]  # (size as a multiple of image_size, mirrored)
MAPS_AT_ONCE = 4  # of the first layer's size, which a network holds at its peak


@dataclass(frozen=True)
class Features:
    """A set as a head sees it, on one device."""

    vectors: Tensor  # (images, D)
    names: Tensor  # (classes, W)
    inputs: np.ndarray | None = None  # for a head that reads them: float16 maps, or uint8 (images, H, W, 3) pixels
    image_size: int = 0  # to which pixels are resized

    @property
    def device(self) -> torch.device:
        return self.vectors.device

    def task(self, episodes: Episodes) -> Task:
        """The episodes without their answers."""
        support, labels, query, classes = (
            hardware.send(x.numpy(), self.device)
            for x in (episodes.support, episodes.support_labels, episodes.query, episodes.classes)
        )
        task = Task(F.embedding(support, self.vectors), labels, F.embedding(query, self.vectors), self.names[classes])
        if self.inputs is None:
            return task
        support, query = (self.read(self.inputs, rows.numpy()) for rows in (episodes.support, episodes.query))
        return replace(task, support=support, query=query, pooled=task)

    def read(self, inputs: np.ndarray, rows: np.ndarray) -> Tensor:
        """Some rows of maps or pixels, as the head gets them."""
        x = hardware.send(inputs[rows.flatten()], self.device)
        x = augment.resize(x, self.image_size) if x.dtype == torch.uint8 else x.float()
        return x.contiguous().unflatten(0, rows.shape)


@contextmanager
def accelerated(s: Settings, encoder: Encoder) -> Iterator[None]:
    """Run an encoder in mixed precision where that is fast, and one of ours with our CPU kernels."""
    our_kernels = kernels.accelerated(encoder) if isinstance(encoder, BuiltIn) else nullcontext()
    with our_kernels, hardware.autocast(encoder.device, s.precision):
        yield


def batch_size(s: Settings, device: torch.device) -> int:
    """Images at a time: what fits a CPU's cache, or a quarter of a GPU's free memory."""
    if device.type == "cpu":
        return max(1, 2**17 * s.stride**2 // s.image_size**2)
    side = s.image_size * max(scale for scale, _ in VIEWS[: s.views]) / s.stride
    an_image = 4 * MAPS_AT_ONCE * max(s.width, 64) * side**2  # bytes, in float32
    return int(np.clip(hardware.free_memory(device) / 4 / an_image, 1, 512))


def _batches(s: Settings, rows: np.ndarray, device: torch.device, label: str) -> Iterator[np.ndarray]:
    hardware.keep_pages()
    size = batch_size(s, device)
    yield from progress([rows[start : start + size] for start in range(0, len(rows), size)], label)


def pooled_batches(
    s: Settings, encoder: Encoder, images: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Batches of rows with their pooled features, averaged over the views."""
    device = encoder.eval().device
    if images.ndim == 2:  # ready features
        yield rows, hardware.send(images[rows], device)
        return
    for batch in _batches(s, rows, device, "features"):
        pixels, pooled = hardware.send(images[batch], device), []
        for scale, mirrored in VIEWS[: s.views]:
            x = augment.resize(pixels, round(s.image_size * scale))
            with accelerated(s, encoder):
                pooled.append(encoder.pooled(x.flip(3) if mirrored else x))
        yield batch, torch.stack(pooled).mean(0)


@torch.no_grad()
def extract(s: Settings, encoder: Encoder, images: np.ndarray, rows: np.ndarray | None = None) -> Tensor:
    """(images, D) unit vectors on the encoder's device. Given `rows`, the others stay zero."""
    vectors = torch.zeros(len(images), encoder.out_features, device=encoder.device)
    for batch, pooled in pooled_batches(s, encoder, images, np.arange(len(images)) if rows is None else rows):
        vectors[batch] = encoder.finish(pooled)
    return vectors


def input_shape(s: Settings, encoder: Encoder, kind: type[Head]) -> tuple[int, ...] | None:
    """The shape of one image's maps or pixels, for a head that reads those."""
    if kind.INPUT != "maps":
        return (3, s.image_size, s.image_size) if kind.INPUT == "images" else None
    channels, *sides = encoder.map_shape(s.image_size)
    return channels, *(min(side, kind.MAP_SIZE or side) for side in sides)


def with_backbone(blueprint: Blueprint, s: Settings, encoder: Encoder, kind: type[Head]) -> Blueprint:
    """A blueprint with what a head on maps or on images needs of the backbone."""
    if kind.INPUT != "images":
        return replace(blueprint, map_shape=input_shape(s, encoder, kind))
    own = copy.deepcopy(encoder).eval().requires_grad_(True)
    if isinstance(own.backbone, Pretrained):
        own.backbone.unfreeze()
    return replace(blueprint, backbone=own)


def resized(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(N, C, H, W) maps in float32, max-pooled to a `shape` of (C, h, w)."""
    if maps.shape[1:] == shape:
        return maps.float()
    return hardware.off_mps(lambda x: F.adaptive_max_pool2d(x, (shape[1], shape[2])), maps).float()


@torch.no_grad()
def map_batches(
    s: Settings, encoder: Encoder, kind: type[Head], images: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of rows with their float16 feature maps, of one view."""
    device, shape = encoder.eval().device, input_shape(s, encoder, kind) or ()
    for batch in _batches(s, rows, device, "feature maps"):
        with accelerated(s, encoder):
            maps = encoder.maps(augment.resize(hardware.send(images[batch], device), s.image_size))
        yield batch, resized(maps, shape).half().contiguous().cpu().numpy()


def encode(
    s: Settings, encoder: Encoder, kind: type[Head], images: np.ndarray, rows: np.ndarray, names: Tensor
) -> Features:
    """All that a head reads of some `rows` of a set, in memory. The other rows stay zero."""
    inputs = images if kind.INPUT == "images" else None
    if kind.INPUT == "maps":
        inputs = np.zeros((len(images), *(input_shape(s, encoder, kind) or ())), np.float16)
        for batch, maps in map_batches(s, encoder, kind, images, rows):
            inputs[batch] = maps
    return Features(extract(s, encoder, images, rows), names, inputs, s.image_size)
