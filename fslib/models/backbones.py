"""Backbones F: from images to feature maps."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    kernel = 2 * stride + 1
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=stride, bias=False)


def conv4(width: int, stride: int) -> nn.Sequential:
    """The paper's Conv4: four conv-BN-ReLU blocks, with 2x2 max-pooling in the first two.

    Pooling comes before the ReLU, which gives the same values for a quarter of the work.
    """
    layers: list[nn.Module] = []
    for block in range(4):
        layers += [_convolution(width, width) if block else _convolution(3, width, stride), nn.BatchNorm2d(width)]
        layers += [nn.MaxPool2d(2)] * (block < 2) + [nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def conv4_plus(width: int, stride: int) -> nn.Sequential:
    """Our Conv4: three halvings, each before its batch norm, and no last ReLU. A stride replaces the first pooling."""
    layers: list[nn.Module] = []
    for block in range(4):
        layers += [_convolution(width, width) if block else _convolution(3, width, stride)]
        layers += [nn.MaxPool2d(2)] * (stride - 1 <= block < 3) + [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class ResidualBlock(nn.Module):
    """Three convolutions beside a shortcut, then 2x2 max-pooling."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for convolution in (_convolution(inputs, outputs, stride), *(_convolution(outputs, outputs) for _ in range(2))):
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        self.body = nn.Sequential(*layers[:-1])
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(self.body(x) + self.shortcut(x), 2, ceil_mode=True).relu()


def resnet12(width: int, stride: int) -> nn.Sequential:
    """Four residual blocks of widths 1, 2, 4 and 8 times `width`."""
    widths = [3, width, 2 * width, 4 * width, 8 * width]
    return nn.Sequential(*(ResidualBlock(widths[i], widths[i + 1], 1 if i else stride) for i in range(4)))


BACKBONES: dict[str, Callable[[int, int], nn.Sequential]] = {"conv4": conv4, "conv4+": conv4_plus, "resnet12": resnet12}
