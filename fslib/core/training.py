"""The one training loop. A step's randomness is a function of the seed and the step, so a run resumes exactly."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fslib.core import hardware, parallel, store
from fslib.core.progress import progress
from fslib.errors import InputError

CHECKPOINT_SECONDS = 30.0
REPORTS = 40  # points of a training curve, unless `Plan.every` says otherwise


@dataclass
class Plan:
    """What to train and for how long.

    `model(step, random)` returns the step's loss. `rate(step)` scales every optimiser's learning rate.
    With `validate`, training ends on the weights that scored best, after `patience` checks without a gain.
    """

    label: str
    model: nn.Module
    optimisers: list[torch.optim.Optimizer]
    steps: int
    rate: Callable[[int], float]
    seed: int
    validate: Callable[[], float] | None = None
    every: int = 0
    patience: float = float("inf")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fix the weights that modules start from, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def warm_then_fall(steps: int) -> Callable[[int], float]:
    """A short warm-up, then a straight line down to zero."""
    return lambda step: min((step + 1) / min(50, 1 + steps // 10), 1 - step / steps)


def adam(parameters: list[nn.Parameter], rate: float, decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=parameters[0].device.type != "mps")


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made orthogonal (Jordan et al. 2024). PyTorch's own takes no convolutions."""

    def __init__(self, parameters: list[nn.Parameter], rate: float, decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": rate, "weight_decay": decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                update = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9).flatten(1)
                x = (update / (update.norm() + 1e-7)).to(self.dtype)
                for _ in range(5):  # Newton-Schulz: every singular value goes to about 1
                    gram = x @ x.T
                    x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(x.view(weight.shape), alpha=group["lr"])


def convolution_optimisers(model: nn.Module, precision: str) -> list[torch.optim.Optimizer]:
    """Muon for the filters and AdamW for the rest."""
    filters, rest = ([p for p in model.parameters() if (p.ndim == 4) == wanted] for wanted in (True, False))
    dtype = torch.bfloat16 if precision == "auto" and hardware.has_bf16(rest[0].device) else torch.float32
    return [Muon(filters, 0.02, 0.02, dtype), adam(rest, 3e-3, 0.05)]


def fit(plan: Plan, folder: Path | None = None) -> dict[str, Any]:
    """Train, resuming from a checkpoint in `folder`. Returns the history and the seconds that it took."""
    hardware.keep_pages()
    state: dict[str, Any] = {"format": store.FORMAT, "step": 0, "seconds": 0.0, "history": [], "best": None, "stale": 0}
    checkpoint = folder / "checkpoint.pt" if folder and parallel.is_leader() else None
    if saved := parallel.from_leader(checkpoint.read_bytes() if checkpoint and checkpoint.exists() else None):
        state = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
        store.check_format(state["format"], Path(str(checkpoint)))
        plan.model.load_state_dict(state["model"])
        for optimiser, values in zip(plan.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(values)

    model, every = parallel.spread(plan.model.train()), plan.every or max(1, plan.steps // REPORTS)
    losses: list[Tensor] = []
    started, saved_at = time.perf_counter() - state["seconds"], time.perf_counter()
    for step in progress(range(state["step"], plan.steps), plan.label, plan.steps, state["step"]):
        loss = model(step, np.random.default_rng([plan.seed, step]))
        loss.backward()
        for optimiser in plan.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * plan.rate(step)
            optimiser.step()
            optimiser.zero_grad()
        losses.append(loss.detach())
        if (step + 1) % every and step + 1 < plan.steps:
            continue

        state.update(step=step + 1, seconds=time.perf_counter() - started)
        _review(plan, state, torch.stack(losses).mean().item())
        losses.clear()
        if state["stale"] >= plan.patience:
            break
        if checkpoint and time.perf_counter() - saved_at >= CHECKPOINT_SECONDS:
            _save(plan, state, checkpoint)
            saved_at = time.perf_counter()

    if state["best"]:
        plan.model.load_state_dict(state["best"])
    plan.model.eval()
    return {"history": state["history"], "seconds": time.perf_counter() - started}


def _review(plan: Plan, state: dict[str, Any], loss: float) -> None:
    """Add a point to the history, and keep the weights if they are the best yet."""
    if not np.isfinite(loss):
        raise InputError(f"The loss of {plan.label} is {loss} at step {state['step']}. Try other options.")
    point = {"step": state["step"], "loss": loss}
    if plan.validate:
        plan.model.eval()
        point["accuracy"] = parallel.from_leader(plan.validate())
        plan.model.train()
        state["stale"] += 1
        if all(point["accuracy"] > earlier["accuracy"] for earlier in state["history"]):
            state.update(stale=0, best={name: value.clone() for name, value in plan.model.state_dict().items()})
    state["history"].append(point)


def _save(plan: Plan, state: dict[str, Any], checkpoint: Path) -> None:
    optimisers = [optimiser.state_dict() for optimiser in plan.optimisers]
    buffer = io.BytesIO()  # through Python's own writer, a full disk is reported as such
    torch.save(state | {"model": plan.model.state_dict(), "optimisers": optimisers}, buffer)
    with store.atomic(checkpoint) as temporary:
        temporary.write_bytes(buffer.getbuffer())
