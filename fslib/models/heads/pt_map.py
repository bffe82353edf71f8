import torch
from torch import Tensor

from fslib.models.head import Head, Task
from fslib.models.layers import negative_squared_distance, sinkhorn, unit


class PTMAP(Head):
    """Hu, Gripon and Pateux (2021): optimal transport shares the queries out evenly, and the class means follow.

    Their power transform is for features that are never negative. Ours are whitened, so `power` keeps the sign.
    """

    TITLE = "PT-MAP"
    GRID = {"sharpness": [0.3, 1, 2.5, 5, 10, 20], "step_size": [0, 0.05, 0.2, 0.5, 1]}
    OPTIONS = {"power": 1.0, "sharpness": 10.0, "step_size": 0.2, "steps": 20.0}
    TRANSDUCTIVE = True

    def transformed(self, x: Tensor) -> Tensor:
        return unit(x.sign() * x.abs() ** self.options["power"])

    def allocation(self, query: Tensor, means: Tensor) -> Tensor:
        """(B, Q, n) beliefs that give every class the same share of the queries."""
        belief = (2 * self.options["sharpness"] * negative_squared_distance(query, means)).softmax(-1)
        return sinkhorn(belief + 1e-30, rounds=30)

    def forward(self, task: Task) -> Tensor:
        if task.query.shape[1] == 1:
            return self.forward_inductive(task)
        support, query = self.transformed(task.support), self.transformed(task.query)
        support, query = (unit(x - x.mean(1, keepdim=True)) for x in (support, query))
        nodes, means = torch.cat([support, query], 1), task.class_means(support)
        for _ in range(int(self.options["steps"])):
            belief = torch.cat([task.onehot, self.allocation(query, means)], 1)
            estimate = (belief / belief.sum(1, keepdim=True)).mT @ nodes
            means = means.lerp(estimate, self.options["step_size"])
        return self.allocation(query, means).clamp(min=1e-30).log()

    def forward_inductive(self, task: Task) -> Tensor:
        """One query can't be shared out, so it goes to the nearest mean."""
        means = task.class_means(self.transformed(task.support))
        return 2 * self.options["sharpness"] * negative_squared_distance(self.transformed(task.query), means)
