"""CNN classifiers whose hidden layers can be tapped."""

import torch
from torch import Tensor, nn

from fslib.errors import InputError
from fslib.models.kernels import Convolution


def cnn3(width: int, image_size: int, classes: int) -> nn.Sequential:
    """Three blocks of convolution, 2x2 max-pooling, batch norm and ReLU, then a linear layer."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [Convolution(inputs, outputs), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * width * (image_size // 8) ** 2, classes))


class Tapped(nn.Module):
    """Any CNN, with its hidden layers laid open. Layer l is whatever enters the l-th ReLU."""

    def __init__(self, name: str, width: int, image_size: int, classes: int) -> None:
        super().__init__()
        if name == "cnn3":
            self.network: nn.Module = cnn3(width, image_size, classes)
        else:
            import torchvision  # slow to import, and seldom needed

            self.network = torchvision.models.get_model(name, num_classes=classes)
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
