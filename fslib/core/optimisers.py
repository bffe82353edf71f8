"""The optimisers and the schedule of the learning rate."""

from collections.abc import Callable

import torch
from torch import nn

from fslib.core import hardware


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
                if weight.grad is None:
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                update = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9).flatten(1)
                x = (update / (update.norm() + 1e-7)).to(self.dtype)
                for _ in range(5):  # Newton-Schulz: every singular value goes to about 1
                    gram = x @ x.T
                    x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(x.view(weight.shape), alpha=group["lr"])


def convolution_optimisers(model: nn.Module, precision: str) -> list[torch.optim.Optimizer]:
    """Muon for the filters and AdamW for the rest."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    filters = [parameter for parameter in trained if parameter.ndim == 4]
    rest = [parameter for parameter in trained if parameter.ndim != 4]
    if not filters:
        return [adam(rest, 3e-3, 0.05)]
    dtype = torch.bfloat16 if precision == "auto" and hardware.has_bf16(rest[0].device) else torch.float32
    return [Muon(filters, 0.02, 0.02, dtype), adam(rest, 3e-3, 0.05)]
