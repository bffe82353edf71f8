"""The two kinds of model for photos: one from a hub, and one that fslib trained."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fslib import augment
from fslib.bench import features, hardware, hub, hub_files, store, weights
from fslib.bench.datasets import images, words
from fslib.bench.datasets.images import Picture, Reading
from fslib.bench.model import SHIPPED, load_model
from fslib.bench.pretrained import Pretrained, sample
from fslib.devices import autocast, place, send
from fslib.errors import InputError
from fslib.models.head import Task, infer
from fslib.models.layers import unit
from fslib.photos import graph, naming

REVISION = 1  # goes up when a photo's vector changes, so that cached ones are not reused
CLASSIFIER = "fslib-classifier"  # the kind of file that `Classifier.save` writes
OFFLINE = "Its first use needs a network. --model conv4 works offline, but needs examples and is far less accurate."


class HubModel:
    """Someone else's network, with its own processor. Where it has a text side, it reads class names too.

    `dinov2-small` takes two views of each instead, as does any model of a classifier of format 1 (`two_views`).
    """

    WIDEST = 1.6  # beyond this ratio of its sides, a photo's centre is too small a part of it
    ZOOM = 1 / 0.875
    fit = ""  # its processor's
    reading = images.PLAIN

    def __init__(self, name: str, device: torch.device, two_views: bool | None = None) -> None:
        folder = Path(name).expanduser()
        self.source, self.device = str(folder.resolve()) if folder.is_dir() else name, device
        self.loaded = loaded = hub_files.load(self.source)
        if two_views is None:
            two_views = loaded.source == hub.EXTERNAL["dinov2-small"] or loaded.processor is None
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

    def views(self, picture: Picture, reading: Reading) -> np.ndarray:
        """The processor's (1, 3, H, W) values. Or (2, size, size, 3): the photo squeezed, and its mirrored centre."""
        size = self.network.size
        if not self.two_views:
            photo = images.upright(picture, 4 * size, reading)
            return self.loaded.processor(photo, return_tensors="pt")["pixel_values"].numpy()
        photo = images.upright(picture, 2 * size, reading)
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
        scores = graph.logits(examples, labels, photos, transductive)
        ease = (scores.softmax(1).amax(1).mean() - 0.83).clamp(min=0)  # an easy folder is easier than it looks
        return scores * (1 + 6 * ease) if transductive and len(photos) > 1 else scores

    def outlier_score(
        self, examples: Tensor, labels: Tensor, names: Tensor, photos: Tensor, transductive: bool
    ) -> Tensor:
        if not self.reads_names:
            is_dinov2 = self.loaded.source == "facebook/dinov2-small"
            return graph.outlier_score(examples, labels, photos, transductive, is_dinov2)
        rivals = self.name_vectors(pd.DataFrame({"names": naming.RIVALS, "definition": ""}))
        return naming.outlier_score(examples, labels, names, rivals, photos, transductive)


