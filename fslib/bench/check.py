"""A few seconds of every path on the chosen device, compared with the CPU. It stores nothing."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from fslib.bench import features, hardware, head_training, semi, store
from fslib.bench.datasets import prepared
from fslib.bench.datasets.classes import describe
from fslib.bench.evaluation import class_scores
from fslib.bench.features import Features
from fslib.bench.resolve import resolve
from fslib.bench.semi import pool
from fslib.bench.semi import recipe as semi_recipe
from fslib.bench.semi.config import Method
from fslib.bench.settings import Settings, settings
from fslib.bench.training import Plan, fit, seeded
from fslib.models.backbones import BACKBONES
from fslib.models.head import unit
from fslib.models.heads import HEADS
from fslib.photos.models import TrainedModel

SMALL = {"width": 16, "image_size": 28, "crop_size": 20}
# How far a result may lie from the CPU's in float32, as a share of its length. In bf16, rounding decides many maxima
# otherwise, which moves a gradient far.
TOLERANCE = {"float32": 0.05, "bf16": 0.6}

Work = Callable[[str, str], list[Tensor]]  # from a device and a precision to what they computed


@dataclass(frozen=True)
class Outcome:
    name: str
    errors: dict[str, float]  # by precision
    failure: str = ""

    @property
    def is_good(self) -> bool:
        return not self.failure and all(error <= TOLERANCE[precision] for precision, error in self.errors.items())

    def __str__(self) -> str:
        found = self.failure or ", ".join(f"{error:.1e} in {precision}" for precision, error in self.errors.items())
        return f"{'ok' if self.is_good else 'FAILED':8}{self.name:32}{found}"


def _trained(plan: Plan) -> list[Tensor]:
    """A step's loss and gradient. Then a real step, which shows that the optimisers run."""
    with seeded(0):
        loss = plan.model.train()(0, np.random.default_rng(0))
    loss.backward()
    gradient = torch.cat([weight.grad.flatten() for weight in plan.model.parameters() if weight.grad is not None])
    fit(replace(plan, steps=1, validate=None))
    return [loss.detach(), gradient]


def _small(device: str, precision: str, **changes: object) -> Settings:
    return settings("demo", device=device, precision=precision, **SMALL, **changes)


def _backbone(name: str, recipe: str, device: str, precision: str) -> list[Tensor]:
    e = resolve(_small(device, precision, backbone=name, recipe=recipe, batch_size=32 if recipe == "fast" else None))
    with seeded(0):
        plan = e.recipe.plan(e, encoder := e.new_encoder())
    return [features.extract(e.s, encoder, e.data.images[:16]), *_trained(plan)]


def _head(name: str, device: str, precision: str) -> list[Tensor]:
    e = resolve(_small(device, precision, method=name))
    with seeded(0):
        encoder = e.new_encoder().eval()
        centres = torch.randn(len(e.data.classes), encoder.out_features)[e.data.labels]
        vectors = unit(centres + torch.randn(centres.shape)).to(e.device)
        inputs = None if e.method.kind.INPUT == "vectors" else e.data.images
        if e.method.kind.INPUT == "maps":
            inputs = torch.rand(len(vectors), *features.input_shape(e.s, encoder, e.method.kind) or ()).numpy()
    head, view = e.new_head(encoder, vectors), Features(vectors, e.names, inputs, e.s.image_size)
    episodes = e.data.samplers["val"].draw(0, range(2), 5, 1, 3)
    scores = [class_scores(head, view, episodes, inductive).softmax(-1) for inductive in (False, True)]
    return scores + (_trained(head_training.plan(e, head, view)) if e.trains_head else [])


def _scuttle(method: str, device: str, precision: str) -> list[Tensor]:
    s = semi.settings("demo", method=method, device=device, precision=precision)
    data = pool.load(s)
    data = replace(data, unlabelled=data.unlabelled[:200])
    with seeded(0):
        network = hardware.place(semi_recipe.new_network(s, len(data.classes)), hardware.choose(device))
    found = _trained(semi_recipe.plan(s, data, network))
    if method in semi_recipe.SELF_TAUGHT:
        semi_recipe.guesses(s, data, network, s.kept, np.random.default_rng(0))
    return found


def _predict(device: str, precision: str) -> list[Tensor]:
    model = TrainedModel("conv4", hardware.choose(device))
    vectors = model.encode(list(prepared.load("emoji").images[:24]))
    names = model.name_vectors(describe(["ant", "bee", "cat"], {}))
    return [vectors, model.logits(vectors[::8], torch.arange(3), names, vectors, transductive=True).softmax(1)]


def paths() -> dict[str, Work]:
    found: dict[str, Work] = {f"pretraining {name}": partial(_backbone, name, "fast") for name in BACKBONES}
    found["the paper's recipe"] = partial(_backbone, "conv4", "paper")
    found |= {f"head {name}": partial(_head, name) for name in HEADS}
    found |= {f"semi-supervised {name}": partial(_scuttle, name) for name in get_args(Method)}
    return found | {"predict": _predict}


def _error(found: list[Tensor], expected: list[Tensor]) -> float:
    errors = [(a.cpu().float() - b).norm() / (b.norm() + 1e-12) for a, b in zip(found, expected, strict=True)]
    return torch.stack(errors).max().item()


def outcomes(device: str, precision: str) -> Iterator[Outcome]:
    """Each path in float32, and in bf16 if that would be used."""
    precisions = {"float32": "float32"}
    if precision == "auto" and hardware.has_bf16(hardware.choose(device)):
        precisions["bf16"] = "auto"
    for name, path in paths().items():
        try:
            expected = path("cpu", "float32")
            yield Outcome(name, {used: _error(path(device, asked), expected) for used, asked in precisions.items()})
        except Exception as error:  # the other paths still have something to tell
            yield Outcome(name, {}, f"{type(error).__name__}: {textwrap.shorten(str(error), 200)}")


def summary(device: str, precision: str) -> str:
    """What a run would use."""
    lines = {
        "Device": hardware.describe(hardware.choose(device), precision),
        "PyTorch": f"{torch.__version__}, {torch.get_num_threads()} CPU threads",
        "Store": str(store.home()),
        "Ready data sets": ", ".join(prepared.ready()),
    }
    return "\n".join(f"{name}: {value}" for name, value in lines.items())
