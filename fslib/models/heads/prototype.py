from torch import Tensor

from fslib.models.head import Head, Task
from fslib.models.layers import negative_squared_distance, unit


class Prototype(Head):
    """ProtoNet: the nearest class mean (Snell et al. 2017), by cosine or by Euclidean distance."""

    TITLE = "ProtoNet"
    GRID = {"cosine": [1, 0]}
    OPTIONS = {"cosine": 1.0}

    def forward(self, task: Task) -> Tensor:
        means = task.class_means(task.support)
        return negative_squared_distance(task.query, unit(means) if self.options["cosine"] else means) * 10
