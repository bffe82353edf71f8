"""A trained model as one safetensors file, which needs neither the store nor the training data."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

from fslib.bench import migrate, own_code, store, weights
from fslib.errors import InputError

FILE = "model.safetensors"  # in a run's folder
KIND, FORMAT = "fslib", 2
SETTINGS = (
    *("recipe", "backbone", "frozen", "width", "stride", "image_size", "crop_size", "views", "words"),
    *("method", "variant", "layers", "supplementary", "options"),
    *("profile", "split", "n_way", "n_shot", "n_query", "episodes"),
)
METADATA = ("commit", "row", "source_size", "base_shapes", "learned_from", "code", "words_digest", "hub_model")


def from_stage(folder: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and metadata of a finished head of the store, with its encoder."""
    _check_whole(folder, [])
    record = store.record(folder)
    if "features" not in record:
        raise InputError(f"{folder} is a stage without a head. Name one of the store's heads/ folders.")
    places = {"encoder": folder.parents[1] / "features" / record["features"], "head": folder}
    tensors: dict[str, Tensor] = {}
    for module, place in places.items():
        _check_whole(place, [f"{module}.safetensors"])
        tensors |= {f"{module}.{name}": x for name, x in weights.read(place / f"{module}.safetensors").items()}
    settings = {name: record["settings"][name] for name in SETTINGS if name in record["settings"]}
    return _upgraded(tensors, {name: record[name] for name in METADATA if name in record} | {"settings": settings})


def _upgraded(tensors: dict[str, Tensor], metadata: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if "row" not in metadata:
        metadata = migrate.upgraded_model(metadata, weights.digest(tensors))
    return tensors, metadata


def _check_whole(folder: Path, files: list[str]) -> None:
    if path := store.damaged(folder, files):
        raise InputError(f"{path} is damaged or missing. Training the model again repairs it.")


def write(tensors: dict[str, Tensor], metadata: dict[str, Any], path: Path) -> None:
    for name in ("method", "backbone"):
        if metadata["settings"][name] is None:
            raise InputError(
                f"A saved model needs its {name}'s code in a file. Move the code there, "
                f"and train with {name}='file.py:Name'."
            )
    weights.write_with_record(tensors, path, KIND, {"commit": store.commit()} | metadata | {"format": FORMAT})


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. `fslib train --out FILE` and notebook 02 save models.")
    if not (content := weights.read_with_record(path, KIND, FORMAT)):
        raise InputError(f"{path} is damaged, or is no fslib model. Notebook 02 writes one into its run.")
    return _upgraded(*content)


def code_digests(specs: Iterable[str]) -> dict[str, str]:
    """The digest of the file of each `file.py:name`, under that name, and of the modules that it imports."""
    found: dict[str, str] = {}
    for spec in specs:
        file = own_code.split(spec)[0]
        found |= {spec if each == file else str(each): digest for each, digest in own_code.file_digests(file).items()}
    return found


def check_code(path: Path, metadata: dict[str, Any], spec: str) -> None:
    """A model runs the user's files only while they are those that it was trained with."""
    if not own_code.is_spec(spec):
        return
    file = spec.rpartition(":")[0]
    if not Path(file).is_file():
        raise InputError(f"{path} needs the code in {file}, which is missing.")
    for name, digest in code_digests([spec]).items():
        if metadata["code"].get(name, None if name == spec else digest) != digest:
            changed = file if name == spec else name
            raise InputError(f"{changed} has changed since {path} was trained with it. Restore it, or train again.")
