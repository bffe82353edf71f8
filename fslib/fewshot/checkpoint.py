"""A trained model as one safetensors file, which needs neither the store nor the training data."""

import json
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import nn

from fslib.core import store
from fslib.datasets.classes import BUNDLED
from fslib.errors import InputError, unknown
from fslib.fewshot.config import Settings
from fslib.models import HEADS
from fslib.models.encoder import Encoder, new_encoder
from fslib.models.head import Blueprint, Head
from fslib.models.pretrained import EXTERNAL

SHIPPED = ("conv4", *EXTERNAL)
FILE = "model.safetensors"  # in a run's folder
KEPT = (
    *("recipe", "backbone", "width", "stride", "image_size", "views", "words"),
    *("method", "variant", "layers", "supplementary", "options"),
)


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    source_size: int  # images are decoded at this size, as the training set was
    encoder: Encoder
    head: Head


def _from_stage(folder: Path) -> tuple[dict[str, torch.Tensor], dict]:
    record = store.record(folder)
    if "features" not in record:
        raise InputError(f"{folder} is a stage without a head. Name one of the store's heads/ folders.")
    files = {"encoder": folder.parents[1] / "features" / record["features"], "head": folder}
    tensors = {
        f"{part}.{name}": tensor
        for part, place in files.items()
        for name, tensor in safetensors.torch.load_file(place / f"{part}.safetensors").items()
        if not name.startswith("backbone.network.")
    }
    facts = {name: record[name] for name in ("format", "commit", "source_size", "base_shapes")}
    return tensors, facts | {"settings": {name: record["settings"][name] for name in KEPT}}


def export(folder: Path, path: Path, half: bool = False) -> None:
    """Write a finished head of the store, with its encoder, to one file."""
    tensors, facts = _from_stage(folder)
    if half:
        tensors = {name: tensor.half() if tensor.ndim > 1 else tensor for name, tensor in tensors.items()}
    with store.atomic(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, {"fslib": json.dumps(facts)}))


def _read(model: str) -> tuple[dict[str, torch.Tensor], dict]:
    path = BUNDLED / f"{model}.safetensors" if model in SHIPPED else Path(model).expanduser()
    for folder in (path, store.home() / "heads" / model):
        if (folder / "stage.json").is_file():
            return _from_stage(folder.resolve())
    if not path.exists():
        raise unknown("model, file or run", model, SHIPPED)
    path = path / FILE if path.is_dir() else path
    try:
        with safetensors.safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {})["fslib"])
    except (safetensors.SafetensorError, KeyError, FileNotFoundError) as error:
        raise InputError(f"{path} is missing or is no fslib model. Notebook 02 writes one into its run.") from error
    store.check_format(facts["format"], path)
    return safetensors.torch.load_file(path), facts


def load(model: str | Path) -> Checkpoint:
    """A shipped model by name, an exported file, a run's folder, or a head of the store."""
    tensors, facts = _read(str(model))
    s = Settings(**facts["settings"], precision="float32")
    encoder = new_encoder(s.backbone, s.width, s.stride, s.recipe)
    words, centres = (torch.zeros(shape) for shape in facts["base_shapes"])
    head = HEADS[s.method](Blueprint(words, centres, s.layers, s.variant, s.supplementary, s.options))
    both = nn.ModuleDict({"encoder": encoder, "head": head}).eval()
    downloaded = {name: value for name, value in both.state_dict().items() if ".backbone.network." in name}
    both.load_state_dict(downloaded | tensors)
    return Checkpoint(s, facts["source_size"], encoder, head)
