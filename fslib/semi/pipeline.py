"""From settings to a trained network, and from that to scores and labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fslib.core import config, hardware, store, weights
from fslib.core.training import OnPoint, fit, seeded
from fslib.errors import InputError, unknown
from fslib.models.scuttle import Scuttle
from fslib.results import Score
from fslib.semi import pool, recipe
from fslib.semi.config import READS, Settings, settings

REVISION = 1  # goes up when training's behaviour changes, so that older results are not reused
NETWORK = "network.safetensors"
PROTOCOLS = ("shuffled", "sorted")


@dataclass(frozen=True, eq=False)
class Model:
    settings: Settings
    data: pool.Pool
    network: Scuttle
    history: pd.DataFrame  # step, loss
    seconds: float


def identity(s: Settings, data: pool.Pool, *later: str) -> dict[str, Any]:
    """All that could change the trained network, and with `later="scores"` its accuracy."""
    read = [*READS[s.method], "width" if s.cnn == "cnn3" else "stem"]
    facts = {"revisions": {"scuttle": REVISION}, "data": data.digest, "n_labels": len(data.labelled)}
    return config.affecting(s, ["network", "head", *later], read) | facts


def _former_key(s: Settings, data: pool.Pool, hold_out: bool) -> list[Any] | None:
    """The key that this network had in the first stores, if they could hold it."""
    now, since = identity(s, data), {"optimiser": "auto", "stem": "imagenet", "graph": "sample"}
    if any(now.get(name, value) != value for name, value in since.items()):
        return None
    names = [name for name in now if name not in (*since, "n_labels")]
    return [REVISION, data.digest, len(data.labelled), hold_out, s.pick("width", *names)]


def train(s: Settings, hold_out: bool = True, *, on_progress: OnPoint | None = None) -> Model:
    """The model for these settings, from the store if it is there. Without `hold_out`, no image is kept back.

    `on_progress` gets each point of the history as it is made.
    """
    device, data = hardware.choose(s.device), pool.load(s, hold_out)
    with seeded(s.seed):
        network = hardware.place(recipe.new_network(s, len(data.classes)), device)

    def build(work: Path) -> dict[str, Any]:
        facts = fit(recipe.plan(s, data, network), work, on_progress)
        return facts | {"weights": weights.write(network.state_dict(), work / NETWORK)}

    label, former = f"{s.method}-{s.cnn}-{data.name}", _former_key(s, data, hold_out)
    folder = store.stage("networks", label, identity(s, data), build, config.retraining(s), [NETWORK], former)
    network.load_state_dict(weights.read(folder / NETWORK))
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

    found, usual = identity(s, data, "scores"), settings(s.profile, dataset=s.dataset, cnn=s.cnn)
    changed = [name for name in ("tap", "k", "shift") if name in found and found[name] != getattr(usual, name)]
    description = {
        "dataset": data.name,
        "backbone": s.cnn,
        "pretraining": "none",
        "variant": ", ".join(f"{name}={found[name]}" for name in changed),
        "layers": found.get("gcn_layers", 0),
        "protocol": protocol,
        "train_seconds": model.seconds,
        "device": hardware.describe(next(model.network.parameters()).device, s.precision),
        "profile": s.profile,
        "commit": store.commit(),
    }
    return Score.of(found | description, scores)


def measure(s: Settings, protocols: Iterable[str] = ("shuffled",)) -> list[Score]:
    """Train and evaluate with `s.seeds` seeds, each of which draws its own labels."""
    protocols = [protocols] if isinstance(protocols, str) else list(protocols)
    for protocol in protocols:
        if protocol not in PROTOCOLS:
            raise unknown("protocol", str(protocol), PROTOCOLS)
    s = config.in_one_run(s)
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
