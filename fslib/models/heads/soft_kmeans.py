import torch.nn.functional as F
from torch import Tensor

from fslib.models.head import Head, Task
from fslib.models.layers import unit


class SoftKMeans(Head):
    """Ren et al. (2018): each class mean moves towards the unlabelled images that it draws.

    `distractor` is the cosine that a further cluster has to every image. It takes those that are near no class.
    """

    TITLE = "Soft k-means"
    GRID = {"scale": [5, 10, 20, 40, 80], "distractor": [0, 0.2, 0.3, 0.4, 0.5, 0.6]}
    OPTIONS = {"scale": 20.0, "distractor": 0.2, "rounds": 1.0}
    UNLABELLED = True

    def forward(self, task: Task) -> Tensor:
        sums = task.onehot.mT @ task.support
        means, scale = unit(sums), self.options["scale"]
        if task.unlabelled is not None:
            for _ in range(int(self.options["rounds"])):
                cosines = F.pad(task.unlabelled @ means.mT, (0, 1), value=self.options["distractor"])  # (B, U, n + 1)
                means = unit(sums + (scale * cosines).softmax(-1)[..., :-1].mT @ task.unlabelled)
        return scale * task.query @ means.mT
