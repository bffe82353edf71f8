"""The paper's Conv4, and ours."""

from torch import Tensor, nn

from fslib.models.encoder import Encoder, channel_distances, convolution, grid_maxima, sequential


class Conv4(Encoder):
    """The paper's Conv4: four conv-BN-ReLU blocks of `width` filters, with 2x2 max-pooling in the first two.

    `stride`, 1 or 2, is that of the first convolution, here and in the other backbones.
    """

    TITLE = "Conv4"

    def __init__(self, width: int = 64, stride: int = 1, whitened: bool = False) -> None:
        layers: list[nn.Module] = []
        for block in range(4):
            layers.append(convolution(width, width) if block else convolution(3, width, stride))
            layers.append(nn.BatchNorm2d(width))
            if block < 2:  # before the ReLU, which gives the same values for a quarter of the work
                layers.append(nn.MaxPool2d(2))
            layers.append(nn.ReLU(inplace=True))
        super().__init__(sequential(layers), whitened)


class Conv4Plus(Encoder):
    """Our Conv4: three halvings, each before its batch norm, no last ReLU, and pooling of second order."""

    TITLE = "Conv4+"

    def __init__(self, width: int = 64, stride: int = 1, whitened: bool = False) -> None:
        layers: list[nn.Module] = []
        for block in range(4):
            layers.append(convolution(width, width) if block else convolution(3, width, stride))
            if stride - 1 <= block < 3:  # a stride replaces the first pooling
                layers.append(nn.MaxPool2d(2))
            layers += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        super().__init__(sequential(layers[:-1]), whitened)

    def pool(self, maps: Tensor) -> list[Tensor]:
        return [grid_maxima(maps, self.cells), channel_distances(maps)]
