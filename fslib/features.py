"""Running a trained encoder over images, and fitting its whitening."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from fslib import augment, hardware
from fslib.config import Settings
from fslib.datasets.prepared import ImageSet
from fslib.models.encoder import Encoder
from fslib.progress import progress

VIEWS = [
    (1.0, False),
    (1.5, True),
    (1.0, True),
    (1.25, False),
]  # (size as a multiple of image_size, mirrored)
WHITENING_IMAGES = 10_000
WHITENING_POWER = 0.25  # 0.5 would whiten in full


def _pooled(s: Settings, encoder: Encoder, images: np.ndarray, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Batches of rows with their pooled features, averaged over the views."""
    hardware.keep_pages()
    device = next(encoder.eval().parameters()).device
    size = max(1, (2**17 if device.type == "cpu" else 2**22) * s.stride**2 // s.image_size**2)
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
    vectors = torch.zeros(len(images), encoder.width, device=next(encoder.parameters()).device)
    for batch, pooled in _pooled(s, encoder, images, np.arange(len(images)) if rows is None else rows):
        vectors[batch] = encoder.finish(pooled)
    return vectors


@torch.no_grad()
def fit_whitening(s: Settings, encoder: Encoder, data: ImageSet) -> None:
    """Centre the pooled features, keep their main components, and damp what varies within training classes."""
    rows = np.sort(np.random.default_rng(0).permutation(data.rows("train"))[:WHITENING_IMAGES])
    x = torch.cat([pooled for _, pooled in _pooled(s, encoder, data.images, rows)]).cpu()
    mean = x.mean(0)
    # Each part of the pooling gets the same total variance. A dead channel stays at zero.
    parts = (x - mean).split(encoder.parts, 1)
    scale = torch.cat([(part.square().sum(1).mean() + 1e-8).rsqrt().expand(part.shape[1]) for part in parts])
    x = (x - mean) * scale
    components = torch.linalg.eigh((x.T @ x).double()).eigenvectors[:, -encoder.width :].float()
    x = x @ components

    _, labels, counts = torch.from_numpy(data.labels[rows]).unique(return_inverse=True, return_counts=True)
    within = x - (torch.zeros(len(counts), x.shape[1]).index_add_(0, labels, x) / counts[:, None])[labels]
    variances, axes = torch.linalg.eigh(within.T @ within / len(x))
    matrix = scale[:, None] * components @ axes * (variances + variances.mean() + 1e-8) ** -WHITENING_POWER
    assert isinstance(encoder.last, nn.Linear)
    encoder.last.weight.copy_(matrix.T)
    encoder.last.bias.copy_(-mean @ matrix)
