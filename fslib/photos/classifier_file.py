"""A classifier as one safetensors file: its examples' vectors and labels, and how to know its model again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fslib.bench import migrate, weights
from fslib.bench.pretrained import is_same
from fslib.errors import InputError
from fslib.photos import cache
from fslib.photos.cache import Encoded
from fslib.photos.examples import Examples
from fslib.photos.hub_model import HubModel
from fslib.photos.models import CLASSIFIER, PhotoModel

FORMAT = 2


@dataclass(frozen=True)
class Saved:
    """`record` has the classifier's `model`, `two_views`, `fit`, `inductive` and `unknown`."""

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
        now = cache.encode(model, list(saved.paths)).vectors
        return len(saved) > 0 and now.shape == saved.vectors.shape and (now - saved.vectors).norm(dim=1).max() < 1e-2


def write(path: Path, examples: Examples, model: PhotoModel, options: dict[str, bool]) -> None:
    if others := [label for label in examples.classes if not isinstance(label, str | int | float)]:
        raise InputError(f"Only labels that are text or numbers can be saved, and {others[0]!r} is neither.")
    pictures = examples.pictures
    table = {"label": examples.labels, "name": list(pictures.paths), "pixels": list(pictures.pixels)}
    record = {
        **{"format": FORMAT, "model": model.source, "digest": model.digest, "probe": model.probe},
        **{"classes": examples.stated, "names": examples.names, "descriptions": examples.descriptions},
        "examples": table | {"is_grey": [examples.has_grey_arrays]},
        "two_views": model.two_views,
        "fit": model.fit,
    }
    weights.write_with_record({"vectors": pictures.vectors}, path, CLASSIFIER, record | options)


def read(path: Path) -> Saved:
    if not (content := weights.read_with_record(path, CLASSIFIER, FORMAT)):
        raise InputError(f"{path} is missing or damaged, or was not written by Classifier.save.")
    record = migrate.upgraded_classifier(content[1])
    table = record["examples"]
    pictures = Encoded(content[0]["vectors"], np.array(table["pixels"], object), np.array(table["name"], object))
    told = table["label"], record["classes"], record["names"], record["descriptions"], any(table["is_grey"])
    return Saved(path, Examples(pictures, *told), record)
