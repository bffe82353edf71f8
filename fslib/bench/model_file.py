"""A trained model as one safetensors file, which needs neither the store nor the training data."""

from pathlib import Path
from typing import Any

from torch import Tensor

from fslib.bench import migrate, store, weights
from fslib.errors import InputError

FILE = "model.safetensors"  # in a run's folder
KIND, FORMAT = "fslib", 2
SETTINGS = (
    *("recipe", "backbone", "frozen", "width", "stride", "image_size", "crop_size", "views", "words"),
    *("method", "variant", "layers", "supplementary", "options"),
    *("profile", "split", "n_way", "n_shot", "n_query", "episodes"),
)
METADATA = (
    *("commit", "row", "base_shapes", "learned_from", "words_digest", "hub_model"),
    *("source_size", "fit", "page", "scale"),
)


def from_stage(folder: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and metadata of a finished head of the store, with its encoder."""
    record = _whole_record(folder)
    if "features" not in record:
        raise InputError(f"{folder} is a stage without a head. Name one of the store's heads/ folders.")
    _whole_record(extracted := folder.parents[1] / "features" / record["features"])
    tensors: dict[str, Tensor] = {}
    for module, place in {"encoder": extracted, "head": folder}.items():
        tensors |= {f"{module}.{name}": x for name, x in weights.read(place / f"{module}.safetensors").items()}
    settings = {name: record["settings"][name] for name in SETTINGS if name in record["settings"]}
    metadata = {name: record[name] for name in METADATA if name in record} | {"settings": settings}
    return tensors, migrate.upgraded_model(metadata, lambda: weights.digest(tensors))


def _whole_record(folder: Path) -> dict[str, Any]:
    if path := store.damaged(folder):
        raise InputError(f"{path} is damaged or missing. Training the model again repairs it.")
    return store.record(folder)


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
    return content[0], migrate.upgraded_model(content[1], lambda: weights.digest(content[0]))
