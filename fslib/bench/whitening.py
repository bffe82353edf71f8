"""Fitting an encoder's last layer on the training classes, after pretraining."""

from itertools import chain, repeat

import numpy as np
import torch
from torch import Tensor

from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.features import pooled_batches
from fslib.bench.settings import Settings
from fslib.models.encoder import Encoder, ExternalEncoder

WHITENING_IMAGES = 15_000
COMPONENTS = 640  # the most that are whitened


def _power(covariance: Tensor, exponent: float, floor: float) -> Tensor:
    """A covariance matrix to a power, with `floor` times its mean variance added to every variance."""
    variances, axes = torch.linalg.eigh(covariance)
    return axes * (variances.clamp(min=0) + floor * variances.mean() + 1e-12) ** exponent @ axes.T


def _main_axes(x: Tensor, count: int) -> Tensor:
    return torch.linalg.eigh((x.T @ x).double()).eigenvectors[:, -count:]


@torch.no_grad()
def fit_whitening(s: Settings, encoder: Encoder, data: ImageSet) -> None:
    """Fit the encoder's last layer on images of the training classes."""
    rows = np.sort(np.random.default_rng(0).permutation(data.rows("train"))[:WHITENING_IMAGES])
    x = torch.cat([pooled for _, pooled in pooled_batches(s, encoder, data.images, rows)]).cpu()
    mean = x.mean(0)
    x -= mean
    if isinstance(encoder, ExternalEncoder):
        matrix = torch.eye(encoder.out_features)
    else:
        matrix = _whitening(x, torch.from_numpy(data.labels[rows]), encoder)
    encoder.last.load_state_dict({"weight": matrix.T, "bias": -mean.to(matrix.dtype) @ matrix})


def _whitening(x: Tensor, classes: Tensor, encoder: Encoder) -> Tensor:
    """The map that damps what varies within classes and stresses what tells them apart. `x` is centred."""
    # Each kind of pooled features gets the same total variance, and then its weight. A dead channel stays at zero.
    how, parts = encoder._whitening, x.split(encoder.pooled_widths, 1)
    weights = chain(how.first_weights, repeat(1.0))
    scales = [(part.square().sum(1).mean() + 1e-8).rsqrt().expand(part.shape[1]) for part in parts]
    scale = torch.cat([each * weight for each, weight in zip(scales, weights, strict=False)])
    components = scale[:, None] * _main_axes(x * scale, COMPONENTS)
    x = (x @ components.float()).double()

    _, labels, counts = classes.unique(return_inverse=True, return_counts=True)
    centres = x.new_zeros(len(counts), x.shape[1]).index_add_(0, labels, x) / counts[:, None]
    within = x - centres[labels]
    damp = _power(within.T @ within / len(x), -0.5, how.floor)
    both = damp @ _power(damp @ centres.T @ centres @ damp / len(centres), how.stress, floor=0.1)
    return components @ both @ _main_axes(x @ both, encoder.out_features)
