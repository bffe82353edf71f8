"""Classify your own images from class names, a few labelled examples, or both."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fslib.bench import hardware
from fslib.bench.datasets.classes import describe
from fslib.bench.datasets.images import Picture, Reading, as_list
from fslib.errors import InputError, listed
from fslib.photos import cache, graph, models, naming
from fslib.photos.cache import Encoded
from fslib.photos.examples import MAX_EXAMPLES, Examples, Saved

UNKNOWN = "unknown"
FOR_EXAMPLES, FOR_NAMES = "dinov2-small", "siglip"  # the default models
EXPECTED = 1.0  # added to the log-odds of an outsider by `unknown`, which says that some are expected
OUTSIDERS_SAY = 0.3  # in the doubts that `suggest` goes by. Labels of outsiders teach little of the classes
MOST_LEFT_OUT = 300  # examples that `leave_one_out` judges

Images = Sequence[Picture] | np.ndarray | Tensor
Names = Mapping[Any, str] | None


class Classifier:
    """A few-shot classifier. `fit` trains nothing: it remembers the examples and the names of the classes.

    `model` is a hub id, the offline conv4, or a model that fslib trained. By default it is dinov2-small, or siglip if
    it starts by fitting `classes`. A prediction depends on the other images of the same call, unless `inductive` is
    set, but never on their order or file names. With `unknown`, an image that seems to be of no class gets that label.
    `page` chooses a TIFF's page or band, from 1. Deep images share the model's scale, or else the examples'.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        inductive: bool = False,
        device: str = "auto",
        *,
        unknown: bool = False,
        page: int | None = None,
    ) -> None:
        self._device, self.inductive, self.unknown = hardware.choose(device), inductive, unknown
        self._examples, self._reading = Examples(), Reading(page)
        self.classes_: list[Any] = []
        if model:
            self._model = models.load(model, self._device)

    @cached_property
    def _model(self) -> models.PhotoModel:
        return models.load(FOR_EXAMPLES, self._device)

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
        if (count := len(earlier.labels) + len(labels)) > MAX_EXAMPLES:
            raise InputError(f"There are {count} examples, and the limit is {MAX_EXAMPLES}. Use fewer a class.")
        if told.stated and "_model" not in vars(self):
            self._model = models.load(FOR_NAMES, self._device)
        reading = self._reading_of(pictures, anew=earlier is not self._examples)
        encoded = cache.encode(self._model, pictures, reading)
        titles = [path or f"example {number}" for number, path in enumerate(encoded.paths, len(earlier.labels))]
        is_grey = any(getattr(picture, "ndim", 0) == 2 for picture in pictures)
        encoded = replace(encoded, paths=np.array(titles, object))
        self._set(earlier.joined(replace(told, pictures=encoded, labels=labels, has_grey_arrays=is_grey)))
        self._reading = reading
        return self

    def _reading_of(self, pictures: Sequence[Picture], anew: bool = False) -> Reading:
        """To read some pictures as the examples were read, or else as the model's set, or on a scale of their own."""
        own, trained = self._reading, self._model.reading
        scale = trained.scale if anew or own.scale is None else own.scale
        return Reading(own.page or trained.page, scale).shared_by(pictures)

    def _set(self, examples: Examples) -> Self:
        if self.unknown and UNKNOWN in examples.classes:
            raise InputError(f"A class is called {UNKNOWN}, which is also the label of outsiders. Rename it.")
        if not self._model.reads_names and (bare := sorted(map(str, set(examples.classes) - set(examples.labels)))):
            raise InputError(
                f"With {self._model.source}, each class needs at least 1 example, and there is none of {listed(bare)}. "
                "The model siglip can go by names alone."
            )
        examples = examples.in_order()
        described = describe([str(label) for label in examples.classes], examples.names, examples.descriptions)
        self._names = self._model.name_vectors(described)
        inputs = examples.pictures.vectors, examples.numbers, self._names
        if self._model.reads_names and naming.trust(*inputs) < 0.5:
            doubted = listed(pd.Series(examples.classes)[naming.evidence(*inputs).numpy() < 0])
            advice = "names.csv can give a class a plainer name or a description."
            warnings.warn(f"The examples do not bear out the names of {doubted}. {advice}", stacklevel=4)
        self._examples, self.classes_ = examples, examples.classes
        return self

    def _check_fitted(self) -> None:
        if not self.classes_:
            raise InputError("Call fit with some labelled examples or classes first.")

    def _encode(self, images: Images, skip_unreadable: bool = False) -> Encoded:
        pictures = as_list(images, self._examples.has_grey_arrays)
        return cache.encode(self._model, pictures, self._reading_of(pictures), skip_unreadable)

    def _judge(self, photos: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """Each photo's probabilities of the classes, and that of being of none. An example keeps its label."""
        self._check_fitted()
        examples, model = self._examples, self._model
        if not len(photos):
            return np.zeros((0, len(self.classes_)), np.float32), np.zeros(0, np.float32)
        pixels, distinct, rows = np.unique(photos.pixels, return_index=True, return_inverse=True)  # one vote a picture
        inputs = examples.pictures.vectors, examples.numbers, self._names, photos.vectors[distinct], not self.inductive
        probabilities = model.logits(*inputs).softmax(1)
        outsider = (model.outlier_score(*inputs) + EXPECTED * self.unknown).sigmoid()
        given = torch.tensor([examples.number_by_pixels.get(each, -1) for each in pixels])
        is_example = given >= 0
        probabilities[is_example], outsider[is_example] = torch.eye(len(self.classes_))[given[is_example]], 0
        return probabilities.numpy()[rows], outsider.numpy()[rows]

    def _table(self, photos: Encoded, details: bool) -> pd.DataFrame:
        """The likeliest three labels, and with `details` the nearest example."""
        probabilities, outsider = self._judge(photos)
        labels = pd.Series([*self.classes_, UNKNOWN], dtype=object).to_numpy()
        ranks = np.argsort(-probabilities, 1, kind="stable")
        probabilities = np.column_stack([probabilities * (1 - outsider[:, None]), outsider])
        if self.unknown:  # it comes first where it is likelier than all the classes together
            first = np.column_stack([np.full(len(ranks), len(self.classes_)), ranks[:, :-1]])
            ranks = np.where(outsider[:, None] > 0.5, first, ranks)

        table = {}
        for prefix, chosen in zip(("", "second_", "third_"), ranks.T, strict=False):
            table[f"{prefix}label"] = labels[chosen]
            table[f"{prefix}probability"] = probabilities[np.arange(len(chosen)), chosen]
        examples, vectors = self._examples.pictures, self._model.vectors
        if details and len(examples) and len(photos):
            cosines, nearest = graph.nearest(vectors(photos.vectors), vectors(examples.vectors), 1)
            table |= {"nearest_example": examples.paths[nearest[:, 0].numpy()], "similarity": cosines[:, 0].numpy()}
        elif details:
            table |= {"nearest_example": "", "similarity": np.nan}
        return pd.DataFrame(table | {"outsider_probability": outsider})

    def predict_proba(self, images: Images) -> np.ndarray:
        """(images, classes) probabilities, in the order of `classes_`, given that each image is of one of them."""
        return self._judge(self._encode(images))[0]

    def predict(self, images: Images) -> list[Any]:
        """A label for each image."""
        self._check_fitted()
        return list(self._table(self._encode(images), details=False)["label"])

    def details(self, images: Images) -> pd.DataFrame:
        """Each image's label, the runners-up and the nearest example, and the chance that it is of no class.

        A `probability` is the chance that its label is right, so it is low for an image of none of the classes.
        """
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

        Its near copies are left out with it, unless its class has nothing else. A class's only example is not judged.
        Past 100 examples, up to 300 are judged, several at a time.
        """
        self._check_fitted()
        examples, vectors, pixels = self._examples, self._examples.pictures.vectors, self._examples.pictures.pixels
        table = pd.DataFrame({"example": examples.pictures.paths, "label": pd.Series(examples.labels, dtype=object)})
        scenes = pd.Series(graph.scenes(self._model.vectors(vectors), examples.numbers), dtype=object)
        scenes = scenes.where(scenes.groupby(examples.numbers.numpy()).transform("nunique") > 1, pixels)
        table = table[~pd.Index(pixels).duplicated() & pd.Index(pixels).isin(examples.number_by_pixels)]
        table = table[table["label"].duplicated(keep=False)]
        table = table.iloc[:: len(table) // MOST_LEFT_OUT + 1]
        folds, predicted = max(10, 10_000 // max(len(pixels), 1)), np.zeros(len(pixels), int)
        for _, fold in table.groupby(pd.factorize(scenes[table.index])[0] % folds):
            rows = fold.index.tolist()
            others = torch.tensor(~scenes.isin(scenes[rows]).to_numpy())
            inputs = vectors[others], examples.numbers[others], self._names, vectors[rows], not self.inductive
            predicted[rows] = self._model.logits(*inputs).argmax(1).numpy()
        found = pd.Series([self.classes_[number] for number in predicted[table.index]], table.index, object)
        return table.assign(predicted=found).reset_index(drop=True)

    def suggest(self, images: Images, count: int) -> list[int]:
        """The positions in `images` of the `count` to label first. They differ from each other and the examples.

        After `fit`, they are those whose labels it doubts.
        """
        return self._suggest(self._encode(images), count)

    def _suggest(self, photos: Encoded, count: int) -> list[int]:
        if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_EXAMPLES:
            raise InputError(f"count must be a whole number from 1 to {MAX_EXAMPLES}, not {count!r}.")
        pixels, rows = np.unique(photos.pixels, return_index=True)
        rows = rows[~pd.Index(pixels).isin(self._examples.pictures.pixels)]
        if not len(rows):
            return []
        vectors = self._model.vectors(torch.cat([self._examples.pictures.vectors, photos.vectors[rows]]))
        doubts = torch.ones(len(rows))
        if self.classes_:
            probabilities, outsider = self._judge(photos)
            doubts = torch.from_numpy(1 - probabilities.max(1) * (1 - OUTSIDERS_SAY * outsider))[rows]
        return rows[graph.cover(vectors, len(self._examples.labels), count, doubts)].tolist()

    def save(self, path: str | Path) -> None:
        """Write the examples' vectors and labels to one safetensors file. It holds no picture and no pickle."""
        self._check_fitted()
        options = {"inductive": self.inductive, "unknown": self.unknown} | vars(self._reading)
        self._examples.save(Path(path).expanduser(), self._model, options)

    @classmethod
    def load(cls, path: str | Path, device: str = "auto", model: str | Path | None = None) -> Self:
        """Open what `save` wrote. `model` says where its model is now, if that has moved."""
        saved = Saved.read(Path(path).expanduser())
        record = saved.record
        self = cls(None, record["inductive"], device, unknown=record["unknown"])
        self._model = models.load(model or record["model"], self._device, record["two_views"], record["fit"])
        self._reading = Reading.of(record)
        saved.check(self._model)
        return self._set(saved.examples)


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
