"""Starting from a setup's shipped network, or from its shipped features, in place of training the backbone."""

import json
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from fslib.bench import store
from fslib.bench.config import tell
from fslib.bench.datasets import classes, imageset, prepared
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.results import npz
from fslib.bench.settings import Settings
from fslib.bench.setups import SETUPS
from fslib.errors import InputError, listed
from fslib.optim import MUON

AFTER_TRAINING = ("image_size", "views")  # these shape the features, and leave the network as it is
TRAINED_WITH = {"backbone_optimiser": MUON.name, "backbone_lr": MUON.lr, "backbone_weight_decay": MUON.weight_decay}


def load_data(s: Settings) -> ImageSet:
    """The data set of some settings. With `start_from="features"` it holds the shipped features in place of images."""
    if s.start_from != "features":
        return described(prepared.load_for(s, s.dataset), s)
    data = _read_features(_file(s, "features", s.dataset))
    own = imageset.classes_of(store.home() / "sets" / data.name)  # as the user's names.csv has them
    if own is not None and own["id"].equals(data.classes["id"]):
        data = replace(data, classes=own.assign(split=data.classes["split"]))
    return described(data, s)


def described(data: ImageSet, s: Settings, is_own_set: bool = True) -> ImageSet:
    """A set under the names of the setting `descriptions`. Only the set that the settings name must be among them."""
    if not s.descriptions:
        return data
    if not (path := Path(s.descriptions).expanduser()).is_file():
        raise InputError(f"descriptions names a CSV of id,name,description, but there is no file {path}.")
    ids = list(data.classes["id"])
    names, descriptions, strangers = classes.names_in([path], ids)
    if is_own_set and not (names or descriptions):
        raise InputError(f"{path} describes no class of {data.name}. Its ids are such as {listed(map(repr, ids), 3)}.")
    for text in strangers if is_own_set else ():
        tell(s, text)
    if descriptions and s.words == "glove":
        tell(s, "GloVe reads a description only where it knows no word of the name. words=minilm reads them all.")
    given = {"names": names, "definition": descriptions}
    columns = {name: list(map(new.get, ids, data.classes[name])) for name, new in given.items()}
    return replace(data, classes=data.classes.assign(**columns))


def network(s: Settings, dataset: str) -> Path | None:
    """The saved model whose backbone these settings start from. None if they train their own."""
    return None if s.start_from == "scratch" else _file(s, "backbone", dataset)


def _file(s: Settings, what: str, dataset: str) -> Path:
    if s.setup is None:
        raise InputError(f"start_from={s.start_from} needs a setup, such as setup=conv4-long.")
    setup = SETUPS[s.setup]
    if (path := setup.shipped(what, dataset)) is None:
        there = [
            f"{name} on {data}" for name, each in SETUPS.items() for data in each.networks if each.shipped(what, data)
        ]
        raise InputError(f"{s.setup} on {dataset} can't start from its {what}. These can: {listed(there)}.")
    if not path.exists():
        raise InputError(f"{path} is missing. A checkout of fslib has it.")
    free = AFTER_TRAINING if what == "backbone" else ()
    then = setup.settings | TRAINED_WITH
    if changed := [name for name, value in then.items() if getattr(s, name) not in (value, None) and name not in free]:
        theirs = ", ".join(f"{name}={then[name]}" for name in changed)
        raise InputError(f"{path.name} was made with {theirs}. To change that, set start_from=scratch.")
    return path


def write_features(vectors: np.ndarray, data: ImageSet, path: Path) -> None:
    """Store a set's (N, D) features at 8 bits, with its labels, its files, its classes and the digest of its images."""
    scales = np.abs(vectors).max(0) / 127
    record = {"name": data.name, "digest": data.digest, "classes": data.classes.to_dict("list")}
    arrays = {"vectors": np.round(vectors / scales).astype(np.int8), "scales": scales, "labels": data.labels}
    arrays["files"] = np.frombuffer(data.packed_files, np.uint8)
    npz.write(path, arrays | {"parts": data.parts, "record": json.dumps(record), "format": store.FORMAT})


@lru_cache(1)
def _read_features(path: Path) -> ImageSet:
    """The set keeps its images' name and digest, so that its results pair with those from the images."""
    if (arrays := npz.read(path)) is None:
        raise InputError(f"{path} is damaged. Restore it, or install fslib again.")
    store.check_format(int(arrays["format"]), path)
    record, vectors = json.loads(str(arrays["record"])), arrays["vectors"] * arrays["scales"]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors.flags.writeable = False  # every caller gets this one array
    about = record["name"], path.parent, "shipped features", record["digest"], pd.DataFrame(record["classes"])
    return ImageSet(*about, vectors, arrays["labels"], arrays["parts"], packed_files=bytes(arrays["files"]))
