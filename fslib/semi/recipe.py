"""Semi-supervised training, as a plan for the one loop."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from fslib.core import augment, hardware
from fslib.core.optimisers import adam, convolution_optimisers, warm_then_fall
from fslib.core.training import Objective, Plan
from fslib.models.scuttle import GCN, Scuttle, propagate
from fslib.models.tapped import Tapped
from fslib.semi.config import Settings
from fslib.semi.pool import Pool

WITH_GCN, SELF_TAUGHT = ("gcn", "no-edges", "scuttle"), ("pseudo-label", "scuttle+")
ROUND = 50  # steps between two guesses of the hidden labels. Checkpoints fall between rounds.
BANK = 4000  # unlabelled images guessed in a round, beside as many labelled ones at most
NEIGHBOURS = 15  # in the bank's graph


def new_network(s: Settings, classes: int) -> Scuttle:
    cnn = Tapped(s.cnn, s.width, s.image_size, classes)
    inputs, k = cnn.width_at(s.tap, s.image_size), 0 if s.method == "no-edges" else s.k
    gcn = GCN(inputs, classes, s.gcn_layers, k, s.shift) if s.method in WITH_GCN else None
    return Scuttle(cnn, s.tap, gcn, fused=s.method != "gcn")


def batches(s: Settings, pool: Pool, rows: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """The network's input for some rows, in their order, `test_batch` at a time."""
    for batch in np.split(rows, range(s.test_batch, len(rows), s.test_batch)):
        yield augment.resize(hardware.send(pool.images[batch], device), s.image_size)


@torch.no_grad()
def guesses(
    s: Settings, pool: Pool, network: Scuttle, share: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some unlabelled rows with the labels that they will be trained on: the surest `share` of each class."""
    device = next(network.eval().parameters()).device
    known = random.permutation(pool.labelled)[: BANK * (s.method == "scuttle+")]
    rows, beliefs, features = random.permutation(pool.unlabelled)[:BANK], [], []
    for images in batches(s, pool, np.concatenate([known, rows]), device):
        with hardware.autocast(device, s.precision):
            scores, hidden = network.cnn(images)
        beliefs.append(scores.softmax(1))
        features.append(F.adaptive_max_pool2d(hidden[s.tap - 1], 2).flatten(1).relu().float())
    network.train()
    belief = torch.cat(beliefs)
    if s.method == "scuttle+":
        belief[: len(known)] = F.one_hot(hardware.send(pool.labels[known], device), len(pool.classes))
        belief = propagate(torch.cat(features), belief, NEIGHBOURS)
    belief = belief[len(known) :] + 1e-9
    for _ in range(5):  # even out the classes, or the easy ones would swallow the rest
        belief = F.normalize(belief / belief.mean(0), p=1)
    sureness, labels = (x.cpu().numpy() for x in belief.max(1))
    kept = pd.Series(sureness).groupby(labels).rank(pct=True).to_numpy() > 1 - share
    return rows[kept], labels[kept]


def plan(s: Settings, pool: Pool, network: Scuttle) -> Plan:
    """Every method meets the same labelled batches. Only `pool.labelled` ever shows its labels."""
    device = next(network.parameters()).device
    pixels, nothing = hardware.Pixels(pool.images, device), np.zeros(0, np.int64)
    others, guessed = pool.unlabelled if s.method in WITH_GCN else nothing, nothing

    def view(rows: np.ndarray, strength: str, random: np.random.Generator) -> Tensor:
        draws = hardware.send(random.random((len(rows), augment.SHIFT_DRAWS), np.float32), device)
        return augment.shift(pixels[rows], draws, strength == "strong", s.mirror)

    def loss(step: int, random: np.random.Generator) -> Tensor:
        nonlocal others, guessed
        rows = random.choice(pool.labelled, s.labelled_batch, replace=len(pool.labelled) < s.labelled_batch)
        images, labels = view(rows, s.augmentation, random), pool.labels[rows]
        if s.method in SELF_TAUGHT and len(pool.unlabelled) and step and step % ROUND == 0:
            others, guessed = guesses(s, pool, network, s.kept * (1 + 2 * step / s.steps) / 3, random)
        if len(others):
            picks = random.integers(len(others), size=s.unlabelled_batch)
            images = torch.cat([images, view(others[picks], "strong" if len(guessed) else s.augmentation, random)])
            labels = np.concatenate([labels, guessed[picks]]) if len(guessed) else labels
        with hardware.autocast(device, s.precision):
            scores = network(images)
        return F.cross_entropy(scores[: len(labels)], hardware.send(labels, device))  # eq. 13

    # On a CPU, Muon would cost more than the rest of a step of torchvision's wide layers.
    small = s.cnn == "cnn3"
    optimisers = convolution_optimisers(network, s.precision) if small else [adam([*network.parameters()], 2e-3, 0.05)]
    model = Objective(loss, network=network)
    return Plan(f"training {s.method}", model, optimisers, s.steps, warm_then_fall(s.steps), s.seed, every=ROUND)