class TrainedModel:
    """An encoder and a head that fslib trained."""

    HEDGE, SCALE = 0.3, 10  # the share and the scale of the nearest prototype, which holds up on unfamiliar images
    PHOTOS_A_CLASS, MOST_PHOTOS = 15, 1000  # in one graph
    reads_names, two_views = False, False  # its head may use names, but no class can do without examples

    def __init__(self, name: str, device: torch.device, fit: str | None = None) -> None:
        self.model, self.device, self.is_shipped = load_model(name, str(device)), device, name in SHIPPED
        self.source = name if self.is_shipped else str(self.model.folder.resolve())
        s, encoder, metadata = self.model.settings, self.model.encoder, self.model.metadata
        self.input_shape = features.input_shape(s, encoder, type(self.model.head))
        key = [REVISION, metadata["source_size"], s.image_size, s.views, weights.digest(encoder.state_dict())]
        self.fit = metadata["fit"] = fit or metadata.get("fit", "crop")
        self.digest = store.digest([*key, *self.input_shape, *([] if self.fit == "squeeze" else [self.fit])])
        self.reading, self.probe = Reading.of(metadata), list[float]()
        if isinstance(encoder.backbone, Pretrained):  # the names of a hub's weights change with transformers
            self.probe = sample(self.model.embed([np.arange(256, dtype=np.uint8).reshape(16, 16)])[0].cpu())
        sets = ["mini-imagenet"] if self.is_shipped else metadata["learned_from"].get("sets")
        learned = ", ".join(sets or ["a set that its file doesn't name"])
        self.description = f"{name}: {Path(s.method).name} on {Path(s.backbone).name}, trained on {learned}"

    def views(self, picture: Picture, reading: Reading) -> np.ndarray:
        return self.model._square(picture, reading)

    def encode(self, views: Sequence[np.ndarray]) -> Tensor:
        """Each photo's unit vector, followed by its maps or pixels where the head reads those."""
        model, rows = self.model, np.arange(len(views))
        found = features.encode(model.settings, model.encoder, type(model.head), np.stack(views), rows, torch.empty(0))
        inputs = [] if found.inputs is None else [found.inputs(rows).flatten(1)]
        return torch.cat([found.vectors, *inputs], 1).cpu()

    def vectors(self, encoded: Tensor) -> Tensor:
        return encoded[..., : self.model.encoder.out_features]

    def name_vectors(self, classes: pd.DataFrame) -> Tensor:
        if not self.model.head.NAMES:
            return torch.zeros(len(classes), self.model.metadata["base_shapes"][0][1])
        source = self.model.settings.words
        if (digest := self.model.metadata["words_digest"]) and words.file_digest(source) != digest:
            change = "has changed" if Path(source).is_file() else "has gone"  # the head would misread other words
            raise InputError(f"{source} {change} since {self.model.folder} was trained with it. Restore it.")
        table, vectors = words.resolve(classes, source, self.model.metadata.get("mean_pooled_words", False))
        if nameless := words.nameless(table, source):
            vectors[:] = 0  # or the named classes would have an edge over the others
            warnings.warn(f"{nameless} Going by the images alone. {words.ADVICE}.", stacklevel=4)
        return torch.from_numpy(vectors)

    def logits(self, examples: Tensor, labels: Tensor, names: Tensor, photos: Tensor, transductive: bool) -> Tensor:
        """The photos come in the order of their digests, so each graph has a random sample of them."""
        head, found, width = self.model.head, [], self.model.encoder.out_features
        size = min(self.MOST_PHOTOS, self.PHOTOS_A_CLASS * len(names))
        for chunk in photos.tensor_split(-(-len(photos) // size)):
            support, support_labels, query, named = (x[None].to(self.device) for x in (examples, labels, chunk, names))
            task = pooled = Task(self.vectors(support), support_labels, self.vectors(query), named)
            if self.input_shape:
                support, query = (x[..., width:].unflatten(2, self.input_shape).contiguous() for x in (support, query))
                task = replace(pooled, support=support, query=query, pooled=pooled)
            scores = infer(head, task, inductive=not transductive) / head.temperature
            cosines = pooled.query @ unit(pooled.class_means(pooled.support)).mT
            found.append(scores.lerp(self.SCALE * cosines, self.HEDGE)[0].cpu())
        shots = len(examples) / len(names)
        return torch.cat(found) * (1.66 - 0.8 / shots if self.is_shipped else 1)  # calibrated on photos

    def outlier_score(self, examples: Tensor, labels: Tensor, _: Tensor, photos: Tensor, transductive: bool) -> Tensor:
        return graph.outlier_score(self.vectors(examples), labels, self.vectors(photos), transductive)


PhotoModel = HubModel | TrainedModel


def load(model: str | Path, device: torch.device, two_views: bool | None = None, fit: str | None = None) -> PhotoModel:
    name = str(model)
    if os.path.isfile(name) and weights.is_of_kind(Path(name), CLASSIFIER):
        raise InputError(f"{name} is a saved classifier, not a model. Give it as --support, or to Classifier.load.")
    is_mistyped_run = Path(name).parent.name and Path(name).parent.is_dir() and not Path(name).exists()
    if not hub.is_hub_id(name) or is_mistyped_run:
        return TrainedModel(name, device, fit)
    try:
        return HubModel(name, device, two_views)
    except InputError as error:
        if name in hub.EXTERNAL and isinstance(error.__cause__, OSError):
            raise InputError(f"The model {name} can't be downloaded from Hugging Face. {OFFLINE}") from error
        raise
