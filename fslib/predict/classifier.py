"""Classify your own images from a few labelled examples."""

import hashlib
import warnings
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image
from torch import Tensor

from fslib.core import hardware, store
from fslib.core.progress import progress
from fslib.datasets import classes, images, readers, words
from fslib.errors import InputError, listed
from fslib.fewshot import checkpoint, features
from fslib.models.head import Blueprint, Head, Task, unit
from fslib.results import as_cell

MAX_EXAMPLES = 3000
QUERIES_A_CLASS = 15  # in one graph, as in training
MAX_QUERIES = 1000  # in one graph

Images = Sequence[str | Path | bytes | np.ndarray | Image] | np.ndarray


class Hedged(Head):
    """A head's logits, mixed with the nearest prototype's. Those hold up better on images unlike the training set."""

    SHARE, SCALE = 0.3, 10  # chosen on the validation classes of CIFAR-FS

    def __init__(self, head: Head) -> None:
        super().__init__(Blueprint(torch.empty(0), torch.empty(0)))
        self.head = head

    def _mixed(self, task: Task, scores: Tensor) -> Tensor:
        cosines = task.query @ unit(task.class_means(task.support)).mT
        return (scores / self.head.temperature).lerp(self.SCALE * cosines, self.SHARE)

    def forward(self, task: Task) -> Tensor:
        return self._mixed(task, self.head(task))

    def alone(self, task: Task) -> Tensor:
        return self._mixed(task, self.head.alone(task))


class Classifier:
    """A few-shot classifier. `fit` trains nothing: it remembers the examples.

    A prediction depends on the other images of the same call, unless `inductive` is set. It never
    depends on their order or their file names.
    """

    def __init__(self, model: str | Path = "conv4", inductive: bool = False, device: str = "auto") -> None:
        self.inductive, self._device = inductive, hardware.choose(device)
        self._model = checkpoint.load(model)
        self._model.encoder.to(self._device)
        self._model.head.to(self._device)
        self.classes_: list[Any] = []

    def fit(self, images: Images, labels: Sequence[Hashable], names: Mapping[Any, str] | None = None) -> "Classifier":
        """Take one label for each image. Labels serve as class names, unless `names` gives others."""
        if len(images) != len(labels):
            raise InputError(f"There are {len(images)} images but {len(labels)} labels.")
        if len(images) > MAX_EXAMPLES:
            raise InputError(f"There are {len(images)} examples, and the limit is {MAX_EXAMPLES}. Use fewer a class.")
        numbers, found = pd.factorize(pd.Series(list(labels)), sort=True)
        if len(found) < 2 or (numbers < 0).any():
            raise InputError(f"Every example needs a label, from at least 2 classes. Found: {listed(found) or 'none'}.")
        vectors, rows = self._encode(images)
        order = np.lexsort((rows, numbers))
        self._names = self._name_vectors(found, names or {})
        self._support, self._labels = vectors[rows[order]], torch.tensor(numbers[order], device=self._device)
        self.classes_ = found.tolist()
        return self

    @torch.no_grad()
    def predict_proba(self, images: Images) -> np.ndarray:
        """(images, classes) probabilities, in the order of `classes_`."""
        if not self.classes_:
            raise InputError("Call fit with some labelled examples first.")
        if not len(images):
            return np.zeros((0, len(self.classes_)), np.float32)
        vectors, rows = self._encode(images)
        head, size = Hedged(self._model.head), min(MAX_QUERIES, QUERIES_A_CLASS * len(self.classes_))
        answer = head.alone if self.inductive else head
        # In order of their digests, the images of each graph are a random sample of them all.
        scores = [
            answer(Task(self._support[None], self._labels[None], chunk[None], self._names[None]))[0]
            for chunk in progress(vectors.tensor_split(-(-len(vectors) // size)), "classifying")
        ]
        return torch.cat(scores).softmax(-1).cpu().numpy()[rows]

    def predict(self, images: Images) -> list[Any]:
        return [self.classes_[best] for best in self.predict_proba(images).argmax(1)]

    def _encode(self, given: Images) -> tuple[Tensor, np.ndarray]:
        """Features of the distinct pictures in order of their digests, and the row of each given image."""
        if isinstance(given, str | Path):
            raise InputError(f"Give a list of images, not the one path {given}.")
        size = self._model.source_size
        pixels, digests = np.empty((len(given), size, size, 3), np.uint8), []
        decoded = images.decode_all((Path(item) if isinstance(item, str) else item for item in given), size)
        for row, picture in enumerate(progress(decoded, "reading", len(given))):
            pixels[row] = picture
            digests.append(hashlib.sha256(picture.data).hexdigest())
        _, distinct, rows = np.unique(digests, return_index=True, return_inverse=True)
        return features.extract(self._model.settings, self._model.encoder, pixels, distinct)[distinct], rows

    def _name_vectors(self, labels: Sequence[Hashable], names: Mapping[Any, str]) -> Tensor:
        self._model.check_words()
        described = classes.describe([str(label) for label in labels], {str(key): names[key] for key in names})
        table, vectors = words.resolve(described, self._model.settings.words)
        if nameless := words.nameless(table):
            vectors[:] = 0  # or the named classes would have an edge over the others
            if self._model.head.NAMES:
                warnings.warn(f"{nameless} Going by the images alone. {words.ADVICE}.", stacklevel=3)
        return torch.from_numpy(vectors).to(self._device)


def classify_folder(classifier: Classifier, support: str | Path, query: str | Path) -> pd.DataFrame:
    """Label the images in and below `query` from the class folders of `support`: path, label, probability."""
    support, query = Path(support).expanduser(), Path(query).expanduser()
    examples, paths = readers.class_files(support), images.image_files(query)
    if not paths:
        raise InputError(f"{query} holds no images. At least 1 is needed.")
    labels = [label for label, files in examples.items() for _ in files]
    classifier.fit([file for files in examples.values() for file in files], labels, readers.given_names(support))
    probabilities = classifier.predict_proba(paths)
    best = [classifier.classes_[number] for number in probabilities.argmax(1)]
    return pd.DataFrame({"path": paths, "label": best, "probability": probabilities.max(1).astype(float).round(4)})


def write_predictions(table: pd.DataFrame, path: Path | None) -> None:
    """As CSV, to a file or else to standard output."""
    cells = table.assign(path=table["path"].map(as_cell), label=table["label"].map(as_cell))
    if path is None:
        print(cells.to_csv(index=False, lineterminator="\n"), end="")
        return
    with store.atomic(path) as temporary:
        cells.to_csv(temporary, index=False, errors="surrogateescape")
