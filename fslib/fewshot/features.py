"""Running a trained encoder over images, and fitting its whitening."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fslib.core import augment, hardware
from fslib.core.progress import progress
from fslib.datasets.imageset import ImageSet
from fslib.fewshot.config import Settings
from fslib.models.encoder import Encoder, ExternalEncoder

VIEWS = [(1.0, False), (1.5, True), (1.0, True), (1.25, False)]  # (size as a multiple of image_size, mirrored)
MAPS_AT_ONCE = 4  # of the first layer's size, which a network holds at its peak
WHITENING_IMAGES = 15_000
COMPONENTS = 640  # the most that are whitened


def batch_size(s: Settings, device: torch.device) -> int:
    """Images at a time: what fits a CPU's cache, or a quarter of a GPU's free memory."""
    if device.type == "cpu":
        return max(1, 2**17 * s.stride**2 // s.image_size**2)
    side = s.image_size * max(scale for scale, _ in VIEWS[: s.views]) / s.stride
    an_image = 4 * MAPS_AT_ONCE * max(s.width, 64) * side**2  # bytes, in float32
    return int(np.clip(hardware.free_memory(device) / 4 / an_image, 1, 512))


def _pooled(s: Settings, encoder: Encoder, images: np.ndarray, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Batches of rows with their pooled features, averaged over the views."""
    hardware.keep_pages()
    device = encoder.eval().device
    if images.ndim == 2:  # ready features
        yield rows, hardware.send(images[rows], device)
        return
    size = batch_size(s, device)
    for batch in progress(np.split(rows, range(size, len(rows), size)), "features"):
        pixels, pooled = hardware.send(images[batch], device), []
        for scale, mirrored in VIEWS[: s.views]:
            x = augment.resize(pixels, round(s.image_size * scale))
            with hardware.autocast(device, s.precision):
                pooled.append(encoder.pooled(x.flip(3) if mirrored else x))
        yield batch, torch.stack(pooled).mean(0)


@torch.no_grad()
def extract(s: Settings, encoder: Encoder, images: np.ndarray, rows: np.ndarray | None = None) -> Tensor:
    """(images, D) unit vectors on the encoder's device. Given `rows`, the others stay zero."""
    vectors = torch.zeros(len(images), encoder.width, device=encoder.device)
    for batch, pooled in _pooled(s, encoder, images, np.arange(len(images)) if rows is None else rows):
        vectors[batch] = encoder.finish(pooled)
    return vectors


def _power(covariance: Tensor, exponent: float, floor: float) -> Tensor:
    """A covariance matrix to a power, with `floor` times its mean variance added to every variance."""
    variances, axes = torch.linalg.eigh(covariance)
    return axes * (variances.clamp(min=0) + floor * variances.mean() + 1e-12) ** exponent @ axes.T


def _main_axes(x: Tensor, count: int) -> Tensor:
    return torch.linalg.eigh((x.T @ x).double()).eigenvectors[:, -count:]


@torch.no_grad()
def fit_whitening(s: Settings, encoder: Encoder, data: ImageSet) -> None:
    """Fit the encoder's last map on images of the training classes."""
    rows = np.sort(np.random.default_rng(0).permutation(data.rows("train"))[:WHITENING_IMAGES])
    x = torch.cat([pooled for _, pooled in _pooled(s, encoder, data.images, rows)]).cpu()
    mean = x.mean(0)
    x -= mean
    if isinstance(encoder, ExternalEncoder):
        matrix = torch.eye(encoder.width)
    else:
        matrix = _whitening(x, torch.from_numpy(data.labels[rows]), encoder)
    encoder.last.load_state_dict({"weight": matrix.T, "bias": -mean.to(matrix.dtype) @ matrix})


def _whitening(x: Tensor, classes: Tensor, encoder: Encoder) -> Tensor:
    """The map that damps what varies within classes and stresses what tells them apart. `x` is centred."""
    # Each part of the pooling gets the same total variance. A dead channel stays at zero.
    parts = x.split(encoder.parts, 1)
    scale = torch.cat([(part.square().sum(1).mean() + 1e-8).rsqrt().expand(part.shape[1]) for part in parts])
    components = scale[:, None] * _main_axes(x * scale, COMPONENTS)
    x = (x @ components.float()).double()

    _, labels, counts = classes.unique(return_inverse=True, return_counts=True)
    centres = x.new_zeros(len(counts), x.shape[1]).index_add_(0, labels, x) / counts[:, None]
    within = x - centres[labels]
    damp = _power(within.T @ within / len(x), -0.5, floor=0.5)
    both = damp @ _power(damp @ centres.T @ centres @ damp / len(centres), 0.25, floor=0.1)
    return components @ both @ _main_axes(x @ both, encoder.width)
