"""Someone else's network as a model for photos. Where it has a text side, it reads class names too."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fslib import augment
from fslib.bench import hardware, hub_files, store, weights
from fslib.bench.datasets import images
from fslib.bench.datasets.images import Picture
from fslib.bench.hub import EXTERNAL
from fslib.bench.pretrained import Pretrained
from fslib.devices import autocast, place, send
from fslib.models.layers import unit
from fslib.photos import graph, naming

REVISION = 1  # goes up when a photo's vector changes, so that cached ones are not reused


class HubModel:
    """Photos go through the model's own processor.

    `dinov2-small` takes two views of each instead, as does any model of a classifier of format 1 (`two_views`).
    """

    WIDEST = 1.6  # beyond this ratio of its sides, a photo's centre is too small a part of it
    ZOOM = 1 / 0.875
    fit = ""  # its processor's

    def __init__(self, name: str, device: torch.device, two_views: bool | None = None) -> None:
        folder = Path(name).expanduser()
        self.source, self.device = str(folder.resolve()) if folder.is_dir() else name, device
        self.loaded = loaded = hub_files.load(self.source)
        if two_views is None:
            two_views = loaded.source == EXTERNAL["dinov2-small"] or loaded.processor is None
        self.two_views, self.network = two_views, Pretrained(loaded, legacy=two_views)
        has_tokenizer = not folder.is_dir() or (folder / "tokenizer_config.json").is_file()
        self.reads_names = hasattr(loaded.network, "logit_scale") and has_tokenizer and not two_views
        self.probe, self.description = self.network.probe, f"{name}, which was pretrained elsewhere"
        key = [REVISION, self.network.size, self.network.digest()]
        if not two_views:
            key += [loaded.processor.to_json_string(), weights.digest(self._projection.state_dict())]
        self.digest = store.digest(key)
        self._texts: dict[str, Tensor] = {}
        place(self.network, device)

    @cached_property
    def _projection(self) -> torch.nn.Module:
        """From the image tower into the space that it shares with texts. SigLIP's tower ends there already."""
        projection = getattr(self.loaded.network, "visual_projection", None) if self.reads_names else None
        return projection or torch.nn.Identity()

    def views(self, picture: Picture) -> np.ndarray:
        """The processor's (1, 3, H, W) values. Or (2, size, size, 3): the photo squeezed, and its mirrored centre."""
        size = self.network.size
        if not self.two_views:
            return self.loaded.processor(images.upright(picture, 4 * size), return_tensors="pt")["pixel_values"].numpy()
        photo = images.upright(picture, 2 * size)
        whole = second = images.squeezed(photo, size)
        if max(photo.size) <= self.WIDEST * min(photo.size):
            margin = round(size * (self.ZOOM - 1) / 2)
            second = ImageOps.crop(ImageOps.fit(photo, (size + 2 * margin,) * 2, Image.Resampling.BICUBIC), margin)
        return np.stack([np.asarray(whole), np.asarray(ImageOps.mirror(second))])

    @torch.no_grad()
    def encode(self, views: Sequence[np.ndarray]) -> Tensor:
        """Each photo's unit vector: the mean over its views."""
        if len({each.shape for each in views}) > 1:  # the processor keeps each photo's proportions
            return torch.cat([self.encode([each]) for each in views])
        pixels = send(np.concatenate(views), self.device)
        with hardware.fast("auto"), autocast(self.device, "auto"):
            vectors = torch.cat([self._pooled(batch) for batch in pixels.split(16)])
        return unit(unit(self._projection(vectors.cpu())).unflatten(0, (len(views), -1)).sum(1))

    def _pooled(self, pixels: Tensor) -> Tensor:
        if self.two_views:
            return self.network(augment.resize(pixels, self.network.size))
        return self.network.pool(self.network.of_processed(pixels))

    def vectors(self, encoded: Tensor) -> Tensor:
        return encoded

    def name_vectors(self, classes: pd.DataFrame) -> Tensor:
        """(n, D), as long as the model's logit scale: times a photo's vector, they give its zero-shot logits."""
        if not self.reads_names:
            return torch.zeros(len(classes), 0)
        found = []
        for name, description in zip(classes["names"], classes["definition"], strict=True):
            plain = re.sub(r"^\d+[._](?=\D)", "", name).replace("_", " ")
            texts = [f"a photo of {plain}.", plain, *[description] * (2 if description else 0)]
            found.append(unit(sum(map(self._text_vector, texts), torch.tensor(0.0))))
        return self.loaded.network.logit_scale.detach().exp() * torch.stack(found)

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        with hub_files.loading(self.loaded.source):
            return AutoTokenizer.from_pretrained(self.loaded.source, trust_remote_code=False)

    @torch.no_grad()
    def _text_vector(self, text: str) -> Tensor:
        if text not in self._texts:  # SigLIP was trained on lower case, padded to its full length
            network = self.loaded.network
            length = network.config.text_config.max_position_embeddings
            tokens = self._tokenizer(
                [text.lower()], padding="max_length", truncation=True, max_length=length, return_tensors="pt"
            )
            output = network.get_text_features(**tokens)
            self._texts[text] = unit(getattr(output, "pooler_output", output)[0])  # a tensor before transformers 5
        return self._texts[text]

    def logits(self, examples: Tensor, labels: Tensor, names: Tensor, photos: Tensor, transductive: bool) -> Tensor:
        if self.reads_names:
            return naming.logits(examples, labels, names, photos, transductive)
        return graph.logits(examples, labels, photos, transductive)

    def outlier_score(
        self, examples: Tensor, labels: Tensor, names: Tensor, photos: Tensor, transductive: bool
    ) -> Tensor:
        if len(labels.unique()) == len(names):
            return graph.outlier_score(examples, labels, photos, transductive)
        rivals = self.name_vectors(pd.DataFrame({"names": naming.RIVALS, "definition": ""}))
        return naming.outlier_score(examples, labels, names, rivals, photos, transductive)
