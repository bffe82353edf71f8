"""From settings to a trained network, and from that to scores and labels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from fslib.augment import resize
from fslib.bench import code_digest, config, hardware, migrate, store, weights
from fslib.bench.progress import progress
from fslib.bench.results import Score
from fslib.bench.semi import pool
from fslib.bench.semi.config import OF_TORCHVISION, USES, Settings, settings
from fslib.bench.semi.networks import deep_cnn
from fslib.bench.semi.training import new_network, train_network
from fslib.devices import autocast, place, seeded, send
from fslib.errors import InputError, unknown
from fslib.models.scuttle import Scuttle, cnn3
from fslib.training import train_scuttle

REVISION = 1  # goes up when training's behaviour changes, so that its rows are told apart
NETWORK = "network.safetensors"
PROTOCOLS = ("shuffled", "sorted")


@dataclass(frozen=True, eq=False)
class Model:
    settings: Settings
    data: pool.Pool
    network: Scuttle
    history: pd.DataFrame  # step, loss
    seconds: float
    code: str = ""  # the digest of the code behind it


def identity(s: Settings, data: pool.Pool, *later: str) -> dict[str, Any]:
    """All that could change the trained network, and with `later="scores"` its accuracy."""
    used = [*USES[s.method]]
    used += ["width"] if s.cnn == "cnn3" else []
    used += ["stem"] if s.cnn in OF_TORCHVISION else []
    used += [] if s.augmentation == "none" else ["mirror"]
    known = {"revisions": {"scuttle": REVISION}, "data": data.digest, "n_labels": len(data.labelled)}
    return config.affecting(s, ["network", "head", *later], used) | known


def code_of(s: Settings, network: Scuttle) -> str:
    """The digest of the code that trains a network."""
    return code_digest.of_ours(network, train_scuttle, train_network, cnn3 if s.cnn == "cnn3" else deep_cnn)


def train(
    s: Settings, hold_out: bool = True, *, on_progress: Callable[[dict[str, Any]], object] | None = None
) -> Model:
    """The model for these settings, from the store if it is there. Without `hold_out`, no image is kept back.

    `on_progress` gets each point of the history as it is made.
    """
    device, data = hardware.choose(s.device), pool.load(s, hold_out)
    config.tell_unused(s, f"{s.method} on {s.cnn}", config.unused(s, identity(s, data, "scores")))
    with seeded(s.seed):
        network = place(new_network(s, len(data.classes)), device)

    label, key = f"{s.method}-{s.cnn}-{data.name}", identity(s, data)
    code = code_of(s, network)
    older_keys = migrate.semi_keys(key, s.model_dump(), hold_out)
    with store.stage("networks", label, key, code, config.retraining(s), older_keys) as stage:
        if stage.missing:
            bar = partial(progress, label=f"training {s.method}")
            run = train_network(s, data, network, checkpoint=stage.checkpoint, on_progress=on_progress, progress=bar)
            stage.record |= {"history": run.history, "seconds": run.seconds}
            stage.record["weights"] = weights.write(network.state_dict(), stage.folder / NETWORK)
    network.load_state_dict(weights.read(stage.folder / NETWORK))
    return Model(s, data, network.eval(), pd.DataFrame(stage.record["history"]), stage.record["seconds"], code)


def _batches(model: Model, rows: np.ndarray) -> Iterator[torch.Tensor]:
    """The network's input for some rows, in their order, `test_batch` at a time."""
    s, device = model.settings, next(model.network.parameters()).device
    for start in range(0, len(rows), s.test_batch):
        yield resize(send(model.data.images[rows[start : start + s.test_batch]], device), s.image_size)


@torch.no_grad()
def probabilities(model: Model, rows: np.ndarray) -> np.ndarray:
    """(rows, classes). With a GCN, an image's answer depends on which others share its batch."""
    device = next(model.network.parameters()).device
    with hardware.fast(model.settings.precision), autocast(device, model.settings.precision):
        scores = [model.network(images) for images in _batches(model, rows)]
    return torch.cat(scores).softmax(1).cpu().numpy()


@torch.no_grad()
def hidden_layers(model: Model, rows: np.ndarray) -> list[torch.Tensor]:
    """For each hidden layer of the CNN, the flattened features (len(rows), any) of some `rows` of `model.data`."""
    tapped = [[z.flatten(1).cpu() for z in model.network.cnn(images)[1]] for images in _batches(model, rows)]
    return [torch.cat(layer) for layer in zip(*tapped, strict=True)]


def evaluate(model: Model, protocol: str = "shuffled", split: str | None = None) -> Score:
    """The `Score` on a `split`. The `protocol` is `shuffled`, or `sorted` by class, which leaks labels."""
    s, data = model.settings.but(split=split or model.settings.split), model.data
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    rows = np.random.default_rng(0).permutation(getattr(data, s.split))
    if not len(rows):
        raise InputError("This model was trained with no images held out, so none is left to measure it.")
    if protocol == "sorted":
        rows = rows[data.labels[rows].argsort(kind="stable")]
    beliefs, rows = probabilities(model, rows)[rows.argsort()], np.sort(rows)  # so that differences pair by image
    ids = np.array(data.classes, object)
    predictions = pd.DataFrame({"episode": range(len(rows)), "image": rows, "label": ids[data.labels[rows]]})
    predictions = predictions.assign(predicted=ids[beliefs.argmax(1)], probability=beliefs.max(1))
    scores = 100.0 * (beliefs.argmax(1) == data.labels[rows])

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
    } | ({"copies_left_out": data.copies[s.split]} if data.copies[s.split] else {})
    return Score.of(found | description, scores, predictions.copy, model.code)


def measure(s: Settings, protocols: Iterable[str] = ("shuffled",)) -> list[Score]:
    """Train and evaluate with `s.seeds` seeds, each of which draws its own labels."""
    protocols = [protocols] if isinstance(protocols, str) else list(protocols)
    for protocol in protocols:
        if protocol not in PROTOCOLS:
            raise unknown("protocol", str(protocol), PROTOCOLS)
    s = config.in_one_pass(config.in_one_run(s))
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
