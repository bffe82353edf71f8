"""The two kinds of model that label photos: one from a hub with our graph, and one that fslib trained."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fslib.core import augment, hardware, store, weights
from fslib.datasets import classes, images, words
from fslib.datasets.images import Picture
from fslib.fewshot import checkpoint, features
from fslib.models import hub
from fslib.models.head import Task, unit
from fslib.models.pretrained import Pretrained
from fslib.predict import graph

REVISION = 1  # goes up when a photo's vector changes, so that cached ones are not reused


def _squeezed(picture: Image.Image, size: int) -> Image.Image:
    return picture.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3)


class HubModel:
    """Someone else's network, at its own size and normalisation."""

    WIDEST = 1.6  # beyond this ratio of its sides, a photo's centre is too small a part of it
    ZOOM = 1 / 0.875

    def __init__(self, name: str, device: torch.device) -> None:
        folder = Path(name).expanduser()
        self.source = str(folder.resolve()) if folder.is_dir() else name
        self.network, self.device = Pretrained(self.source), device
        self.digest = store.digest([REVISION, self.network.size, weights.digest(self.network.state_dict())])
        self.description = f"{name}, which was pretrained elsewhere"
        hardware.place(self.network, device)

    def views(self, picture: Picture) -> np.ndarray:
        """(2, size, size, 3): the whole photo squeezed square, and the mirror image of its centre."""
        size = self.network.size
        photo = images.upright(picture, 2 * size)
        whole = second = _squeezed(photo, size)
        if max(photo.size) <= self.WIDEST * min(photo.size):
            margin = round(size * (self.ZOOM - 1) / 2)
            second = ImageOps.crop(ImageOps.fit(photo, (size + 2 * margin,) * 2, Image.Resampling.BICUBIC), margin)
        return np.stack([np.asarray(whole), np.asarray(ImageOps.mirror(second))])

    @torch.no_grad()
    def encode(self, views: np.ndarray) -> Tensor:
        hardware.keep_pages()
        pixels = hardware.send(views, self.device).flatten(0, 1)
        with hardware.autocast(self.device, "auto"):
            vectors = [self.network(augment.resize(batch, self.network.size)) for batch in pixels.split(16)]
        return unit(unit(torch.cat(vectors)).unflatten(0, views.shape[:2]).sum(1)).cpu()

    def name_vectors(self, labels: Sequence[Any], names: Mapping[str, str]) -> Tensor:
        """Names add nothing to such features, so any will do."""
        return torch.zeros(len(labels), 0)

    def logits(self, examples: Tensor, labels: Tensor, names: Tensor, photos: Tensor, together: bool) -> Tensor:
        return graph.logits(examples, labels, photos, together)


class TrainedModel:
    """An encoder and a head that fslib trained."""

    HEDGE, SCALE = 0.3, 10  # the share and the scale of the nearest prototype, which holds up on unfamiliar images
    PHOTOS_A_CLASS, MOST_PHOTOS = 15, 1000  # in one graph

    def __init__(self, name: str, device: torch.device) -> None:
        self.saved, self.device = checkpoint.load(name), device
        self.is_shipped = name in checkpoint.SHIPPED
        self.source = name if self.is_shipped else str(self.saved.path.resolve())
        s, state = self.saved.settings, weights.digest(self.saved.encoder.state_dict())
        self.digest = store.digest([REVISION, self.saved.source_size, s.image_size, s.views, state])
        sets = "mini-imagenet" if self.is_shipped else self.saved.learned_from or "a set that its file doesn't name"
        self.description = f"{name}: {Path(s.method).name} on {Path(s.backbone).name}, trained on {sets}"
        hardware.place(self.saved.encoder, device)
        self.saved.head.to(device)

    def views(self, picture: Picture) -> np.ndarray:
        """(size, size, 3): the whole photo squeezed square."""
        size = self.saved.source_size
        return np.asarray(_squeezed(images.upright(picture, 2 * size), size))

    def encode(self, views: np.ndarray) -> Tensor:
        return features.extract(self.saved.settings, self.saved.encoder, views).cpu()

    def name_vectors(self, labels: Sequence[Any], names: Mapping[str, str]) -> Tensor:
        if not self.saved.head.NAMES:
            return torch.zeros(len(labels), self.saved.word_width)
        self.saved.check_words()
        described = classes.describe([str(label) for label in labels], names)
        table, vectors = words.resolve(described, self.saved.settings.words)
        if nameless := words.nameless(table, self.saved.settings.words):
            vectors[:] = 0  # or the named classes would have an edge over the others
            warnings.warn(f"{nameless} Going by the images alone. {words.ADVICE}.", stacklevel=4)
        return torch.from_numpy(vectors)

    @torch.no_grad()
    def logits(self, examples: Tensor, labels: Tensor, names: Tensor, photos: Tensor, together: bool) -> Tensor:
        """The photos come in the order of their digests, so each graph has a random sample of them."""
        head, found = self.saved.head, []
        size = min(self.MOST_PHOTOS, self.PHOTOS_A_CLASS * len(names))
        for chunk in photos.tensor_split(-(-len(photos) // size)):
            task = Task(*(x[None].to(self.device) for x in (examples, labels, chunk, names)))
            scores = (head(task) if together else head.alone(task)) / head.temperature
            cosines = task.query @ unit(task.class_means(task.support)).mT
            found.append(scores.lerp(self.SCALE * cosines, self.HEDGE)[0].cpu())
        shots = len(examples) / len(names)
        return torch.cat(found) * (1.66 - 0.8 / shots if self.is_shipped else 1)  # calibrated on photos


PhotoModel = HubModel | TrainedModel


def load(model: str | Path, device: torch.device) -> PhotoModel:
    name = str(model)
    is_mistyped_run = Path(name).parent.name and Path(name).parent.is_dir() and not Path(name).exists()
    return HubModel(name, device) if hub.is_hub_id(name) and not is_mistyped_run else TrainedModel(name, device)
