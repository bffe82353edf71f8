import math

import torch
from torch import Tensor

from fslib.models.head import Head, Task
from fslib.models.layers import negative_squared_distance


def entropy(log_belief: Tensor, alpha: float) -> Tensor:
    """Tsallis's entropy over axis 1. With an `alpha` of 1 it is Shannon's."""
    if alpha == 1:
        return -(log_belief.exp() * log_belief).sum(1)
    return (1 - (alpha * log_belief).exp().sum(1)) / (alpha - 1)


class AlphaTIM(Head):
    """Veilleux et al. (2021): fits a classifier to each episode by alpha-information maximisation.

    The supports' loss is the usual cross-entropy, as in their code. With `shannon=0` it is Tsallis's.
    """

    TITLE = "alpha-TIM"
    GRID = {
        "alpha": [0.01, 0.03, 0.1, 0.3, 0.6, 1, 1.5, 2.5, 4, 7, 12],
        "scale": [0.5, 1.5, 3, 5, 7.5, 11, 16, 40, 100, 300],
    }
    OPTIONS = {"alpha": 2.0, "scale": 7.5, "steps": 40.0, "step_size": 2.5e-3, "shannon": 1.0}
    TRANSDUCTIVE = True
    REVISION = 2

    def forward(self, task: Task) -> Tensor:
        return self.fitted(task, transductive=True)

    def forward_inductive(self, task: Task) -> Tensor:
        """For one query the two entropies cancel, so one fit to the supports serves every query."""
        return self.fitted(task, transductive=False)

    def _support_loss(self, log_right: Tensor) -> Tensor:
        alpha = self.options["alpha"]
        if self.options.get("shannon") or alpha == 1:  # a subclass may not offer the option
            return -log_right.mean(1)
        return -((alpha - 1) * log_right).exp().mean(1) / (alpha - 1)

    @torch.enable_grad()
    def fitted(self, task: Task, transductive: bool) -> Tensor:
        alpha, scale, supports = self.options["alpha"], self.options["scale"], task.support.shape[1]
        nodes = torch.cat([task.support, task.query], 1).detach() if transductive else task.support.detach()
        weights, onehot = task.class_means(task.support).detach().requires_grad_(), task.onehot
        optimiser = torch.optim.Adam([weights], self.options["step_size"])
        for _ in range(int(self.options["steps"])):
            logits = scale * (weights @ nodes.mT - weights.square().sum(-1, keepdim=True) / 2)  # (B, n, nodes)
            log_belief = logits.log_softmax(1)
            loss = self._support_loss((log_belief[..., :supports] * onehot.mT).sum(1))
            if transductive:
                queries = log_belief[..., supports:]
                marginal = queries.logsumexp(2) - math.log(queries.shape[2])
                loss = loss - entropy(marginal, alpha) + entropy(queries, alpha).mean(1)
            optimiser.zero_grad()
            loss.sum().backward()
            optimiser.step()
        return scale * negative_squared_distance(task.query, weights.detach())
