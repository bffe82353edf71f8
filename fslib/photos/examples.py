"""What a classifier has been told: labelled pictures, and classes with their names. And the same as a file."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fslib.bench import migrate, weights
from fslib.bench.datasets.images import Reading
from fslib.bench.pretrained import is_same
from fslib.errors import InputError, listed
from fslib.photos.cache import Encoded, encode
from fslib.photos.models import CLASSIFIER, HubModel, PhotoModel

MAX_EXAMPLES = 3000
FORMAT = 2


@dataclass(frozen=True)
class Examples:
    """`stated` are classes that count even without an example. Names and descriptions go by a label's text."""

    pictures: Encoded = field(default_factory=lambda: Encoded(torch.empty(0), *np.empty((3, 0), object)))
    labels: list[Any] = field(default_factory=list)
    stated: list[Any] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    has_grey_arrays: bool = False

    @cached_property
    def classes(self) -> list[Any]:
        numbers, found = pd.factorize(pd.Series([*self.labels, *self.stated], dtype=object), sort=True)
        if len(found) < 2 or (numbers < 0).any():
            raise InputError(f"Every example needs a label, from at least 2 classes. Found: {listed(found) or 'none'}.")
        return found.tolist()

    @cached_property
    def numbers(self) -> Tensor:
        """Each example's place in `classes`."""
        number_of = {label: number for number, label in enumerate(self.classes)}
        return torch.tensor([number_of[label] for label in self.labels], dtype=torch.long)

    @cached_property
    def number_by_pixels(self) -> dict[str, int]:
        """The class of each picture that was given just one."""
        pairs = pd.DataFrame({"pixels": self.pictures.pixels, "number": self.numbers.numpy()}).drop_duplicates()
        return dict(pairs.drop_duplicates("pixels", keep=False).to_numpy().tolist())

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, pictures=self.pictures.take(rows), labels=[self.labels[row] for row in rows])

    def in_order(self) -> Self:
        """In an order that their file names and their own order can't change."""
        return self.take(np.lexsort((self.pictures.pixels.astype(str), self.numbers.numpy())))

    def joined(self, later: Self) -> Self:
        """Both together. Where both have a picture, the later label is a correction."""
        again = set(later.pictures.pixels)
        kept = self.take(np.flatnonzero([pixels not in again for pixels in self.pictures.pixels]))
        vectors, *texts = zip(vars(kept.pictures).values(), vars(later.pictures).values(), strict=True)
        return type(self)(
            Encoded(torch.cat(vectors), *map(np.concatenate, texts)),
            kept.labels + later.labels,
            self.stated + later.stated,
            self.names | later.names,
            self.descriptions | later.descriptions,
            self.has_grey_arrays or later.has_grey_arrays,
        )

    def save(self, path: Path, model: PhotoModel, options: dict[str, Any]) -> None:
        if others := [label for label in self.classes if not isinstance(label, str | int | float)]:
            raise InputError(f"Only labels that are text or numbers can be saved, and {others[0]!r} is neither.")
        pictures = self.pictures
        table = {"label": self.labels, "name": list(pictures.paths), "pixels": list(pictures.pixels)}
        record = {
            **{"format": FORMAT, "model": model.source, "digest": model.digest, "probe": model.probe},
            **{"classes": self.stated, "names": self.names, "descriptions": self.descriptions},
            "examples": table | {"is_grey": [self.has_grey_arrays]},
            "two_views": model.two_views,
            "fit": model.fit,
        }
        weights.write_with_record({"vectors": pictures.vectors}, path, CLASSIFIER, record | options)


@dataclass(frozen=True)
class Saved:
    """`record` has the classifier's `model`, `two_views`, `fit`, `page`, `scale`, `inductive` and `unknown`."""

    path: Path
    examples: Examples
    record: dict[str, Any]

    def check(self, model: PhotoModel) -> None:
        """Refuse a model that would give other vectors than the saved ones."""
        if model.digest != self.record["digest"] and not self._computes_alike(model):
            raise InputError(f"{model.source} is not the model that {self.path} was saved with. Fit it again.")

    def _computes_alike(self, model: PhotoModel) -> bool:
        """The names of a hub model's weights, which its digest includes, change between versions of transformers."""
        if self.record["probe"]:
            return model.two_views == self.record["two_views"] and is_same(model.probe, self.record["probe"])
        if isinstance(model, HubModel) and migrate.hub_digest_of_format_1(model.network) == self.record["digest"]:
            return True
        saved = self.examples.pictures
        saved = saved.take(np.flatnonzero([Path(path).is_file() for path in saved.paths])[:3])
        now = encode(model, list(saved.paths), Reading.of(self.record)).vectors
        return len(saved) > 0 and now.shape == saved.vectors.shape and (now - saved.vectors).norm(dim=1).max() < 1e-2

    @classmethod
    def read(cls, path: Path, advice: str = "") -> Self:
        if not (content := weights.read_with_record(path, CLASSIFIER, FORMAT)):
            raise InputError(f"{path} is missing or damaged, or was not written by Classifier.save.{advice}")
        record = migrate.upgraded_classifier(content[1])
        table = record["examples"]
        texts = np.array([table["pixels"], table["name"], [""] * len(table["name"])], object)
        pictures = Encoded(content[0]["vectors"], *texts)
        told = table["label"], record["classes"], record["names"], record["descriptions"], any(table["is_grey"])
        return cls(path, Examples(pictures, *told), record)
