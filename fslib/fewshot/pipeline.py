"""From settings to a model, and from a model to scores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor

from fslib.core import hardware, parallel, store
from fslib.datasets import prepared, words
from fslib.datasets.episodes import PROTOCOLS
from fslib.datasets.prepared import ImageSet
from fslib.errors import InputError, unknown
from fslib.fewshot import stages
from fslib.fewshot.config import Settings
from fslib.fewshot.evaluation import Features, accuracies, ci95
from fslib.models import HEADS
from fslib.models.head import Head
from fslib.models.pretrained import EXTERNAL
from fslib.results import Score

EVALUATION_SEED = 2**41  # every method, whatever its own seed, meets the same episodes
EPISODES_A_DRAW = 2000


@dataclass(frozen=True, eq=False)
class Model:
    """A trained head with the features that it reads. `folder` is None for a head defined in a cell."""

    settings: Settings
    data: ImageSet
    head: Head
    features: Features
    folder: Path | None
    history: pd.DataFrame  # stage, step, loss, accuracy (on validation classes)
    seconds: float  # of training, backbone included


def train(s: Settings, head: type[Head] | None = None) -> Model:
    """The model for these settings. What the store holds is reused, and what is missing is computed.

    `head` is a class of your own in place of `s.method`. It is trained afresh each time.
    """
    data, names = _inputs(s)
    if head and s.recipe != "fast":
        raise InputError("A head of your own trains on cached features: set recipe=fast.")
    network = stages.network_stage(s, data, names)
    feature_folder = stages.feature_stage(s, data, network)
    view = Features(stages.vectors(feature_folder, names.device), names)
    module, folder = stages.new_head(s, data, view, head), None
    if head:
        facts = stages.finish_head(s, data, module, view, None)
    else:
        folder = stages.head_stage(s, data, view, network, feature_folder)
        module.load_state_dict(load_file(folder / "head.safetensors"))
        facts = store.record(folder)
    records = {"backbone": store.record(network), "head": facts}
    history = pd.DataFrame([{"stage": name, **point} for name in records for point in records[name]["history"]])
    return Model(s, data, module.eval(), view, folder, history, sum(record["seconds"] for record in records.values()))


def evaluate(model: Model, protocol: str = "balanced", split: str | None = None) -> Score:
    """A model's accuracy on the episodes of a split, by default `settings.split`."""
    s = model.settings.but(split=split or model.settings.split)
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)

    def build(work: Path | None) -> dict[str, Any]:
        sampler, scores = model.data.samplers[s.split], []
        for indices in np.split(np.arange(s.episodes), range(EPISODES_A_DRAW, s.episodes, EPISODES_A_DRAW)):
            episodes = sampler.draw(EVALUATION_SEED, indices, s.n_way, s.n_shot, s.n_query, protocol)
            scores += accuracies(model.head, model.features, episodes, protocol == "inductive").tolist()
        return {"scores": scores, "commit": store.commit(), "device": hardware.describe(model.features.device)}

    if model.folder:
        parent = [stages.REVISIONS["scores"], model.folder.name, stages.identity(model.folder)]
        key = [*parent, protocol, s.split, s.episodes]
        facts = store.record(store.stage("scores", f"{s.method}-{protocol}", key, build, s.retrain))
    else:
        facts = build(None)
    scores = np.array(facts["scores"])
    measured = {"protocol": protocol, "accuracy": float(scores.mean()), "ci95": ci95(scores)}
    return Score(_description(model, s) | measured | {name: facts[name] for name in ("commit", "device")}, scores)


def _description(model: Model, s: Settings) -> dict[str, Any]:
    """The columns of results.csv that say what was evaluated."""
    row = s.pick("split", "image_size", "backbone", "recipe", "n_way", "n_shot", "n_query", "seed", "episodes")
    if model.folder and s.method.startswith("hybrid"):
        row |= s.pick("variant", "layers")
    others = s.pick(*stages.NETWORK_SETTINGS, *stages.RECIPE_SETTINGS[s.recipe], "views", "head_steps")
    others |= s.pick("supplementary", "train_queries", "val_episodes")
    others |= {"words": Path(s.words).name, "options": model.head.options, "data": model.data.digest}
    return row | {
        "dataset": model.data.name,
        "pretraining": "external" if s.backbone in EXTERNAL else "none" if s.recipe == "paper" else "base-classes",
        "method": s.method if model.folder else type(model.head).__name__,
        "train_seconds": model.seconds,
        "profile": s.profile,
        "settings": {name: value for name, value in others.items() if name not in row},
    }


def measure(s: Settings, protocols: Iterable[str] = ("balanced",)) -> list[Score]:
    """Train and evaluate with `s.seeds` seeds. A head with nothing to train needs one."""
    first = train(s)
    seeds = s.seeds if s.recipe == "paper" or list(first.head.parameters()) else 1
    models = [first, *(train(s.but(seed=s.seed + offset)) for offset in range(1, seeds))]
    return [evaluate(model, protocol) for protocol in protocols for model in models]


def search(s: Settings, grid: Mapping[str, Sequence[float]]) -> tuple[Settings, pd.DataFrame]:
    """The settings whose `options` do best on validation classes, and the accuracy of each candidate."""
    candidates = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    models = (train(s.but(options=s.options | options, episodes=s.val_episodes)) for options in candidates)
    found = [np.mean([evaluate(m, p, "val").scores for p in ("balanced", "unbalanced")]) for m in models]
    best = s.but(options=s.options | candidates[int(np.argmax(found))])
    return best, pd.DataFrame({"options": [str(options) for options in candidates], "accuracy": found})


def train_together(s: Settings) -> Path:
    """Train the network stage with the other processes that torchrun started."""
    data, names = _inputs(s)
    with parallel.group(names.device):
        return stages.network_stage(s, data, names.to(hardware.choose(s.device)))


def _inputs(s: Settings) -> tuple[ImageSet, Tensor]:
    """The set and its classes' word vectors, once everything that could stop the run later is checked."""
    device, data = hardware.choose(s.device), prepared.load(s.dataset)
    hardware.check_graph(s.n_way * (s.n_shot + max(s.n_query, s.train_queries)), s.layers, device)
    for split, sampler in data.samplers.items():
        sampler.check(s.n_way, s.n_shot, s.train_queries if split == "train" else s.n_query)
    if s.recipe == "paper" and (s.method == "hybrid+" or s.backbone in ("conv4+", *EXTERNAL)):
        raise InputError(f"{s.method} on {s.backbone} is built on pretraining: set recipe=fast.")
    names = words.class_vectors(data.classes, s.words)
    HEADS[s.method].resolve(s.options)
    if s.variant == "wrong-names":  # each class takes the name of the next in a fixed random ring
        ring = np.random.default_rng(0).permutation(len(names))
        names[ring] = names[np.roll(ring, 1)]
    return data, torch.from_numpy(names).to(device)
