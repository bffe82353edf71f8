"""What the notebooks share: their first and last steps, and the pictures that they draw."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fslib.bench import methods, own_code, store
from fslib.bench.config import Common, affecting, tell_never_used
from fslib.bench.datasets import classes, words
from fslib.bench.datasets.images import decode
from fslib.bench.experiment import check_splits, resolve
from fslib.bench.model import Model
from fslib.bench.model_file import FILE
from fslib.bench.notebook.backbone import new_encoder, pretrain_on
from fslib.bench.notebook.plans import check, search_of
from fslib.bench.notebook.session import notebook_settings as notebook_settings
from fslib.bench.parameters import out_folder
from fslib.bench.pipeline import search
from fslib.bench.progress import progress
from fslib.bench.report.markup import Table
from fslib.bench.report.pictures import Graph, bars, curves, flow_charts, graphs, heat_map, image_grid
from fslib.bench.results import Results
from fslib.bench.results.merging import ANY_PROTOCOL, add_trials
from fslib.bench.results.table import locked
from fslib.bench.semi.pool import split_by_image
from fslib.bench.settings import Settings
from fslib.bench.shipped import SHIPPED
from fslib.bench.stages import trained_model
from fslib.bench.start_from import load_data
from fslib.episodes import EVALUATION_SEED, Episodes
from fslib.models import BACKBONES, HybridPlus

__all__ = [
    "Graph",
    "Table",
    "bars",
    "can_train_end_to_end",
    "check",
    "check_splits",
    "curves",
    "decode",
    "evaluated_episode",
    "fitting_shots",
    "flow_charts",
    "graphs",
    "heat_map",
    "image_grid",
    "keep",
    "load_data",
    "measured",
    "new_encoder",
    "pretrain_on",
    "progress",
    "settings_using",
    "shipped",
    "split_by_image",
    "train_with",
    "tuned",
    "version",
    "word_vectors",
    "written",
]


def written(s: Common) -> None:
    """Say which files the notebook has written to `s.out` since it read its settings."""
    tell_never_used(s)
    out = out_folder(s).resolve()
    paths = [path.relative_to(out) for path in store.written if path.is_relative_to(out)]
    names = sorted({f"{path.parts[0]}/" if path.parts[0] in ("scores", "code") else str(path) for path in paths})
    print(f"Wrote to {s.out}: {', '.join(names)}." if names else "This notebook wrote no results.")


def measured() -> Results:
    """The results that come with fslib."""
    return Results(SHIPPED / "figures")


def shipped(name: str) -> Path:
    """A file that comes with fslib, by its path in the project, such as `data/README.md`."""
    return SHIPPED / name


def version() -> str:
    """The commit of this code, or the version of an installed copy."""
    return store.commit()


def word_vectors(names: pd.DataFrame | Sequence[str], source: str = "glove") -> tuple[pd.DataFrame, torch.Tensor]:
    """A table of how each class was read, and the (classes, W) unit vectors.

    `names` is a set's table of `classes` or a list of names, and `source` a value of the setting `words`.
    """
    table, vectors = words.resolve(names if isinstance(names, pd.DataFrame) else classes.describe(names, {}), source)
    return table, torch.from_numpy(vectors)


def evaluated_episode(s: Settings, number: int, protocol: str = "balanced") -> Episodes:
    """The episode that has this `number` in `Score.scores` and `Score.predictions`, as a batch of one."""
    return load_data(s).samplers[s.split].draw(EVALUATION_SEED, [number], s.n_way, s.n_shot, s.n_query, protocol)


def fitting_shots(s: Settings) -> list[int]:
    """The shots to compare by default: `n_shot` if it was chosen, or else those of 1 and 5 that the set can supply."""
    if s.is_chosen("n_shot"):
        return [s.n_shot]
    if (smallest := np.bincount(load_data(s).labels).min()) >= 5 + s.n_query:
        return [1, 5]
    print(f"The smallest class has {smallest} images, too few for 5 shots.")
    return [1]


def settings_using(s: Settings, name: str) -> Settings:
    """`s` if its method uses the setting `name`, which a notebook varies. Otherwise the same with `hybrid`."""
    if name in methods.used(methods.find(s.method), s.but(variant="full")):
        return s
    print(f"{s.method} has no `{name}` to vary, so this notebook studies hybrid.")
    return s.but(method="hybrid", options={})


def setup_name(s: Settings) -> str:
    """A search's setup or backbone, with the settings that were changed. So it replaces no other search."""
    usual = Settings.of(s.profile, **s.pick("dataset", "setup", "recipe", "backbone", "method", "n_shot"))
    found = affecting(s, ["network", "features", "head"], Settings.model_fields)
    changed = [f"{name}={value}" for name, value in found.items() if value != getattr(usual, name)]
    profile = [f"profile={s.profile}"] if s.profile in ("paper", "gpu") else []
    return ", ".join([s.setup or s.backbone, *profile, *changed])


def tuned(s: Settings, results: Results, protocol: str | None = None, **test: Any) -> tuple[Settings, pd.DataFrame]:
    """Settings with their method's best options on validation classes, and the winning line of the search.

    A method that reads the other queries is searched for the `protocol`, if one is given. All that the search tried
    is stored in `results`. Without a grid there is no search. Further keywords shape the episodes, as for `evaluate`.
    """
    method = methods.find(s.method)
    grid, protocols = search_of(s, method, protocol)
    if not grid:
        return s, pd.DataFrame()
    protocols = [protocol] if protocol and test else protocols
    best, tried = search(s, grid, protocols=protocols, test=test)
    searched = ", ".join([setup_name(s), *(f"{name}={value}" for name, value in test.items())])
    tried = tried.assign(backbone=searched, n_shot=s.n_shot, method=method.name)
    tried["protocol"] = protocol if len(protocols) == 1 else ANY_PROTOCOL
    add_trials(results, load_data(s).name, tried)
    return best, tried.nlargest(1, "accuracy")


def can_train_end_to_end(s: Settings) -> bool:
    """Whether the paper's loop suits these settings: none chooses our recipe, an optimiser or anything pretrained."""
    e, is_fast = resolve(s.but(recipe="fast")), s.recipe == "fast" and (s.is_chosen("recipe") or s.setup)
    has_optimiser = any(value is not None for name, value in s if name.startswith("backbone_"))
    is_pretrained = e.backbone.frozen or not (s.backbone in BACKBONES or own_code.is_spec(s.backbone))
    needs_features = e.method.kind.INPUT != "vectors" or issubclass(e.method.kind, HybridPlus)
    return not (is_fast or has_optimiser or is_pretrained or needs_features)


def train_with(loop: Callable[..., list[dict[str, float]]], s: Settings) -> Model:
    """The model that `loop(encoder, head, data, names, s, checkpoint)` trains end to end. It returns the history.

    The model is stored under the loop's code and the values that it names. `checkpoint` is a file for `torch.save`.
    """
    return trained_model(resolve(s.but(recipe="paper"), loop=loop))


def keep(model: Model) -> Path:
    """Save a model in the run's models/, and as the run's own model. Returns the first, which is never replaced."""
    folder, latest = out_folder(model.settings) / "models", out_folder(model.settings) / FILE
    path = model.save(folder / f"{model.folder.name}.safetensors")
    with locked(latest.parent):
        if latest.exists():
            content = latest.read_bytes()
            if not any(content == other.read_bytes() for other in folder.glob("*.safetensors")):
                latest.rename(folder / f"earlier-{store.digest(content)}.safetensors")
        model.save(latest)
    return path
