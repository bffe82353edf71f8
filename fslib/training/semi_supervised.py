"""Training SCUTTLE, its CNN alone, or that CNN on pseudo-labels."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fslib import optim
from fslib.augment import SHIFT_DRAWS, as_images, resize, shift
from fslib.devices import autocast, image_reader, send
from fslib.models.scuttle import Scuttle, node_features, propagate
from fslib.training.loop import Run, fit

ROUND = 50  # steps between two guesses of the hidden labels. Checkpoints fall between rounds
BANK = 4000  # unlabelled images guessed in a round, beside as many labelled ones at most
POOL_ROUNDS = 5  # a guess of the whole pool costs more, so it serves up to this many rounds


def surest(belief: Tensor, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Each image's likeliest class by its (N, C) `belief`, and whether it is among the surest `share` of that class."""
    belief = belief + 1e-9
    for _ in range(5):  # even out the classes, or the easy ones would swallow the rest
        belief = F.normalize(belief / belief.mean(0), p=1)
    sureness, labels = (x.cpu().numpy() for x in belief.max(1))
    ranks = np.zeros(len(labels))
    for label in np.unique(labels):
        own = sureness[labels == label]
        first, last = (np.searchsorted(np.sort(own), own, side) for side in ("left", "right"))  # of those that tie
        ranks[labels == label] = (first + 1 + last) / 2 / len(own)
    return labels, ranks > 1 - share


def train_scuttle(
    network: Scuttle,
    images: np.ndarray,
    labels: np.ndarray,
    labelled: np.ndarray,
    unlabelled: np.ndarray,
    steps: int,
    *,
    labelled_batch: int = 48,
    unlabelled_batch: int = 80,
    augmentation: str = "strong",
    mirror: bool = True,
    pseudo_labels: float = 0.0,
    graph: str | None = None,
    test_batch: int = 125,
    optimiser: optim.Optimiser = optim.MUON,
    precision: str = "auto",
    **loop: Any,
) -> Run:
    """Train on the `labelled` and `unlabelled` rows of uint8 `images`. Only the first ever show their `labels`.

    `augmentation` is none, weak or strong. `pseudo_labels` is the share of guessed labels to train on by the end.
    `scuttle+` refines those in a `graph` over a `sample` of the images or the whole `pool`. The rest goes to `fit`.
    """
    images, labels, device = as_images(images), np.asarray(labels), next(network.parameters()).device
    read, most = image_reader(images, device), None if graph == "pool" else BANK
    steps_a_round = ROUND * int(np.clip(steps // (4 * ROUND), 1, POOL_ROUNDS)) if graph == "pool" else ROUND
    others, guessed = unlabelled if network.gcn else unlabelled[:0], labels[:0]

    def view(rows: np.ndarray, strength: str, random: np.random.Generator) -> Tensor:
        if augmentation == "none":
            return resize(read(rows), images.shape[1])
        draws = send(random.random((len(rows), SHIFT_DRAWS), np.float32), device)
        return shift(read(rows), draws, strength == "strong", mirror)

    @torch.no_grad()
    def guess(share: float, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        known, rows = random.permutation(labelled)[: most if graph else 0], random.permutation(unlabelled)[:most]
        both, beliefs, features = np.concatenate([known, rows]), [], []
        for start in range(0, len(both), test_batch):
            with autocast(device, precision):
                scores, hidden = network.cnn(resize(read(both[start : start + test_batch]), images.shape[1]))
            beliefs.append(scores.softmax(1))
            features += [node_features(hidden[network.tap - 1])] if graph else []
        belief = torch.cat(beliefs)
        if graph:
            belief[: len(known)] = F.one_hot(send(labels[known], device).long(), belief.shape[1])
            belief = propagate(torch.cat(features), belief, k=15)
        classes, is_sure = surest(belief[len(known) :], share)
        return rows[is_sure], classes[is_sure]

    def loss(step: int, random: np.random.Generator) -> Tensor:
        nonlocal others, guessed
        rows = random.choice(labelled, labelled_batch, replace=len(labelled) < labelled_batch)
        batch, targets = view(rows, augmentation, random), labels[rows]
        if pseudo_labels and len(unlabelled) and step and step % steps_a_round == 0:
            network.eval()
            others, guessed = guess(pseudo_labels * (1 + 2 * step / steps) / 3, random)
            network.train()
        if len(others):
            picks = random.integers(len(others), size=unlabelled_batch)
            batch = torch.cat([batch, view(others[picks], "strong" if len(guessed) else augmentation, random)])
            targets = np.concatenate([targets, guessed[picks]]) if len(guessed) else targets
        with autocast(device, precision):
            scores = network(batch)
        return F.cross_entropy(scores[: len(targets)], send(targets, device).long())  # eq. 13

    loop = {"schedule": optim.warmup_then_linear_decay(steps), "every": steps_a_round, **loop}
    return fit(loss, {"network": network}, optim.build([(network, optimiser)], precision), steps, **loop)
