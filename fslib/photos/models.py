"""A model that fslib trained as a model for photos, and the choice between it and one from a hub."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fslib.bench import features, hub, store, weights
from fslib.bench.datasets import words
from fslib.bench.datasets.images import Picture
from fslib.bench.model import SHIPPED, load_model
from fslib.bench.pretrained import Pretrained, sample
from fslib.errors import InputError
from fslib.models.head import Task, infer
from fslib.models.layers import unit
from fslib.photos import graph
from fslib.photos.hub_model import REVISION, HubModel

CLASSIFIER = "fslib-classifier"  # the kind of file that `Classifier.save` writes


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
        self.probe: list[float] = []
        if isinstance(encoder.backbone, Pretrained):  # the names of a hub's weights change with transformers
            self.probe = sample(self.model.embed([np.arange(256, dtype=np.uint8).reshape(16, 16)])[0].cpu())
        sets = ["mini-imagenet"] if self.is_shipped else metadata["learned_from"].get("sets")
        learned = ", ".join(sets or ["a set that its file doesn't name"])
        self.description = f"{name}: {Path(s.method).name} on {Path(s.backbone).name}, trained on {learned}"

    def views(self, picture: Picture) -> np.ndarray:
        return self.model._square(picture)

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
        self._check_words(source)
        table, vectors = words.resolve(classes, source, self.model.metadata.get("mean_pooled_words", False))
        if nameless := words.nameless(table, source):
            vectors[:] = 0  # or the named classes would have an edge over the others
            warnings.warn(f"{nameless} Going by the images alone. {words.ADVICE}.", stacklevel=4)
        return torch.from_numpy(vectors)

    def _check_words(self, file: str) -> None:
        """The head would misread other vectors than those of its training."""
        path, digest = self.model.folder, self.model.metadata["words_digest"]
        if digest and not Path(file).is_file():
            raise InputError(f"{path} was trained with the words in {file}, which is missing.")
        if digest and words.file_digest(file) != digest:
            raise InputError(f"{file} has changed since {path} was trained with it. Restore it, or train again.")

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
    if hub.is_hub_id(name) and not is_mistyped_run:
        return HubModel(name, device, two_views)
    return TrainedModel(name, device, fit)
