"""DN4. Its paper trains the embedding with it, for which a convolutional adapter stands in."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.models.head import Blueprint, Head, Task


class DN4(Head):
    """Li et al. (2019): each local feature of a query looks for its nearest ones among all of a class's supports."""

    TITLE = "DN4"
    INPUT, MAP_SIZE = "maps", 5
    OPTIONS = {"neighbours": 3.0}
    GRID = {"neighbours": [1, 3, 5]}

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        assert blueprint.map_shape, "A head on maps needs Blueprint(..., map_shape=encoder.map_shape(size))."
        channels = blueprint.map_shape[0]
        self.norm = nn.BatchNorm2d(channels)
        self.adapter = nn.Sequential(
            nn.Conv2d(channels, 2 * channels, 3, padding=1), nn.ReLU(), nn.Conv2d(2 * channels, channels, 1, bias=False)
        )
        self.log_scale = nn.Parameter(torch.tensor(3.0))
        nn.init.zeros_(self.adapter.get_parameter("2.weight"))

    def local_features(self, maps: Tensor) -> Tensor:
        """(B, N, C, H, W) -> (B, N, H W, C) unit vectors."""
        x = self.norm(maps.flatten(0, 1))
        return F.normalize(x + self.adapter(x)).flatten(2).mT.unflatten(0, maps.shape[:2])

    def forward(self, task: Task) -> Tensor:
        features = self.local_features(torch.cat([task.support, task.query], 1))
        support, query = features.split([task.support.shape[1], task.query.shape[1]], 1)
        scores = []
        for members, labels, queries in zip(support, task.labels, query, strict=True):
            pools = [members[labels == label].flatten(0, 1) for label in range(task.names.shape[1])]
            scores.append(torch.stack([self.image_to_class(queries, pool) for pool in pools], 1))
        return self.log_scale.exp() * torch.stack(scores)

    def image_to_class(self, queries: Tensor, pool: Tensor) -> Tensor:
        """(Q, H W, C), (any, C) -> (Q,): the mean cosine between a query's local features and their nearest."""
        count = min(max(1, int(self.options["neighbours"])), len(pool))
        return (queries @ pool.T).topk(count).values.mean((1, 2))
