"""A backbone that was trained elsewhere, on other data. It needs the `pretrained` extra."""

import torch
from torch import Tensor, nn

from fslib.errors import InputError

EXTERNAL = {"dinov2-small": "facebook/dinov2-small"}


class Dinov2(nn.Module):
    """DINOv2's class token. The weights come from Hugging Face, and are no part of a saved model."""

    WIDTH = 384
    gain: Tensor
    offset: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            from transformers import AutoModel

            self.network = AutoModel.from_pretrained(EXTERNAL[name])
        except ImportError as error:
            raise InputError(f'{name} needs an extra. In the fslib folder: pip install ".[pretrained]"') from error
        except OSError as error:
            raise InputError(f"Can't get {EXTERNAL[name]} from Hugging Face. Its first use needs a network.") from error
        # From our scale, (pixel - 115) / 64, to the ImageNet statistics that it was trained with.
        mean, deviation = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        self.register_buffer("gain", 64 / deviation)
        self.register_buffer("offset", (115 - mean) / deviation)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(pixel_values=images * self.gain + self.offset).pooler_output.float()
