"""A backbone that was trained elsewhere, on other data."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from fslib.bench import hub_files, store, weights
from fslib.bench.hub_files import Loaded
from fslib.devices import off_mps
from fslib.models.encoder import Encoder

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Pretrained(nn.Module):
    """An image model from Hugging Face.

    `size` is the side, in pixels, of the images that it expects, and `width` the length of its vectors.
    `probe` is what it computes of a fixed pattern, by which a saved model knows it again.
    With `legacy`, it computes as for the models of format 1: always in RGB, and never by a mean of tokens.
    """

    gain: Tensor
    offset: Tensor

    def __init__(self, name: str | Path | Loaded, legacy: bool = False) -> None:
        super().__init__()
        loaded = name if isinstance(name, Loaded) else hub_files.load(name)
        self.network, self._has_pooler, self.legacy = loaded.tower, loaded.has_pooler, legacy
        self.size, mean, deviation = _stated_preprocessing(loaded)
        # From our scale, (pixel - 115) / 64, to the statistics that it was trained with.
        means, deviations = 255 * torch.tensor([mean, deviation], dtype=torch.float32)[..., None, None]
        gain, offset, self._is_bgr = 64 / deviations, (115 - means) / deviations, False
        if loaded.processor is not None and not legacy:
            *measured, self._is_bgr = _measured_colours(loaded.processor, self.size)
            if not torch.allclose(torch.stack(measured), torch.stack([gain, offset]), atol=1e-3):
                gain, offset = measured
        self.register_buffer("gain", gain)
        self.register_buffer("offset", offset)

        config, parameters = self.network.config, dict(self.network.named_parameters())
        self._takes = set(inspect.signature(self.network.forward).parameters)
        self._one_size_only = getattr(config, "pretrained_cfg", {}).get("fixed_input_size", False)
        self._has_class_token = legacy or any(name.endswith(("cls_token", "class_embedding")) for name in parameters)
        self.requires_grad_(False).eval()

        pattern = (torch.arange(3 * self.size**2) * 7919 % 251 - 115) / 64
        outputs = self.outputs(pattern.view(1, 3, self.size, self.size))
        vector = self.pool(outputs)[0]
        self._averages_tokens = self._lacks_pooler(outputs) and outputs.last_hidden_state.ndim == 3
        self._averages_tokens &= not self._has_class_token
        self.width, self.probe = len(vector), sample(vector)

    def digest(self) -> str:
        """Of its weights, and of the steps that they don't show."""
        steps = {"bgr": self._is_bgr, "mean of tokens": self._averages_tokens, "no mask": "noise" in self._takes}
        found = weights.digest(self.state_dict())
        return store.digest([found, steps]) if any(steps.values()) else found

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, so that batch norm keeps its statistics."""
        return super().train(False)

    def outputs(self, images: Tensor) -> Any:
        """All that the network says of (N, 3, H, W) images on our scale."""
        is_too_small = hasattr(self.network.config, "window_size") and min(images.shape[2:]) < self.size  # for Swin
        if self._one_size_only or is_too_small:
            images = off_mps(lambda x: F.interpolate(x, self.size, mode="bilinear", antialias=True), images)
        return self.of_processed((images.flip(1) if self._is_bgr else images) * self.gain + self.offset)

    def of_processed(self, pixels: Tensor) -> Any:
        """All that the network says of the `pixel_values` that its processor gives."""
        arguments: dict[str, Any] = {}
        if "interpolate_pos_encoding" in self._takes:
            arguments["interpolate_pos_encoding"] = True
        if "noise" in self._takes:  # a masked autoencoder sorts its patches by it
            side = self.network.config.patch_size
            patches = (pixels.shape[2] // side) * (pixels.shape[3] // side)
            arguments["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        return self.network(pixel_values=pixels, **arguments)

    def _lacks_pooler(self, outputs: Any) -> bool:
        return outputs.get("pooler_output") is None or not self._has_pooler

    def pool(self, outputs: Any) -> Tensor:
        """The network's own summary of each image, or else its class token, or else the mean over the image."""
        if not self._lacks_pooler(outputs):
            return outputs.pooler_output.flatten(1).float()
        last = outputs.last_hidden_state.float()
        if last.ndim == 4:
            return last.mean((2, 3))
        return last[:, 0] if self._has_class_token else last.mean(1)

    def forward(self, images: Tensor) -> Tensor:
        """(N, 3, H, W) images on our scale -> (N, width)"""
        return self.pool(self.outputs(images))


class HubEncoder(Encoder):
    """While its network is frozen, the weights that the hub has are no part of a saved model."""

    backbone: Pretrained
    PREFIX = "backbone.network."

    def __init__(self, network: Pretrained, whitened: bool, image_size: int, frozen: bool) -> None:
        super().__init__(network.requires_grad_(not frozen), whitened, image_size, pooling="mean")
        self.frozen = frozen

    def stored_state(self) -> dict[str, Tensor]:
        return {name: x for name, x in self.state_dict().items() if not (self.frozen and name.startswith(self.PREFIX))}

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        tuned = hub_files.as_installed(self.backbone.network, weights.under(self.PREFIX, tensors))
        others = {name: x for name, x in tensors.items() if not name.startswith(self.PREFIX)}
        super().load(others | {self.PREFIX + name: x for name, x in tuned.items()})


def sample(vector: Tensor) -> list[float]:
    """A few sums over a vector, which tell one network's from another's."""
    return [round(float(part.sum()), 5) for part in F.normalize(vector, dim=0).tensor_split(16)]


def is_same(probe: Sequence[float], other: Sequence[float]) -> bool:
    """Whether two probes differ by no more than processors and versions of a library do."""
    return len(probe) == len(other) and np.allclose(probe, other, atol=1e-3)


def _stated_preprocessing(loaded: Loaded) -> tuple[int, Sequence[float], Sequence[float]]:
    """The size of the model's images, and the mean and deviation of their channels on a scale of 0 to 1."""
    config, processor = loaded.tower.config, loaded.processor
    if config.model_type == "timm_wrapper":
        stated = config.pretrained_cfg
        return stated["input_size"][-1], stated["mean"], stated["std"]
    if processor is None:
        return getattr(config, "image_size", 224), IMAGENET_MEAN, IMAGENET_DEVIATION
    sides = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    size = sides.get("height") or sides.get("shortest_edge")
    if not getattr(processor, "do_normalize", False):
        return size, (0, 0, 0), (1, 1, 1)
    return size, processor.image_mean, processor.image_std


def _measured_colours(processor: Any, size: int) -> tuple[Tensor, Tensor, bool]:
    """The gain and offset that a processor applies, as plain pictures show them, and whether it swaps red and blue."""
    pictures = [Image.new("RGB", (size, size), colour) for colour in ("black", "white", "red")]
    black, white, red = processor(pictures, return_tensors="pt")["pixel_values"][..., size // 2, size // 2].float()
    step = (white - black)[:, None, None] / 255
    return 64 * step, black[:, None, None] + 115 * step, int((red - black).abs().argmax()) == 2
