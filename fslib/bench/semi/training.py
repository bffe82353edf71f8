"""SCUTTLE's network and its training, as the settings say."""

from contextlib import nullcontext
from typing import Any

from fslib import optim, training
from fslib.bench import hardware, kernels
from fslib.bench.semi.config import OF_TORCHVISION, Settings
from fslib.bench.semi.networks import deep_cnn
from fslib.bench.semi.pool import Pool
from fslib.models import GCN, Scuttle, Tapped, cnn3
from fslib.training.loop import Run


def new_network(s: Settings, classes: int) -> Scuttle:
    cnn = Tapped(cnn3(s.width, s.image_size, classes) if s.cnn == "cnn3" else deep_cnn(s, classes))
    inputs, k = cnn.width_at(s.tap, s.image_size), 0 if s.method == "no-edges" else s.k
    gcn = GCN(inputs, classes, s.gcn_layers, k, s.shift) if s.method in ("gcn", "no-edges", "scuttle") else None
    return Scuttle(cnn, s.tap, gcn, fused=s.method != "gcn")


def train_network(s: Settings, pool: Pool, network: Scuttle, **options: Any) -> Run:
    options |= s.pick("labelled_batch", "unlabelled_batch", "augmentation", "mirror", "test_batch", "precision", "seed")
    if s.method in ("pseudo-label", "scuttle+"):
        options |= {"pseudo_labels": s.kept, "graph": s.graph if s.method == "scuttle+" else None}
    if s.optimiser == "adam":
        options |= {"optimiser": optim.Optimiser("adamw", 1e-3, 0.0), "schedule": lambda step: 1.0}
    elif s.cnn in OF_TORCHVISION:  # on a CPU, Muon would cost more than the rest of a step of their wide layers
        options["optimiser"] = optim.Optimiser("adamw", 2e-3, 0.05)
    with hardware.fast(s.precision), kernels.accelerated(network) if s.cnn == "cnn3" else nullcontext():
        return training.train_scuttle(
            network, pool.images, pool.labels, pool.labelled, pool.unlabelled, s.steps, **options
        )
