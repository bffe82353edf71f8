"""The deeper CNNs under SCUTTLE: three that their papers made for 32-pixel images, and torchvision's."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.bench.kernels import Convolution
from fslib.bench.semi.config import Settings
from fslib.errors import InputError


def _convolution(inputs: int, outputs: int, stride: int) -> nn.Conv2d:
    return Convolution(inputs, outputs) if stride == 1 else nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)


def _activation(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU())


def _classifier(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


class BasicBlock(nn.Module):
    """He et al. (2016): two convolutions, beside a shortcut that fills new channels with zeros."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride, self.added = stride, outputs - inputs
        self.body = nn.Sequential(
            _convolution(inputs, outputs, stride),
            _activation(outputs),
            Convolution(outputs, outputs),
            nn.BatchNorm2d(outputs),
        )
        self.relu = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        shortcut = F.pad(x[..., :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.added)) if self.added else x
        return self.relu(self.body(x) + shortcut)


class WideBlock(nn.Module):
    """Zagoruyko and Komodakis (2016): each activation comes before its convolution."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride, self.activation = stride, _activation(inputs)
        self.body = nn.Sequential(
            _convolution(inputs, outputs, stride), _activation(outputs), Convolution(outputs, outputs)
        )
        self.projection = nn.Conv2d(inputs, outputs, 1, bias=False) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.activation(x)
        shortcut = x if self.projection is None else self.projection(active[..., :: self.stride, :: self.stride])
        return self.body(active) + shortcut


class DenseLayer(nn.Module):
    """Huang et al. (2017): a bottleneck and a convolution add `growth` channels to all the earlier ones."""

    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _activation(inputs),
            nn.Conv2d(inputs, 4 * growth, 1, bias=False),
            _activation(4 * growth),
            Convolution(4 * growth, growth),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.body(x)], 1)


def _stages(block: Callable[[int, int, int], nn.Module], widths: tuple[int, ...], depth: int) -> list[nn.Module]:
    """`depth` blocks of each width, on 16 channels. Each stage after the first halves the map."""
    blocks, inputs = [], 16
    for stage, width in enumerate(widths):
        blocks.append(block(inputs, width, 2 if stage else 1))
        blocks += [block(width, width, 1) for _ in range(depth - 1)]
        inputs = width
    return blocks


def resnet20(classes: int) -> nn.Module:
    blocks = _stages(BasicBlock, (16, 32, 64), depth=3)
    return nn.Sequential(Convolution(3, 16), _activation(16), *blocks, *_classifier(64, classes))


def wide_resnet16_2(classes: int) -> nn.Module:
    blocks = _stages(WideBlock, (32, 64, 128), depth=2)
    return nn.Sequential(Convolution(3, 16), *blocks, _activation(128), *_classifier(128, classes))


def densenet40(classes: int) -> nn.Module:
    """DenseNet-BC: three blocks of six layers. Between two blocks, the channels and the map are halved."""
    growth, channels = 12, 24
    layers: list[nn.Module] = [Convolution(3, channels)]
    for block in range(3):
        if block:  # pooling before the 1x1 convolution gives the same as after it, with a quarter of the work
            layers += [_activation(channels), nn.AvgPool2d(2), nn.Conv2d(channels, channels // 2, 1, bias=False)]
            channels //= 2
        for _ in range(6):
            layers.append(DenseLayer(channels, growth))
            channels += growth
    return nn.Sequential(*layers, _activation(channels), *_classifier(channels, classes))


def deep_cnn(s: Settings, classes: int) -> nn.Module:
    """torchvision's own stem quarters an image's side. The small stem keeps it."""
    for_cifar = {"resnet20": resnet20, "densenet40": densenet40, "wide_resnet16_2": wide_resnet16_2}
    if s.cnn in for_cifar:
        return for_cifar[s.cnn](classes)
    if (s.cnn, s.stem) == ("densenet121", "imagenet") and s.image_size < 29:
        raise InputError(f"With stem=imagenet, densenet121 needs image_size=29 or more, not {s.image_size}.")
    import torchvision  # slow to import, and seldom needed

    network = torchvision.models.get_model(s.cnn, num_classes=classes)
    if s.stem != "small":
        return network
    for place, layer in list(network.named_modules()):  # the maps are larger now, so our kernels pay
        if isinstance(layer, nn.Conv2d) and (layer.kernel_size, layer.stride) == ((3, 3), (1, 1)):
            own = Convolution(layer.in_channels, layer.out_channels)
            own.load_state_dict(layer.state_dict())
            network.set_submodule(place, own)
    if s.cnn.startswith("densenet"):
        network.features.conv0, network.features.pool0 = Convolution(3, 64), nn.Identity()
    else:
        network.conv1, network.maxpool = Convolution(3, 64), nn.Identity()
    return network
