"""The optimisers and the schedule of the learning rate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from fslib.devices import uses_bf16
from fslib.errors import unknown


def warmup_then_linear_decay(steps: int) -> Callable[[int], float]:
    """A short warm-up, then a straight line down to zero."""
    return lambda step: min((step + 1) / min(50, 1 + steps // 10), 1 - step / steps)


def adam(parameters: list[nn.Parameter], lr: float, weight_decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.AdamW(
        parameters, lr, weight_decay=weight_decay, fused=parameters[0].device.type in ("cpu", "cuda")
    )


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made orthogonal (Jordan et al. 2024). PyTorch's own takes no convolutions."""

    def __init__(self, parameters: list[nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                update = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9).flatten(1)
                x = (update / (update.norm() + 1e-7)).to(self.dtype)
                for _ in range(5):  # Newton-Schulz: every singular value goes to about 1
                    gram = x @ x.T
                    x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(x.view(weight.shape), alpha=group["lr"])


@dataclass(frozen=True)
class Optimiser:
    """The choice of an optimiser, by the `name` muon, adamw or sgd."""

    name: str
    lr: float
    weight_decay: float


MUON, ADAMW, SGD = Optimiser("muon", 0.02, 0.02), Optimiser("adamw", 3e-3, 0.05), Optimiser("sgd", 0.1, 5e-4)


def build(modules: Sequence[tuple[nn.Module, Optimiser]], precision: str) -> list[torch.optim.Optimizer]:
    """PyTorch's optimisers for some modules. Those with the same choice share one.

    Muon takes the convolutions' filters alone. The other parameters get AdamW, scaled from its defaults as Muon is.
    """
    groups: dict[Optimiser, list[nn.Parameter]] = {}
    for module, choice in modules:
        rest = choice
        if choice.name == "muon":
            lr, weight_decay = choice.lr / MUON.lr, choice.weight_decay / MUON.weight_decay
            rest = Optimiser("adamw", lr * ADAMW.lr, weight_decay * ADAMW.weight_decay)
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        groups.setdefault(choice, [])
        for parameter in trained:
            groups.setdefault(choice if parameter.ndim == 4 else rest, []).append(parameter)
    return [_build(choice, parameters, precision) for choice, parameters in groups.items() if parameters]


def _build(choice: Optimiser, parameters: list[nn.Parameter], precision: str) -> torch.optim.Optimizer:
    if choice.name == "adamw":
        return adam(parameters, choice.lr, choice.weight_decay)
    if choice.name == "sgd":
        return torch.optim.SGD(parameters, choice.lr, momentum=0.9, weight_decay=choice.weight_decay, nesterov=True)
    if choice.name != "muon":
        raise unknown("optimiser", choice.name, ["muon", "adamw", "sgd"])
    dtype = torch.bfloat16 if uses_bf16(parameters[0].device, precision) else torch.float32
    return Muon(parameters, choice.lr, choice.weight_decay, dtype)
