"""A trained model as one safetensors file, which needs neither the store nor the training data."""

import json
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from fslib.core import own_code, store, weights
from fslib.errors import InputError

FILE = "model.safetensors"  # in a run's folder
KEPT = (
    *("recipe", "backbone", "frozen", "width", "stride", "image_size", "crop_size", "views", "words"),
    *("method", "variant", "layers", "supplementary", "options"),
)
FACTS = ("format", "commit", "source_size", "base_shapes", "learned_from", "code", "words_digest")


def from_stage(folder: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and facts of a finished head of the store, with its encoder."""
    _check_whole(folder, [])
    record = store.record(folder)
    if "features" not in record:
        raise InputError(f"{folder} is a stage without a head. Name one of the store's heads/ folders.")
    places = {"encoder": folder.parents[1] / "features" / record["features"], "head": folder}
    tensors: dict[str, Tensor] = {}
    for part, place in places.items():
        _check_whole(place, [f"{part}.safetensors"])
        tensors |= {f"{part}.{name}": x for name, x in weights.read(place / f"{part}.safetensors").items()}
    settings = {name: record["settings"][name] for name in KEPT if name in record["settings"]}
    return tensors, {name: record[name] for name in FACTS if name in record} | {"settings": settings}


def _check_whole(folder: Path, files: list[str]) -> None:
    if path := store.damaged(folder, files):
        raise InputError(f"{path} is damaged or missing. Training the model again repairs it.")


def write(tensors: dict[str, Tensor], facts: dict[str, Any], path: Path) -> None:
    for part in ("method", "backbone"):
        if facts["settings"][part] is None:
            raise InputError(
                f"A saved model needs its {part}'s code in a file. Move the code there, "
                f"and train with {part}='file.py:Name'."
            )
    weights.write(tensors, path, {"fslib": json.dumps(facts)})


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. `fslib train --out FILE` and notebook 02 save models.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {})["fslib"])
        store.check_format(facts["format"], path)
    except (safetensors.SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged, or is no fslib model. Notebook 02 writes one into its run.") from error
    return weights.read(path), facts


def check_code(path: Path, facts: dict[str, Any], spec: str) -> None:
    """A model runs the user's file only while it is the one that it was trained with."""
    if not own_code.is_spec(spec):
        return
    file = spec.rpartition(":")[0]
    if not Path(file).is_file():
        raise InputError(f"{path} needs the code in {file}, which is missing.")
    if own_code.file_digest(spec) != facts.get("code", {}).get(spec):
        raise InputError(f"{file} has changed since {path} was trained with it. Restore it, or train again.")
