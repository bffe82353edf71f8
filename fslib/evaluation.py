"""From images to features, and from features to a head's accuracy."""

from collections.abc import Callable, Iterable
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.augment import as_images, resize
from fslib.devices import autocast, place, seeded, send
from fslib.episodes import Episodes, Sampler
from fslib.errors import Diverged, InputError
from fslib.models.encoder import Encoder
from fslib.models.head import EPISODES_A_STEP, Head, Inputs, infer, make_task

__all__ = ["extract", "fit_whitening", "class_scores", "accuracies", "calibrate", "interval"]

VIEWS = [(1.0, False), (1.5, True), (1.0, True), (1.25, False)]  # (size as a multiple of image_size, mirrored)
NODES_A_BATCH = 4096  # small enough for a processor's cache


@torch.no_grad()
def extract(
    encoder: Encoder,
    images: np.ndarray,
    rows: np.ndarray | None = None,
    *,
    image_size: int | None = None,
    views: int = 1,
    pooled: bool = False,
    batch_size: int = 32,
    precision: str = "auto",
    progress: Callable[[range], Iterable[int]] = iter,
) -> Tensor:
    """(N, D) unit vectors of uint8 `images` (N, H, W, 3), or of some `rows` of them, on the encoder's device.

    Each averages up to four `views`: scales and mirror images. With `pooled`, the encoder's last layer is left out.
    """
    images, device = as_images(images), place(encoder.eval(), encoder.device).device
    rows, size = np.arange(len(images))[... if rows is None else rows], image_size or images.shape[1]
    found = torch.empty(len(rows), sum(encoder.pooled_widths) if pooled else encoder.out_features, device=device)
    for start in progress(range(0, len(rows), batch_size)):
        mean = mean_of_views(encoder, send(images[rows[start : start + batch_size]], device), size, views, precision)
        found[start : start + batch_size] = mean if pooled else encoder.finish(mean)
    return found


def mean_of_views(encoder: Encoder, pixels: Tensor, size: int, views: int, precision: str) -> Tensor:
    """The pooled features of uint8 (N, H, W, 3) images, before the encoder's last layer."""
    features = []
    for scale, mirrored in VIEWS[:views]:
        x = resize(pixels, round(size * scale))
        with autocast(pixels.device, precision):
            features.append(encoder.pooled(x.flip(3) if mirrored else x))
    return torch.stack(features).mean(0)


@torch.no_grad()
def fit_whitening(
    encoder: Encoder, images: np.ndarray, labels: np.ndarray, rows: np.ndarray | None = None, **options: Any
) -> None:
    """Fit the last layer of a `whitened` encoder, on up to 15,000 training images. `options` go to `extract`."""
    if not isinstance(encoder.last, nn.Linear):
        raise InputError("fit_whitening needs an encoder that was built with whitened=True.")
    images = as_images(images, labels)
    rows = whitening_rows(np.arange(len(images))[... if rows is None else rows])
    x = extract(encoder, images, rows, pooled=True, **options).cpu()
    mean, classes = x.mean(0), torch.from_numpy(np.asarray(labels)[rows])
    matrix = torch.eye(len(mean)) if encoder.pooling == "mean" else _whitening(x - mean, classes, encoder)
    encoder.last.load_state_dict({"weight": matrix.T, "bias": -mean.to(matrix.dtype) @ matrix})


def whitening_rows(rows: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:15_000])


def _whitening(x: Tensor, classes: Tensor, encoder: Encoder) -> Tensor:
    """The map that damps what varies within classes and stresses what tells them apart. `x` is centred."""
    # Each kind of pooled features gets the same total variance, and then its weight. A dead channel stays at zero.
    how, parts = encoder.whitening, x.split(encoder.pooled_widths, 1)
    weights = chain(how.first_weights, repeat(1.0))
    scales = [(part.square().sum(1).mean() + 1e-8).rsqrt().expand(part.shape[1]) for part in parts]
    scale = torch.cat([each * weight for each, weight in zip(scales, weights, strict=False)])
    components = scale[:, None] * _main_axes(x * scale, 640)
    x = (x @ components.float()).double()

    _, labels, counts = classes.unique(return_inverse=True, return_counts=True)
    centres = x.new_zeros(len(counts), x.shape[1]).index_add_(0, labels, x) / counts[:, None]
    within = x - centres[labels]
    damp = _power(within.T @ within / len(x), -0.5, how.floor)
    both = damp @ _power(damp @ centres.T @ centres @ damp / len(centres), how.stress, floor=0.1)
    return components @ both @ _main_axes(x @ both, encoder.out_features)


def _power(covariance: Tensor, exponent: float, floor: float) -> Tensor:
    """A covariance matrix to a power, with `floor` times its mean variance added to every variance."""
    variances, axes = torch.linalg.eigh(covariance)
    return axes * (variances.clamp(min=0) + floor * variances.mean() + 1e-12) ** exponent @ axes.T


def _main_axes(x: Tensor, count: int) -> Tensor:
    return torch.linalg.eigh((x.T @ x).double()).eigenvectors[:, -count:]


def class_scores(
    head: Head,
    vectors: Tensor,
    names: Tensor,
    episodes: Episodes,
    inductive: bool = False,
    *,
    inputs: Inputs | None = None,
    progress: Callable[[list[Episodes]], Iterable[Episodes]] = iter,
) -> Tensor:
    """(B, Q, n) on the CPU. With `inductive`, no query sees another. `inputs` is as for `train_head`."""
    nodes = episodes.support.shape[1] + episodes.query.shape[1] + episodes.unlabelled.shape[1]
    size = max(1, NODES_A_BATCH * (1 if vectors.is_cpu else 16) // nodes)
    size = size if head.INPUT == "vectors" else EPISODES_A_STEP[head.INPUT]
    positions, groups = zip(*episodes.by_size(), strict=True)
    batches = progress([batch for group in groups for batch in group.split(size)])
    head.eval()
    with seeded(0):
        scores = torch.cat([infer(head, make_task(batch, vectors, names, inputs), inductive) for batch in batches])
    if scores.isnan().any():
        raise Diverged(f"{type(head).__name__} gives scores that are not numbers. Check its code and its options.")
    return scores.cpu()[torch.cat(positions).argsort()]


def accuracies(head: Head, vectors: Tensor, names: Tensor, sampler: Sampler, **options: Any) -> np.ndarray:
    """The accuracy in percent on each episode of a shaped sampler, in its protocol. `options` go to `class_scores`."""
    found = []
    for episodes in sampler.batches():
        scores = class_scores(head, vectors, names, episodes, sampler.protocol == "inductive", **options)
        found.append((scores.argmax(-1) == episodes.query_labels).double().mean(1).numpy() * 100)
    return np.concatenate(found)


def calibrate(head: Head, vectors: Tensor, names: Tensor, sampler: Sampler, **options: Any) -> None:
    """Set the head's temperature to the one under which the labels of a sampler's episodes are likeliest."""
    episodes, temperatures = sampler.batch(range(len(sampler))), torch.logspace(-2.5, 1.5, 41)
    scores, labels = class_scores(head, vectors, names, episodes, **options).flatten(0, 1), episodes.query_labels
    losses = torch.stack([F.cross_entropy(scores / temperature, labels.flatten()) for temperature in temperatures])
    head.temperature.fill_(temperatures[losses.argmin()].item())


def interval(values: np.ndarray) -> float:
    """Half the width of the 95% interval of a mean over episodes. Of two methods' differences, it is the paired one."""
    return float(1.96 * np.std(values, ddof=1) / np.sqrt(len(values)))
