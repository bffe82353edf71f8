"""Semi-supervised training, as a plan for the one loop."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from fslib import augment
from fslib.bench import hardware
from fslib.bench.semi.config import OF_TORCHVISION, Settings
from fslib.bench.semi.pool import Pool
from fslib.bench.training import Objective, Plan
from fslib.models.encoder import grid_maxima
from fslib.models.scuttle import GCN, Scuttle, propagate
from fslib.models.tapped import Tapped
from fslib.optim import MUON, adam, build, warmup_then_linear_decay

WITH_GCN, SELF_TAUGHT = ("gcn", "no-edges", "scuttle"), ("pseudo-label", "scuttle+")
ROUND = 50  # steps between two guesses of the hidden labels. Checkpoints fall between rounds.
BANK = 4000  # unlabelled images guessed in a round, beside as many labelled ones at most
POOL_ROUNDS = 5  # a guess of the whole pool costs more, so it serves up to this many rounds
NEIGHBOURS = 15  # in the graph of scuttle+
WIDEST = 1024  # features of a node in that graph, unless the layer has more channels


def new_network(s: Settings, classes: int) -> Scuttle:
    cnn = Tapped(s.cnn, s.width, s.image_size, classes, s.stem)
    inputs, k = cnn.width_at(s.tap, s.image_size), 0 if s.method == "no-edges" else s.k
    gcn = GCN(inputs, classes, s.gcn_layers, k, s.shift) if s.method in WITH_GCN else None
    return Scuttle(cnn, s.tap, gcn, fused=s.method != "gcn")


def batches(s: Settings, pool: Pool, rows: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """The network's input for some rows, in their order, `test_batch` at a time."""
    for batch in np.split(rows, range(s.test_batch, len(rows), s.test_batch)):
        yield augment.resize(hardware.send(pool.images[batch], device), s.image_size)


def _spans_pool(s: Settings) -> bool:
    return s.method == "scuttle+" and s.graph == "pool"


def _node_features(maps: Tensor) -> Tensor:
    """The maxima of each channel, in a 2x2 grid where the map has one and that is not too wide."""
    cells = 2 if maps.shape[2] > 1 and 4 * maps.shape[1] <= WIDEST else 1
    return grid_maxima(maps, cells).relu()


@torch.no_grad()
def guesses(
    s: Settings, pool: Pool, network: Scuttle, share: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some unlabelled rows with the labels that they will be trained on: the surest `share` of each class."""
    device = next(network.eval().parameters()).device
    has_graph, most = s.method == "scuttle+", None if _spans_pool(s) else BANK
    known = random.permutation(pool.labelled)[: most if has_graph else 0]
    rows, beliefs, features = random.permutation(pool.unlabelled)[:most], [], []
    for images in batches(s, pool, np.concatenate([known, rows]), device):
        with hardware.autocast(device, s.precision):
            scores, hidden = network.cnn(images)
        beliefs.append(scores.softmax(1))
        if has_graph:
            features.append(_node_features(hidden[s.tap - 1]))
    network.train()
    belief = torch.cat(beliefs)
    if has_graph:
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

    steps_a_round = ROUND * int(np.clip(s.steps // (4 * ROUND), 1, POOL_ROUNDS)) if _spans_pool(s) else ROUND

    def view(rows: np.ndarray, strength: str, random: np.random.Generator) -> Tensor:
        if s.augmentation == "none":
            return augment.resize(pixels[rows], s.image_size)
        draws = hardware.send(random.random((len(rows), augment.SHIFT_DRAWS), np.float32), device)
        return augment.shift(pixels[rows], draws, strength == "strong", s.mirror)

    def loss(step: int, random: np.random.Generator) -> Tensor:
        nonlocal others, guessed
        rows = random.choice(pool.labelled, s.labelled_batch, replace=len(pool.labelled) < s.labelled_batch)
        images, labels = view(rows, s.augmentation, random), pool.labels[rows]
        if s.method in SELF_TAUGHT and len(pool.unlabelled) and step and step % steps_a_round == 0:
            others, guessed = guesses(s, pool, network, s.kept * (1 + 2 * step / s.steps) / 3, random)
        if len(others):
            picks = random.integers(len(others), size=s.unlabelled_batch)
            images = torch.cat([images, view(others[picks], "strong" if len(guessed) else s.augmentation, random)])
            labels = np.concatenate([labels, guessed[picks]]) if len(guessed) else labels
        with hardware.autocast(device, s.precision):
            scores = network(images)
        return F.cross_entropy(scores[: len(labels)], hardware.send(labels, device))  # eq. 13

    model, schedule = Objective(loss, network=network), warmup_then_linear_decay(s.steps)
    if s.optimiser == "adam":
        optimisers, schedule = [adam([*network.parameters()], 1e-3)], lambda step: 1.0
    elif s.cnn in OF_TORCHVISION:  # on a CPU, Muon would cost more than the rest of a step of their wide layers
        optimisers = [adam([*network.parameters()], 2e-3, 0.05)]
    else:
        optimisers = build([(network, MUON)], s.precision)
    return Plan(f"training {s.method}", model, optimisers, s.steps, schedule, s.seed, every=steps_a_round)
