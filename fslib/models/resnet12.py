"""The paper's ResNet-12, and ours, which shrinks the image early and is pooled from its last three blocks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.models import encoder
from fslib.models.encoder import Encoder, channel_distances, channel_means, convolution, grid_maxima, sequential


class ResidualBlock(nn.Module):
    """Three convolutions beside a shortcut, then 2x2 max-pooling."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.body = nn.Sequential(
            convolution(inputs, outputs, stride),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            convolution(outputs, outputs),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            convolution(outputs, outputs),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        # A slice does the striding: oneDNN's strided 1x1 convolution of 3 channels can hang or give wrong gradients.
        beside = self.shortcut(x[:, :, :: self.stride, :: self.stride])
        return F.max_pool2d(self.body(x) + beside, 2, ceil_mode=True).relu()


class ResNet12(Encoder):
    """The paper's ResNet-12: four residual blocks of widths 1, 2, 4 and 8 times `width`."""

    TITLE = "ResNet-12"
    cells = 1

    def __init__(self, width: int = 64, stride: int = 1, whitened: bool = False) -> None:
        first = ResidualBlock(3, width, stride)
        others = [ResidualBlock(times * width, 2 * times * width, 1) for times in (1, 2, 4)]
        super().__init__(sequential([first, *others]), whitened)


class FirstBlock(nn.Module):
    """A convolution and 2x2 max-pooling, then two convolutions beside a shortcut."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.start = nn.Sequential(convolution(3, width, stride), nn.MaxPool2d(2), nn.BatchNorm2d(width))
        self.body = nn.Sequential(
            nn.ReLU(),
            convolution(width, width),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            convolution(width, width),
            nn.BatchNorm2d(width),
        )

    def forward(self, images: Tensor) -> Tensor:
        x = self.start(images)
        return torch.relu(self.body(x) + x)


class ResNet12Plus(Encoder):
    """Our ResNet-12: four residual blocks of widths 1, 1, 2 and 3 times `width`."""

    TITLE = "ResNet-12+"
    cells = 1
    # It fits its training classes closely, so what tells those apart says less about new ones.
    whitening = encoder.Whitening(floor=1.0, stress=0.12, first_weights=(0.5, 0.5))

    def __init__(self, width: int = 64, stride: int = 1, whitened: bool = False) -> None:
        first = FirstBlock(width, stride)
        others = [ResidualBlock(before * width, after * width, 1) for before, after in ((1, 1), (1, 2), (2, 3))]
        super().__init__(sequential([first, *others]), whitened)

    def maps_and_pooled(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The last block suits the training classes above all. Earlier ones carry over better to new classes."""
        blocks = list(self.backbone.children())
        second = blocks[1](blocks[0](images))
        third = blocks[2](second)
        last = blocks[3](third)
        earlier = [grid_maxima(third, 3), channel_means(third), grid_maxima(second, 3), channel_distances(second)]
        return last, self.pool(last) + earlier
