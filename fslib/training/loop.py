"""The one training loop. A step's randomness is a function of the seed and the step, so a run resumes exactly."""

import io
import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fslib.devices import place, seeded
from fslib.errors import Diverged, InputError

CHECKPOINT_SECONDS = 30.0


@dataclass
class Run:
    """How far a training has come. `history` has a dict of `step`, `loss` and perhaps `accuracy` for each interval."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, Tensor] | None = field(default=None, repr=False)  # the weights that validated best
    stale: int = 0  # validations since then


def fit(
    loss: Callable[[int, np.random.Generator], Tensor],
    modules: dict[str, nn.Module],
    optimisers: list[Optimizer],
    steps: int,
    *,
    schedule: Callable[[int], float] = lambda step: 1.0,
    seed: int = 0,
    every: int = 0,
    validate: Callable[[], float] | None = None,
    patience: float = math.inf,
    checkpoint: str | Path | None = None,
    on_progress: Callable[[dict[str, Any]], object] | None = None,
    progress: Callable[[range], Iterable[int]] = iter,
) -> Run:
    """Minimise `loss(step, random)`, and leave the `modules` in evaluation mode.

    - `schedule(step)` scales every learning rate.
    - `every`: the steps between two points of the history, by default a fortieth of all. `on_progress` gets each.
    - `validate` gives an accuracy at each point. Training ends on the best weights, after `patience` without a gain.
    - `checkpoint`: a file that is written at a point every 30 seconds. If it exists, training resumes from it.
    - `progress` wraps the steps, as `tqdm` does.
    """
    model = nn.ModuleDict({"parts": nn.ModuleDict(modules)}).train()
    place(model, next(model.parameters()).device)
    run = _resume(model, optimisers, Path(checkpoint)) if checkpoint and Path(checkpoint).exists() else Run()
    every, losses = every or max(1, steps // 40), []
    started, saved_at = time.perf_counter() - run.seconds, time.perf_counter()

    for step in progress(range(run.step, steps)):
        with seeded(hash((seed, step))):
            value = loss(step, np.random.default_rng([seed, step]))
        value.backward()
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * schedule(step)
            optimiser.step()
            optimiser.zero_grad()
        losses.append(value.detach())
        if (step + 1) % every and step + 1 < steps:
            continue

        point = {"step": step + 1, "loss": torch.stack(losses).mean().item()}
        losses.clear()
        if not math.isfinite(point["loss"]):
            cause = f"the loss is {point['loss']} at step {step + 1}"
            raise Diverged(f"The {next(iter(modules))} diverged: {cause}. Try a lower learning rate.")
        if validate:
            model.eval()
            point["accuracy"] = float(validate())
            model.train().zero_grad()  # an inner loop may have left gradients
            run.stale += 1
            if all(point["accuracy"] > earlier["accuracy"] for earlier in run.history):
                run.stale, run.best = 0, {name: x.clone() for name, x in model.state_dict().items()}
        run.step, run.seconds = step + 1, time.perf_counter() - started
        run.history.append(point)
        if on_progress:
            on_progress(dict(point))
        if run.stale >= patience:
            break
        if checkpoint and time.perf_counter() - saved_at >= CHECKPOINT_SECONDS:
            _save(model, optimisers, run, Path(checkpoint))
            saved_at = time.perf_counter()

    if run.best:
        model.load_state_dict(run.best)
    model.eval()
    return run


def _save(model: nn.Module, optimisers: list[Optimizer], run: Run, checkpoint: Path) -> None:
    states = {"model": model.state_dict(), "optimisers": [each.state_dict() for each in optimisers]}
    torch.save({"format": 1, **vars(run), **states}, buffer := io.BytesIO())
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    with (temporary := checkpoint.with_suffix(".tmp")).open(
        "wb"
    ) as file:  # through Python's own writer, a full disk is reported as such
        file.write(buffer.getbuffer())
        os.fsync(file.fileno())
    temporary.replace(checkpoint)


def _resume(model: nn.Module, optimisers: list[Optimizer], checkpoint: Path) -> Run:
    saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    if saved.pop("format") > 1:
        raise InputError(f"{checkpoint} has a newer format than this fslib reads. Upgrade fslib.")
    model.load_state_dict(saved.pop("model"))
    for optimiser, state in zip(optimisers, saved.pop("optimisers"), strict=True):
        optimiser.load_state_dict(state)
    return Run(**saved)
