"""One step of each recipe on the chosen device, compared with the CPU. It stores nothing."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fslib import evaluation, models, training
from fslib.bench import hardware, store
from fslib.bench.datasets import prepared
from fslib.devices import place, seeded, uses_bf16
from fslib.episodes import Sampler
from fslib.models.head import Blueprint
from fslib.models.layers import unit

# How far a result may lie from the CPU's in float32, as a share of its length. In bf16, rounding decides many maxima
# otherwise, which moves a gradient far.
TOLERANCE = {"float32": 0.05, "bf16": 0.6}


@seeded(0)
def _gradient(recipe: str, device: torch.device, precision: str) -> Tensor:
    """Of a recipe's first step, on 10 classes of the bundled emoji."""
    data, gradients = prepared.load("emoji"), list[Tensor]()
    images, labels = data.images[data.labels < 10], data.labels[data.labels < 10]
    sampler, names, rows = Sampler(labels).shaped(5, 1, 3), unit(torch.randn(10, 16)), np.arange(len(labels))
    encoder = place(models.Conv4(16), device)
    head = models.Hybrid(Blueprint(names, torch.zeros(10, encoder.out_features))).to(device)

    def collect(optimiser: torch.optim.Optimizer, *_: object) -> None:
        weights = [x for group in optimiser.param_groups for x in group["params"]]
        gradients.extend(x.grad.flatten().cpu().clone() for x in weights if x.grad is not None)

    with register_optimizer_step_pre_hook(collect), hardware.fast(precision, encoder):
        if recipe == "pretrain":
            training.pretrain(encoder, images, labels, 1, precision=precision)
        elif recipe == "train_head":
            training.train_head(head, evaluation.extract(encoder, images, precision=precision), names, sampler, 1)
        elif recipe == "train_end_to_end":
            training.train_end_to_end(encoder, head, images, names, sampler, 1, precision=precision)
        else:
            cnn = models.Tapped(models.cnn3(8, 32, 10))
            network = place(models.Scuttle(cnn, 3, models.GCN(cnn.width_at(3, 32), 10, 1, 5)), device)
            training.train_scuttle(network, images, labels, rows[::2], rows[1::2], 1, precision=precision)
    return torch.cat(gradients)


def outcomes(device: torch.device, precision: str) -> Iterator[tuple[bool, str]]:
    """Whether each recipe agrees, with a line that says so. It runs in float32, and in bf16 if that would be used."""
    precisions = {"float32": "float32"} | ({"bf16": "auto"} if uses_bf16(device, precision) else {})
    for recipe in ("pretrain", "train_head", "train_end_to_end", "train_scuttle"):
        expected = _gradient(recipe, torch.device("cpu"), "float32")
        found = {name: _gradient(recipe, device, asked) for name, asked in precisions.items()}
        errors = {name: float((x - expected).norm() / expected.norm()) for name, x in found.items()}
        agrees = all(error <= TOLERANCE[name] for name, error in errors.items())
        figures = ", ".join(f"{error:.1e} in {name}" for name, error in errors.items())
        yield agrees, f"{'ok' if agrees else 'FAILED':8}{recipe:20}{figures}"


def summary(device: torch.device, precision: str) -> str:
    """What a run would use."""
    lines = {
        "Device": hardware.describe(device, precision),
        "PyTorch": f"{torch.__version__}, {torch.get_num_threads()} CPU threads",
        "Store": str(store.home()),
        "Ready data sets": ", ".join(prepared.ready()),
    }
    return "\n".join(f"{name}: {value}" for name, value in lines.items())
