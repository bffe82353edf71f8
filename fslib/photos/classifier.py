"""Classify your own images from class names, a few labelled examples, or both."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fslib.bench import hardware
from fslib.bench.datasets.images import Picture, as_list
from fslib.errors import InputError, listed
from fslib.photos import cache, classifier_file, graph, models, naming
from fslib.photos.cache import Encoded
from fslib.photos.examples import MAX_EXAMPLES, Examples, check_count

UNKNOWN = "unknown"
MOST_LEFT_OUT = 300  # examples that `leave_one_out` judges

Images = Sequence[Picture] | np.ndarray | Tensor
Names = Mapping[Any, str] | None


class Classifier:
    """A few-shot classifier. `fit` trains nothing: it remembers the examples and the names of the classes.

    `model` is conv4, a hub id such as dinov2-small or siglip, or a model that fslib trained. A prediction depends on
    the other images of the same call, unless `inductive` is set. It never depends on their order or their file names.
    With `unknown`, an image that seems to be of no class gets that label.
    """

    def __init__(
        self, model: str | Path = "conv4", inductive: bool = False, device: str = "auto", *, unknown: bool = False
    ) -> None:
        self._start(models.load(model, hardware.choose(device)), inductive, unknown)

    def _start(self, model: models.PhotoModel, inductive: bool, unknown: bool) -> Self:
        self._model, self.inductive, self.unknown = model, inductive, unknown
        self._examples = Examples()
        self.classes_: list[Any] = []
        return self

    @property
    def description(self) -> str:
        """The model, and what it learned from."""
        return self._model.description

    def fit(
        self,
        images: Images = (),
        labels: Sequence[Hashable] = (),
        names: Names = None,
        *,
        classes: Sequence[Hashable] = (),
        descriptions: Names = None,
    ) -> Self:
        """Take one label for each image. Labels serve as class names, unless `names` gives others.

        With a model that reads text, such as siglip, `classes` may add classes that have no example, and
        `descriptions` may say what a class looks like.
        """
        return self._learn(Examples(), images, labels, _told(classes, names, descriptions))

    def add(
        self,
        images: Images = (),
        labels: Sequence[Hashable] = (),
        names: Names = None,
        *,
        classes: Sequence[Hashable] = (),
        descriptions: Names = None,
    ) -> Self:
        """Take more, as `fit` does. Earlier examples are not encoded again, and one given again gets its new label."""
        return self._learn(self._examples, images, labels, _told(classes, names, descriptions))

    def _learn(self, earlier: Examples, images: Images, given: Any, told: Examples) -> Self:
        """If an image can't be read, the classifier stays as it was."""
        pictures, labels = as_list(images, may_be_grey=True), _as_labels(given)
        if len(pictures) != len(labels):
            raise InputError(f"There are {len(pictures)} images but {len(labels)} labels.")
        check_count(len(earlier.labels) + len(labels))
        encoded = cache.encode(self._model, pictures)
        titles = [path or f"example {number}" for number, path in enumerate(encoded.paths, len(earlier.labels))]
        is_grey = any(getattr(picture, "ndim", 0) == 2 for picture in pictures)
        encoded = replace(encoded, paths=np.array(titles, object))
        return self._set(earlier.joined(replace(told, pictures=encoded, labels=labels, has_grey_arrays=is_grey)))

    def _set(self, examples: Examples) -> Self:
        if self.unknown and UNKNOWN in examples.classes:
            raise InputError(f"A class is called {UNKNOWN}, which is also the label of outsiders. Rename it.")
        if not self._model.reads_names and (bare := sorted(map(str, set(examples.classes) - set(examples.labels)))):
            raise InputError(
                f"With {self._model.source}, each class needs at least 1 example, and there is none of {listed(bare)}. "
                "The model siglip can go by names alone."
            )
        examples = examples.in_order()
        self._names = self._model.name_vectors(examples.described())
        if self._model.reads_names:
            _warn_of_names(examples, self._names)
        self._examples, self.classes_ = examples, examples.classes
        return self

    def _check_fitted(self) -> None:
        if not self.classes_:
            raise InputError("Call fit with some labelled examples or classes first.")

    def _encode(self, images: Images, skip_unreadable: bool = False) -> Encoded:
        return cache.encode(self._model, as_list(images, self._examples.has_grey_arrays), skip_unreadable)

    def _judge(self, photos: Encoded, with_outsiders: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each photo's probabilities of the classes, and that of being of none. An example keeps its label."""
        examples, model = self._examples, self._model
        if not len(photos):
            return np.zeros((0, len(self.classes_)), np.float32), np.zeros(0, np.float32)
        pixels, distinct, rows = np.unique(photos.pixels, return_index=True, return_inverse=True)  # one vote a picture
        inputs = examples.pictures.vectors, examples.numbers, self._names, photos.vectors[distinct], not self.inductive
        probabilities = model.logits(*inputs).softmax(1)
        outsider = model.outlier_score(*inputs).sigmoid() if with_outsiders else torch.zeros(len(pixels))
        given = torch.tensor([examples.number_by_pixels.get(each, -1) for each in pixels])
        is_example = given >= 0
        probabilities[is_example], outsider[is_example] = torch.eye(len(self.classes_))[given[is_example]], 0
        return probabilities.numpy()[rows], outsider.numpy()[rows]

    def _table(self, photos: Encoded, details: bool) -> pd.DataFrame:
        """The likeliest three labels, and with `details` the costlier columns."""
        probabilities, outsider = self._judge(photos, details or self.unknown)
        labels = pd.Series([*self.classes_, UNKNOWN], dtype=object).to_numpy()
        ranks = np.argsort(-probabilities, 1, kind="stable")
        if self.unknown:  # it comes first where it is likelier than all the classes together
            probabilities = np.column_stack([probabilities * (1 - outsider[:, None]), outsider])
            first = np.column_stack([np.full(len(ranks), len(self.classes_)), ranks[:, :-1]])
            ranks = np.where(outsider[:, None] > 0.5, first, ranks)

        table = {}
        for prefix, chosen in zip(("", "second_", "third_"), ranks.T, strict=False):
            table[f"{prefix}label"] = labels[chosen]
            table[f"{prefix}probability"] = probabilities[np.arange(len(chosen)), chosen]
        if details:
            table |= self._nearest_examples(photos) | {"outsider_probability": outsider}
        return pd.DataFrame(table)

    def _nearest_examples(self, photos: Encoded) -> dict[str, np.ndarray]:
        examples = self._examples.pictures
        if not len(examples) or not len(photos):
            return {"nearest_example": np.full(len(photos), ""), "similarity": np.full(len(photos), np.nan)}
        cosines, nearest = graph.nearest(self._model.vectors(photos.vectors), self._model.vectors(examples.vectors), 1)
        return {"nearest_example": examples.paths[nearest[:, 0].numpy()], "similarity": cosines[:, 0].numpy()}

    def predict_proba(self, images: Images) -> np.ndarray:
        """(images, classes) probabilities, in the order of `classes_`, given that each image is of one of them."""
        self._check_fitted()
        return self._judge(self._encode(images), with_outsiders=False)[0]

    def predict(self, images: Images) -> list[Any]:
        """A label for each image."""
        self._check_fitted()
        return list(self._table(self._encode(images), details=False)["label"])

    def details(self, images: Images) -> pd.DataFrame:
        """Each image's label with its probability, the runners-up, the nearest example, and its odds as an outsider."""
        self._check_fitted()
        return self._table(self._encode(images), details=True)

    def embed(self, images: Images) -> np.ndarray:
        """(images, D) unit vectors. It needs no `fit`."""
        return self._model.vectors(self._encode(images).vectors).numpy()

    def score(self, images: Images | None = None, labels: Sequence[Hashable] = ()) -> float:
        """The share of `images` that get their `labels`, from 0 to 1. Without images, that of `leave_one_out`."""
        if images is None:
            table = self.leave_one_out()
            found, truth = list(table["predicted"]), list(table["label"])
        else:
            found, truth = self.predict(images), _as_labels(labels)
        if len(found) != len(truth):
            raise InputError(f"There are {len(found)} images but {len(truth)} labels.")
        if not found:
            raise InputError("A score needs some labelled images, or a class with 2 examples.")
        return sum(ours == theirs for ours, theirs in zip(found, truth, strict=True)) / len(found)

    def leave_one_out(self) -> pd.DataFrame:
        """Each `example` with its `label`, and what is `predicted` for it from the others.

        A class's only example is not judged. Past 100 examples, up to 300 are judged, several at a time.
        """
        self._check_fitted()
        examples, vectors, pixels = self._examples, self._examples.pictures.vectors, self._examples.pictures.pixels
        table = pd.DataFrame({"example": examples.pictures.paths, "label": pd.Series(examples.labels, dtype=object)})
        table = table[~pd.Index(pixels).duplicated() & pd.Index(pixels).isin(examples.number_by_pixels)]
        table = table[table["label"].duplicated(keep=False)]
        table = table.iloc[:: len(table) // MOST_LEFT_OUT + 1]
        folds, predicted = max(10, 10_000 // max(len(pixels), 1)), np.zeros(len(pixels), int)
        for fold in range(min(folds, len(table))):
            rows = table.index[fold::folds].tolist()
            others = torch.from_numpy(~pd.Index(pixels).isin(pixels[rows]))
            inputs = vectors[others], examples.numbers[others], self._names, vectors[rows], not self.inductive
            predicted[rows] = self._model.logits(*inputs).argmax(1).numpy()
        found = pd.Series([self.classes_[number] for number in predicted[table.index]], table.index, object)
        return table.assign(predicted=found).reset_index(drop=True)

    def suggest(self, images: Images, count: int) -> list[int]:
        """The positions in `images` of the `count` to label first. They cover what the examples so far do not."""
        return self._suggest(self._encode(images), count)

    def _suggest(self, photos: Encoded, count: int) -> list[int]:
        if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_EXAMPLES:
            raise InputError(f"count must be a whole number from 1 to {MAX_EXAMPLES}, not {count!r}.")
        pixels, rows = np.unique(photos.pixels, return_index=True)
        rows = rows[~pd.Index(pixels).isin(self._examples.pictures.pixels)]
        if not len(rows):
            return []
        vectors = self._model.vectors(torch.cat([self._examples.pictures.vectors, photos.vectors[rows]]))
        return rows[graph.cover(vectors, len(self._examples.labels), count)].tolist()

    def save(self, path: str | Path) -> None:
        """Write the examples' vectors and labels to one safetensors file. It holds no picture and no pickle."""
        self._check_fitted()
        options = {"inductive": self.inductive, "unknown": self.unknown}
        classifier_file.write(Path(path).expanduser(), self._examples, self._model, options)

    @classmethod
    def load(cls, path: str | Path, device: str = "auto", model: str | Path | None = None) -> Self:
        """Open what `save` wrote. `model` says where its model is now, if that has moved."""
        saved = classifier_file.read(Path(path).expanduser())
        record = saved.record
        network = models.load(model or record["model"], hardware.choose(device), record["two_views"], record["fit"])
        saved.check(network)
        return cls.__new__(cls)._start(network, record["inductive"], record["unknown"])._set(saved.examples)


def _warn_of_names(examples: Examples, names: Tensor) -> None:
    trust = naming.trust(examples.pictures.vectors, examples.numbers, names)
    labelled = set(examples.labels)
    doubted = [label for label, share in zip(examples.classes, trust, strict=True) if share < 0.5 and label in labelled]
    if doubted:
        warnings.warn(
            f"The examples do not bear out the names of {listed(doubted)}, so those names count for little. "
            "names.csv can give a class a plainer name or a description.",
            stacklevel=5,
        )


def _told(classes: Sequence[Hashable], names: Names, descriptions: Names) -> Examples:
    texts = [{str(label): text for label, text in dict(given or {}).items()} for given in (names, descriptions)]
    return Examples(stated=_as_labels(classes), names=texts[0], descriptions=texts[1])


def _as_labels(labels: Any) -> list[Any]:
    """Plain values, also from a tensor, an array or a column."""
    if hasattr(labels, "shape"):
        if len(labels.shape) == 0 or tuple(labels.shape[1:]) not in ((), (1,)):
            raise InputError(f"Give one label for each image, not an array of shape {tuple(labels.shape)}.")
        labels = labels.flatten() if isinstance(labels, Tensor) else np.asarray(labels).ravel()
    if isinstance(labels, str):
        raise InputError(f"Give a list of labels, not the one text {labels!r}.")
    labels = list(labels)
    for label in labels:
        if isinstance(label, list | set | dict) or np.prod(getattr(label, "shape", ())) > 1:
            raise InputError(f"An image has one class, so its label can't be {label!r}.")
    return [label.item() if hasattr(label, "item") else label for label in labels]
