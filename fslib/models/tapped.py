"""CNN classifiers whose hidden layers can be tapped."""

import torch
from torch import Tensor, nn

from fslib.bench.kernels import Convolution
from fslib.errors import InputError
from fslib.models import cifar_networks


def cnn3(width: int, image_size: int, classes: int) -> nn.Sequential:
    """Three blocks of convolution, 2x2 max-pooling, batch norm and ReLU, then a linear layer."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [Convolution(inputs, outputs), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * width * (image_size // 8) ** 2, classes))


def deep_cnn(name: str, classes: int, stem: str) -> nn.Module:
    """One for 32 pixels, or one of torchvision's, whose own stem quarters an image's side. The small stem keeps it."""
    if name in cifar_networks.NETWORKS:
        return cifar_networks.NETWORKS[name](classes)
    import torchvision  # slow to import, and seldom needed

    network = torchvision.models.get_model(name, num_classes=classes)
    if stem != "small":
        return network
    _use_own_convolutions(network)  # the maps are larger now, and most of a step goes into their convolutions
    if name.startswith("densenet"):
        network.features.conv0, network.features.pool0 = Convolution(3, 64), nn.Identity()
    else:
        network.conv1, network.maxpool = Convolution(3, 64), nn.Identity()
    return network


def _use_own_convolutions(network: nn.Module) -> None:
    """Swap each 3x3 convolution without a stride for ours, with the same weights."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Conv2d) and (layer.kernel_size, layer.stride) == ((3, 3), (1, 1)):
            own = Convolution(layer.in_channels, layer.out_channels)
            own.load_state_dict(layer.state_dict())
            network.set_submodule(name, own)


class Tapped(nn.Module):
    """Any CNN, with its hidden layers laid open. Layer l is whatever enters the l-th ReLU."""

    def __init__(self, name: str, width: int, image_size: int, classes: int, stem: str = "imagenet") -> None:
        super().__init__()
        if (name, stem) == ("densenet121", "imagenet") and image_size < 29:
            raise InputError(f"With stem=imagenet, densenet121 needs image_size=29 or more, not {image_size}.")
        self.network = cnn3(width, image_size, classes) if name == "cnn3" else deep_cnn(name, classes, stem)
        self.name, self._hidden = name, list[Tensor]()
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        for module in self.network.modules():
            if isinstance(module, nn.ReLU):
                module.inplace = False
                module.register_forward_pre_hook(lambda _, inputs: self._hidden.append(inputs[0]))

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The class scores H, and every hidden layer's feature maps z (eq. 5, 6)."""
        self._hidden = []
        return self.network(images).float(), self._hidden

    @torch.no_grad()
    def width_at(self, tap: int, image_size: int) -> int:
        """The length of a layer's flattened feature maps."""
        _, hidden = self.eval()(torch.zeros(1, 3, image_size, image_size))
        if tap > len(hidden):
            raise InputError(f"tap={tap}, but {self.name} has {len(hidden)} hidden layers.")
        return hidden[tap - 1].numel()
