"""Opening a trained model by its name, file or folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fslib.core import store, weights
from fslib.core.training import seeded
from fslib.datasets import words
from fslib.datasets.classes import BUNDLED
from fslib.errors import InputError, unknown
from fslib.fewshot import backbones, methods, model_file
from fslib.fewshot.config import Settings
from fslib.fewshot.recipes import RECIPES
from fslib.models.encoder import Encoder
from fslib.models.head import Blueprint, Head
from fslib.models.hub import EXTERNAL

SHIPPED = ("conv4",)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    settings: Settings
    source_size: int  # images are decoded at this size, as the training set was
    encoder: Encoder
    head: Head
    learned_from: str  # the names of the sets, where the file records them
    word_width: int
    words_digest: str  # of the file of vectors that it was trained with, if any

    def check_words(self) -> None:
        """Its head would misread other vectors."""
        file = self.settings.words
        if self.words_digest and not Path(file).is_file():
            raise InputError(f"{self.path} was trained with the words in {file}, which is missing.")
        if self.words_digest and words.file_digest(file) != self.words_digest:
            raise InputError(f"{file} has changed since {self.path} was trained with it. Restore it, or train again.")


def _read(model: str) -> tuple[Path, dict[str, torch.Tensor], dict[str, Any]]:
    path = BUNDLED / f"{model}.safetensors" if model in SHIPPED else Path(model).expanduser()
    for folder in (path, store.home() / "heads" / model):
        if (folder / "stage.json").is_file():
            return folder, *model_file.from_stage(folder.resolve())
    if not path.exists():
        raise unknown("model, file or run", model, [*SHIPPED, *EXTERNAL])
    path = path / model_file.FILE if path.is_dir() else path
    return path, *model_file.read(path)


def load(model: str | Path) -> Checkpoint:
    """A shipped model by name, a saved file, a run's folder, or a head of the store."""
    path, tensors, facts = _read(str(model))
    if None in (facts["settings"]["method"], facts["settings"]["backbone"]):
        raise InputError(f"{path} was trained with code that is in no file, so it can't be opened here.")
    backbone = backbones.of_saved(path, facts)
    s = Settings(**facts["settings"], precision="float32")
    model_file.check_code(path, facts, s.method)
    base_words, centres = (torch.zeros(shape) for shape in facts["base_shapes"])
    with seeded(0):
        encoder = backbone.build(s, not RECIPES[s.recipe].END_TO_END)
        blueprint = Blueprint(base_words, centres, s.layers, s.variant, s.supplementary, s.options)
        head = methods.find(s.method).build(blueprint)
    encoder.load(weights.under("encoder.", tensors))
    head.load_state_dict(weights.under("head.", tensors))
    if methods.find(s.method).is_own:
        methods.declare_uses(head, blueprint, n_way=5, n_shot=1)
    sets = ", ".join(facts.get("learned_from", {}).get("sets", []))
    about_words = base_words.shape[1], facts.get("words_digest", "")
    return Checkpoint(path, s, facts["source_size"], encoder.eval(), head.eval(), sets, *about_words)
