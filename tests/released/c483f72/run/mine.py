import torch
from torch import nn

import fslib


def build():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())


class Mine(fslib.Head):
    OPTIONS = {"scale": 10.0}

    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.weights = nn.Parameter(torch.ones(blueprint.centres.shape[1]))

    def forward(self, task):
        return self.options["scale"] * (task.query * self.weights) @ task.class_means(task.support).mT
