"""AM3. Its paper trains the embedding with it, for which an adapter stands in."""

from torch import Tensor

from fslib.models.head import AdaptedHead, Blueprint, Task
from fslib.models.layers import LOG_SCALE, mlp, scalar, unit


class AM3(AdaptedHead):
    """Xing et al. (2019): each prototype is a learned mix of the class mean and its mapped name."""

    TITLE = "AM3"
    GRID = {"noise": [0, 0.4, 0.7, 1.1, 1.6, 2.2, 3.2, 4.5]}
    NAMES = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        width = self.width
        self.mapping, self.mixing = mlp(blueprint.words.shape[1], 300, width, zero_init=True), mlp(width, 64, 1)
        self.log_scale = scalar(LOG_SCALE)

    def classify(self, task: Task) -> Tensor:
        named = self.mapping(task.names if task.noise is None else task.names + task.noise)
        share = self.mixing(named).sigmoid()
        prototypes = share * task.class_means(task.support) + (1 - share) * named
        return self.log_scale.exp() * task.query @ unit(prototypes).mT
