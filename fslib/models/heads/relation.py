"""RelationNet, on the maps of a frozen backbone."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.devices import layout
from fslib.models.head import Blueprint, Head, Task

FILTERS, HIDDEN = 64, 8


class Relation(Head):
    """Sung et al. (2018): a small CNN scores how well a query's feature maps match those of a class."""

    TITLE = "RelationNet"
    INPUT, MAP_SIZE = "maps", 5
    GRID = {"lr": [1e-3, 3e-3, 1e-2]}

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        assert blueprint.map_shape, "A head on maps needs Blueprint(..., map_shape=encoder.map_shape(size))."
        channels, height, width = blueprint.map_shape
        self.norm = nn.BatchNorm2d(channels)
        # A convolution of two stacked maps is the sum of one of each, so each image is convolved only once.
        self.of_class, self.of_query = (nn.Conv2d(channels, FILTERS, 3, padding=1, bias=False) for _ in range(2))
        self.relate = nn.Sequential(
            nn.BatchNorm2d(FILTERS),
            nn.ReLU(),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.Conv2d(FILTERS, FILTERS, 3, padding=1, bias=False),
            nn.BatchNorm2d(FILTERS),
            nn.ReLU(),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.Flatten(),
            nn.Linear(FILTERS * -(-height // 4) * -(-width // 4), HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, 1),
        )

    def forward(self, task: Task) -> Tensor:
        def each(layer: nn.Module, maps: Tensor) -> Tensor:
            return layer(maps.flatten(0, 1)).unflatten(0, maps.shape[:2])

        maps = each(self.norm, torch.cat([task.support, task.query], 1))
        support, query = maps.split([task.support.shape[1], task.query.shape[1]], 1)
        classes = task.class_means(support)
        pairs = each(self.of_query, query)[:, :, None] + each(self.of_class, classes)[:, None]  # (B, Q, n, C, H, W)
        stacked = pairs.flatten(0, 2).contiguous(memory_format=layout(pairs.device))
        return self.relate(stacked).view(pairs.shape[:3])

    def loss(self, task: Task, query_labels: Tensor) -> Tensor:
        """The squared error of each relation score, from 1 for the true class and from 0 for the others."""
        return F.mse_loss(self(task).sigmoid(), F.one_hot(query_labels, task.names.shape[1]).float())
