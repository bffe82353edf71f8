"""The one training loop. A step's randomness is a function of the seed and the step, so a run resumes exactly."""

import io
import math
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fslib.bench import hardware, parallel, store
from fslib.bench.progress import progress
from fslib.errors import InputError, notice

CHECKPOINT_SECONDS = 30.0
POINTS = 40  # of a training curve, unless `Plan.every` says otherwise

ProgressCallback = Callable[[dict[str, Any]], object]


class Objective(nn.Module):
    """Some modules, and the function that gives their loss at a step."""

    def __init__(self, loss: Callable[[int, np.random.Generator], Tensor], **modules: nn.Module) -> None:
        super().__init__()
        self.loss, self.parts = loss, nn.ModuleDict(modules)

    def forward(self, step: int, random: np.random.Generator) -> Tensor:
        return self.loss(step, random)


@dataclass
class Plan:
    """What to train and for how long.

    `model(step, random)` returns the step's loss. `schedule(step)` scales every optimiser's learning rate.
    With `validate`, training ends on the weights that scored best, after `patience` checks without a gain.
    """

    label: str
    model: nn.Module
    optimisers: list[torch.optim.Optimizer]
    steps: int
    schedule: Callable[[int], float]
    seed: int
    validate: Callable[[], float] | None = None
    every: int = 0
    patience: float = math.inf


@dataclass
class State:
    """How far a training has come. A checkpoint holds this, the weights and the optimisers."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, Tensor] | None = None  # the weights that validated best
    stale: int = 0  # validations since then


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fix what torch draws, such as first weights and dropout, and leave the caller's random state as it was."""
    cards = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=cards, device_type="cuda"), ExitStack() as stack:
        torch.default_generator.manual_seed(seed)
        if cards:
            torch.cuda.manual_seed(seed)
        if torch.backends.mps.is_built() and torch.backends.mps.is_available():
            stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        yield


def fit(plan: Plan, folder: Path | None = None, on_progress: ProgressCallback | None = None) -> dict[str, Any]:
    """Train, resuming from a checkpoint in `folder`. Returns the history and the seconds that it took."""
    hardware.keep_pages()
    checkpoint = folder / "checkpoint.pt" if folder and parallel.is_leader() else None
    state = _resume(plan, checkpoint)
    model = parallel.spread(plan.model.train())
    every = plan.every or max(1, plan.steps // POINTS)
    losses: list[Tensor] = []
    started, saved_at = time.perf_counter() - state.seconds, time.perf_counter()

    for step in progress(range(state.step, plan.steps), plan.label, plan.steps, state.step):
        # one step
        try:
            with seeded(hash((plan.seed, step))):
                loss = model(step, np.random.default_rng([plan.seed, step]))
            loss.backward()
        except RuntimeError as error:
            if not hardware.is_out_of_memory(error):
                raise
            advice = "Use smaller batches or images, fewer queries, or a narrower network."
            raise InputError(f"The GPU's memory ran out while {plan.label}. {advice}") from error
        for optimiser in plan.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * plan.schedule(step)
            optimiser.step()
            optimiser.zero_grad()
        losses.append(loss.detach())
        if (step + 1) % every and step + 1 < plan.steps:
            continue

        # a point of the history, early stopping, and a checkpoint
        state.step, state.seconds = step + 1, time.perf_counter() - started
        _add_point(plan, state, torch.stack(losses).mean().item())
        losses.clear()
        if on_progress:
            on_progress(dict(state.history[-1]))
        if state.stale >= plan.patience:
            break
        if checkpoint and time.perf_counter() - saved_at >= CHECKPOINT_SECONDS:
            _save(plan, state, checkpoint)
            saved_at = time.perf_counter()

    if state.best:
        plan.model.load_state_dict(state.best)
    plan.model.eval()
    return {"history": state.history, "seconds": time.perf_counter() - started}


def _add_point(plan: Plan, state: State, loss: float) -> None:
    """Validate, and keep the weights if they are the best yet."""
    if not np.isfinite(loss):
        raise InputError(f"The loss of {plan.label} is {loss} at step {state.step}. Try other options.")
    point = {"step": state.step, "loss": loss}
    if plan.validate:
        plan.model.eval()
        point["accuracy"] = parallel.from_leader(plan.validate())
        plan.model.train().zero_grad()  # an inner loop may have left gradients
        state.stale += 1
        if all(point["accuracy"] > earlier["accuracy"] for earlier in state.history):
            state.stale = 0
            state.best = {name: value.clone() for name, value in plan.model.state_dict().items()}
    state.history.append(point)


def _save(plan: Plan, state: State, checkpoint: Path) -> None:
    optimisers = [optimiser.state_dict() for optimiser in plan.optimisers]
    content = {"format": store.FORMAT, **vars(state), "model": plan.model.state_dict(), "optimisers": optimisers}
    buffer = io.BytesIO()  # through Python's own writer, a full disk is reported as such
    torch.save(content, buffer)
    with store.atomic(checkpoint) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def _resume(plan: Plan, checkpoint: Path | None) -> State:
    content = parallel.from_leader(_whole(checkpoint) if checkpoint and checkpoint.exists() else None)
    if content is None:
        return State()
    saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    store.check_format(saved.pop("format"), Path(str(checkpoint)))
    plan.model.load_state_dict(saved.pop("model"))
    for optimiser, values in zip(plan.optimisers, saved.pop("optimisers"), strict=True):
        optimiser.load_state_dict(values)
    return State(**saved)


def _whole(checkpoint: Path) -> bytes | None:
    """A checkpoint's content. It is a zip archive, whose own checksums show damage."""
    with suppress(*store.DAMAGE), zipfile.ZipFile(checkpoint) as archive:
        if archive.testzip() is None:
            return checkpoint.read_bytes()
    notice(f"{checkpoint} is damaged, so it is set aside and this training starts again.")
    store.set_aside(checkpoint)
    return None
