from torch import Tensor

from fslib.models.head import Head, Task


class Matching(Head):
    """Matching networks: attention over the supports (Vinyals et al. 2016), without full context embeddings."""

    TITLE = "MatchingNet"
    GRID = {"scale": [1.5, 3, 6, 12, 24]}
    OPTIONS = {"scale": 10.0}

    def forward(self, task: Task) -> Tensor:
        attention = (self.options["scale"] * task.query @ task.support.mT).softmax(-1)
        return (attention @ task.onehot).clamp(min=1e-30).log()
