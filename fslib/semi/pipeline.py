"""From settings to a trained network, and from that to scores and labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from fslib.core import hardware, store
from fslib.core.training import fit, seeded
from fslib.errors import InputError, unknown
from fslib.fewshot import stages
from fslib.fewshot.evaluation import ci95
from fslib.models.scuttle import Scuttle
from fslib.results import Score
from fslib.semi import pool, recipe
from fslib.semi.config import Settings, settings

PROTOCOLS = ("shuffled", "sorted")


@dataclass(frozen=True, eq=False)
class Model:
    settings: Settings
    data: pool.Pool
    network: Scuttle
    history: pd.DataFrame  # step, loss
    seconds: float


def _shaping(s: Settings) -> dict[str, Any]:
    """The settings that shape this method's network, so that no other one makes it train again."""
    names = ["method", "cnn", "width", "image_size", "steps", "labelled_batch", "augmentation", "mirror", "precision"]
    names += ["unlabelled_batch"] * (s.method != "cnn") + ["kept"] * (s.method in recipe.SELF_TAUGHT)
    names += ["tap", "k", "shift", "gcn_layers"] * (s.method in recipe.WITH_GCN) + ["tap"] * (s.method == "scuttle+")
    return s.pick("seed", *names)


def train(s: Settings, hold_out: bool = True) -> Model:
    """The model for these settings, from the store if it is there. Without `hold_out`, no image is kept back."""
    device, data = hardware.choose(s.device), pool.load(s, hold_out)
    with seeded(s.seed):
        network = recipe.new_network(s, len(data.classes)).to(device)

    def build(work: Path) -> dict[str, Any]:
        facts = fit(recipe.plan(s, data, network), work)
        return facts | {"weights": stages.write_tensors(network.state_dict(), work, "network")}

    key = [stages.REVISIONS["scuttle"], data.digest, len(data.labelled), hold_out, _shaping(s)]
    folder = store.stage("networks", f"{s.method}-{s.cnn}-{data.name}", key, build, s.retrain)
    network.load_state_dict(load_file(folder / "network.safetensors"))
    facts = store.record(folder)
    return Model(s, data, network.eval(), pd.DataFrame(facts["history"]), facts["seconds"])


@torch.no_grad()
def probabilities(model: Model, rows: np.ndarray) -> np.ndarray:
    """(rows, classes). With a GCN, an image's answer depends on which others share its batch."""
    device = next(model.network.parameters()).device
    with hardware.autocast(device, model.settings.precision):
        scores = [model.network(images) for images in recipe.batches(model.settings, model.data, rows, device)]
    return torch.cat(scores).softmax(1).cpu().numpy()


def evaluate(model: Model, protocol: str = "shuffled", split: str | None = None) -> Score:
    """Accuracy on the images of a split, by default `settings.split`. Sorted batches leak labels."""
    s, data = model.settings.but(split=split or model.settings.split), model.data
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    rows = np.random.default_rng(0).permutation(getattr(data, s.split))
    if not len(rows):
        raise InputError("This model was trained with no images held out, so none is left to measure it.")
    if protocol == "sorted":
        rows = rows[data.labels[rows].argsort(kind="stable")]
    right = probabilities(model, rows).argmax(1) == data.labels[rows]
    scores = 100.0 * right[rows.argsort()]  # in one order, so that differences pair by image

    shaping, usual = _shaping(s), settings(s.profile, dataset=s.dataset, cnn=s.cnn)
    changed = [name for name in ("tap", "k", "shift") if name in shaping and shaping[name] != getattr(usual, name)]
    row = s.pick("split", "image_size", "method", "seed", "profile") | {
        "dataset": data.name,
        "backbone": s.cnn,
        "pretraining": "none",
        "variant": ", ".join(f"{name}={shaping[name]}" for name in changed),
        "layers": shaping.get("gcn_layers", 0),
        "protocol": protocol,
        "n_labels": len(data.labelled),
        "episodes": len(scores),
        "accuracy": float(scores.mean()),
        "ci95": ci95(scores),
        "train_seconds": model.seconds,
        "device": hardware.describe(next(model.network.parameters()).device),
        "commit": store.commit(),
    }
    others = shaping | s.pick("test_batch") | {"data": data.digest}
    return Score(row | {"settings": {name: others[name] for name in others if name not in row}}, scores)


def measure(s: Settings, protocols: Iterable[str] = ("shuffled",)) -> list[Score]:
    """Train and evaluate with `s.seeds` seeds, each of which draws its own labels."""
    models = [train(s.but(seed=s.seed + offset)) for offset in range(s.seeds)]
    return [evaluate(model, protocol) for protocol in protocols for model in models]


def predict(model: Model) -> pd.DataFrame:
    """Path, label and probability for each image that came without a label."""
    data = model.data
    if not data.files:
        raise InputError("There are no images to label. Set `unlabelled` to their folder.")
    order = np.random.default_rng(0).permutation(len(data.files))  # folders may be sorted by class
    found = probabilities(model, len(data.labels) + order)[order.argsort()]
    labels = [data.classes[number] for number in found.argmax(1)]
    return pd.DataFrame({"path": data.files, "label": labels, "probability": found.max(1).astype(float).round(4)})
