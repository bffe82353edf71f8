"""Our ResNet-12, which shrinks the image early and is pooled from its last three blocks."""

import torch
from torch import Tensor, nn

from fslib.models.backbones import BACKBONES
from fslib.models.backbones.resnet12 import ResidualBlock
from fslib.models.encoder import BuiltIn, Whitening, channel_distances, channel_means, convolution, grid_maxima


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


@BACKBONES.register("resnet12+")
class ResNet12Plus(BuiltIn):
    """Our ResNet-12: four residual blocks of widths 1, 1, 2 and 3 times `width`."""

    TITLE = "ResNet-12+"
    DEFAULTS = {
        "laptop": {"stride": 2, "image_size": 64, "crop_size": 56, "views": 4, "epochs": 48, "rotations": True},
        "paper": {"views": 4, "rotations": True},
    }
    cells = 1
    # It fits its training classes closely, so what tells those apart says less about new ones.
    _whitening = Whitening(floor=1.0, stress=0.12, first_weights=(0.5, 0.5))

    @staticmethod
    def network(width: int, stride: int) -> nn.Module:
        return nn.Sequential(
            FirstBlock(width, stride),
            ResidualBlock(width, width, 1),
            ResidualBlock(width, 2 * width, 1),
            ResidualBlock(2 * width, 3 * width, 1),
        )

    def maps_and_pooled(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The last block suits the training classes above all. Earlier ones carry over better to new classes."""
        blocks = list(self.backbone.children())
        second = blocks[1](blocks[0](images))
        third = blocks[2](second)
        last = blocks[3](third)
        earlier = [grid_maxima(third, 3), channel_means(third), grid_maxima(second, 3), channel_distances(second)]
        return last, self.pool(last) + earlier
