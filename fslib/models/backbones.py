"""Backbones F: from images to feature maps."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.models.convolution import Convolution, convolve, patches


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    if stride == 1:
        return Convolution(inputs, outputs)
    return nn.Conv2d(inputs, outputs, 2 * stride + 1, stride, padding=stride, bias=False)


class FoldedStart(nn.Sequential):
    """Layers that start with a 3x3 convolution, batch norm and pooling, computed faster on a CPU.

    The first feature map is too large for the cache, and most time goes into moving it. Its batch
    statistics follow from those of the image patches, so the norm can be folded into the filters,
    and a few images at a time can pass through the convolution and the pooling.
    """

    PIXELS_A_CHUNK = 60_000

    def forward(self, input: Tensor) -> Tensor:
        convolution, norm, pool, *rest = self
        if not input.is_cpu or type(norm) is not nn.BatchNorm2d or convolution.stride != (1, 1):
            return super().forward(input)
        chunks = input.split(max(1, self.PIXELS_A_CHUNK // input[0, 0].numel()))
        filters: Tensor = convolution.get_parameter("weight")
        with torch.autocast("cpu", enabled=False):
            mean, variance = _statistics(norm, filters, chunks)
        gain = norm.weight * (variance + norm.eps).rsqrt()
        filters, bias = filters * gain[:, None, None, None], norm.bias - mean * gain
        x = torch.cat([pool(convolve(chunk, filters)) for chunk in chunks]).add_(bias[:, None, None])
        for layer in rest:
            x = layer(x)
        return x


def _statistics(norm: nn.BatchNorm2d, filters: Tensor, chunks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The mean and variance that `norm` would use on the filters' output. In training, it records them."""
    running_mean, running_variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
    if not norm.training:
        return running_mean, running_variance
    sums, products, count = torch.zeros(27), torch.zeros(27, 27), 0
    for each in map(patches, chunks):  # (N, 27, H W)
        sums, products = sums + each.sum(2).sum(0), products + (each @ each.mT).sum(0)
        count += each[:, 0].numel()
    flat, centre = filters.flatten(1), sums / count
    mean, variance = flat @ centre, (flat @ (products / count - centre.outer(centre)) * flat).sum(1).clamp(min=0)
    running_mean.lerp_(mean.detach(), 0.1)
    running_variance.lerp_(variance.detach() * count / (count - 1), 0.1)
    norm.get_buffer("num_batches_tracked").add_(1)
    return mean, variance


def conv4(width: int, stride: int) -> nn.Sequential:
    """The paper's Conv4: four conv-BN-ReLU blocks, with 2x2 max-pooling in the first two.

    Pooling comes before the ReLU, which gives the same values for a quarter of the work.
    """
    layers: list[nn.Module] = []
    for block in range(4):
        layers += [_convolution(width, width) if block else _convolution(3, width, stride), nn.BatchNorm2d(width)]
        layers += [nn.MaxPool2d(2)] * (block < 2) + [nn.ReLU(inplace=True)]
    return FoldedStart(*layers)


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
        self.body, self.stride = nn.Sequential(*layers[:-1]), stride
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        # A slice does the striding: oneDNN's strided 1x1 convolution of 3 channels can hang or give wrong gradients.
        beside = self.shortcut(x[:, :, :: self.stride, :: self.stride])
        return F.max_pool2d(self.body(x) + beside, 2, ceil_mode=True).relu()


def resnet12(width: int, stride: int) -> nn.Sequential:
    """Four residual blocks of widths 1, 2, 4 and 8 times `width`."""
    widths = [3, width, 2 * width, 4 * width, 8 * width]
    return nn.Sequential(*(ResidualBlock(widths[i], widths[i + 1], 1 if i else stride) for i in range(4)))


BACKBONES: dict[str, Callable[[int, int], nn.Sequential]] = {"conv4": conv4, "conv4+": conv4_plus, "resnet12": resnet12}
