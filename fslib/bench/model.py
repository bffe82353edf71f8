"""A trained model: what training gives, what a file holds, and what labels photos."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fslib.augment import resize
from fslib.bench import backbones, export, hardware, methods, migrate, model_file, own_code, store, trial, weights
from fslib.bench.datasets import images as pictures
from fslib.bench.datasets.classes import BUNDLED
from fslib.bench.datasets.images import Picture, Reading
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.features import Features, extract, with_backbone
from fslib.bench.hub import EXTERNAL
from fslib.bench.settings import Settings
from fslib.devices import place, seeded, send
from fslib.errors import InputError, unknown
from fslib.models.encoder import Encoder
from fslib.models.head import Blueprint, Head

SHIPPED = ("conv4",)
HISTORY = ["stage", "step", "loss", "accuracy"]


@dataclass(eq=False, repr=False)
class Model:
    """An encoder and a head, as `train` and `load_model` give them. Both are plain modules, in evaluation mode.

    - `encoder`: an `Encoder`, from (N, 3, H, W) images as `preprocess` gives them to (N, D) unit vectors.
    - `head`: a `Head`, from a `Task` to class scores.
    - `settings`, `metadata`: how it was trained, and what it learned from.
    - `history`: the `stage`, `step`, `loss` and validation `accuracy` of its training, which took `seconds`.
    - `data`, `features`: the set that it was trained on, and that set's `vectors` and `names`. None once loaded.
    - `folder`: its place in the store, or the file that it was loaded from.
    - `sources`: the text of your own head and backbone, as it was in training.
    """

    settings: Settings
    encoder: Encoder
    head: Head
    metadata: dict[str, Any]
    folder: Path
    seconds: float
    history: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=HISTORY))
    data: ImageSet | None = None
    features: Features | None = None
    sources: dict[str, str] = field(default_factory=dict)

    def _square(self, picture: Picture, reading: Reading) -> np.ndarray:
        """A picture as uint8 (size, size, 3), made square as `prepare` made those that the model was trained on."""
        return pictures.square(picture, self.metadata["source_size"], self.metadata.get("fit", "crop"), reading)[0]

    def _pixels(self, images: Sequence[Picture] | np.ndarray | Tensor) -> np.ndarray:
        if self.metadata["settings"]["backbone"] == backbones.READY:
            raise InputError("This model was trained on ready features, so it can't read images.")
        given = pictures.as_list(images, may_be_grey=True)
        reading = Reading.of(self.metadata).shared_by(given)
        found = list(pictures.read_all(given, lambda picture: self._square(picture, reading)))
        return np.stack(found) if found else np.zeros((0, 1, 1, 3), np.uint8)

    def preprocess(self, images: Sequence[Picture] | np.ndarray | Tensor) -> Tensor:
        """The encoder's input (N, 3, H, W), on its device. `images` are paths, Pillow images, arrays or tensors.

        It is one view of each image, so `encoder(preprocess(images))` equals `embed(images)` only where `views` is 1.
        """
        return resize(send(self._pixels(images), self.encoder.device), self.settings.image_size)

    def embed(self, images: Sequence[Picture] | np.ndarray | Tensor) -> Tensor:
        """(N, D) unit vectors of `images`, on the encoder's device. Each averages `settings.views` views."""
        return extract(self.settings, self.encoder, self._pixels(images))

    def save(self, path: str | Path) -> Path:
        """Write the weights that are in memory to one .safetensors file, and return its path.

        The file serves `load_model`, `fslib predict --model` and the setting `backbone`.
        """
        path = Path(path).expanduser()
        if path.suffix != ".safetensors":
            raise InputError(f"A model's file name ends in .safetensors, and {path} does not.")
        states = {"encoder": self.encoder.stored_state(), "head": self.head.state_dict()}
        tensors = {f"{module}.{name}": tensor for module, state in states.items() for name, tensor in state.items()}
        settings = self.metadata["settings"] | {"options": self.head.training_options | self.head.options}
        model_file.write(tensors, self.metadata | {"settings": settings}, path)
        return path

    def export(self, path: str | Path) -> Path:
        """Write the encoder to one .onnx file, and return its path. It needs the extra `onnx`.

        The input `images` is uint8 (N, size, size, 3), for any N, at the size of the model's training set.
        The output `vectors` (N, D) is that of `embed` in float32.
        """
        blank = np.zeros((self.metadata["source_size"],) * 2, np.uint8)
        return export.to_onnx(self.encoder, self.settings, self._pixels([blank, blank]), Path(path).expanduser())

    def __repr__(self) -> str:
        row, sets = self.metadata["row"], self.metadata["learned_from"].get("sets", ["a set that it doesn't name"])
        return f"<{row['method']} on {row['backbone']}, trained on {', '.join(sets)}>"


def _read(name: str) -> tuple[Path, dict[str, Tensor], dict[str, Any]]:
    path = BUNDLED / f"{name}.safetensors" if name in SHIPPED else Path(name).expanduser()
    for folder in (path, store.home() / "heads" / name):
        if (folder / "stage.json").is_file():
            return folder, *model_file.from_stage(folder.resolve())
    if not path.exists():
        raise unknown("model, file or run", name, [*SHIPPED, *EXTERNAL])
    path = path / model_file.FILE if path.is_dir() else path
    return path, *model_file.read(path)


def load_model(path: str | Path, device: str = "cpu") -> Model:
    """Open a saved `Model` on a device. It needs no data set and no store.

    `path` is a file that `Model.save` wrote, a run's folder, or `"conv4"` for the shipped model.
    """
    where, tensors, metadata = _read(str(path))
    if None in (metadata["settings"]["method"], metadata["settings"]["backbone"]):
        raise InputError(f"{where} was trained with code that is in no file, so it can't be opened here.")
    backbone, spec = backbones.of_saved(where, metadata), metadata["settings"]["method"]
    method = methods.find(own_code.locate(spec, where) if own_code.is_spec(spec) else spec)
    metadata = migrate.with_todays_options(metadata, method.kind.OPTIONS)
    metadata["settings"] |= {"method": method.spec, "backbone": backbone.spec}
    if method.is_own and metadata["row"].get("method_revision") != method.revision:  # other code than trained it
        metadata["row"] = metadata["row"] | {"method_revision": store.digest([metadata["row"], method.revision])}

    s = Settings(**metadata["settings"], precision="float32", device=device)
    words, centres = map(torch.ones, metadata["base_shapes"])
    with seeded(0), weights.fitting(where):
        encoder = backbone.build(s, s.recipe == "fast").eval()
        encoder.load(weights.under("encoder.", tensors))
        blueprint = Blueprint(words, centres, s.layers, s.variant, s.supplementary, s.options)
        head = methods.build(method, with_backbone(blueprint, s, encoder, method.kind)).eval()
        head.load_state_dict(weights.under("head.", tensors))
    if method.is_own:
        trial.declare_uses(head, s, encoder, words.shape[1])
    chosen, seconds = hardware.choose(device), metadata["learned_from"].get("seconds", 0.0)
    return Model(s, place(encoder, chosen), place(head, chosen), metadata, where, seconds)
