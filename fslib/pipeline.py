"""Settings to scores, through four cached stages: network, features, head, scores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor, nn

from fslib import features, hardware, parallel, recipes, store
from fslib.config import Settings
from fslib.datasets import prepared, words
from fslib.datasets.prepared import ImageSet
from fslib.errors import InputError
from fslib.evaluation import Features, accuracies, calibrate, ci95
from fslib.models import HEADS
from fslib.models.encoder import Encoder, new_encoder
from fslib.models.head import Blueprint, Head
from fslib.models.pretrained import EXTERNAL
from fslib.results import Score
from fslib.training import fit, seeded

# A stage's number goes up when its behaviour changes, so that the store's older copies are not reused.
REVISIONS = {"network": 1, "features": 1, "head": 1, "scores": 1}
EVALUATION_SEED = 2**41  # every method, whatever its own seed, meets the same episodes
UNTRAINED: dict[str, Any] = {"history": [], "seconds": 0.0}
HEAD_SETTINGS = ("method", "variant", "layers", "supplementary", "options", "train_queries", "seed")
SHAPE_SETTINGS = ("n_way", "n_shot", "n_query", "val_episodes")
NETWORK_SETTINGS = ("recipe", "backbone", "width", "stride", "crop_size", "precision")
RECIPE_SETTINGS = {
    "fast": ("epochs", "batch_size"),
    "paper": ("train_episodes", "decay_episodes", "episode_batch", "patience", "image_size", "views"),
}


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
    network_folder = network(s, data, names)
    feature_folder = _features(s, data, network_folder)
    view = Features(_vectors(feature_folder, _identity(feature_folder), names.device), names)
    model = _new_head(s, data, view, head)

    def build(work: Path | None) -> dict[str, Any]:
        facts = dict(UNTRAINED)
        if s.recipe == "paper":
            model.load_state_dict(read_weights(network_folder / "head.safetensors"))
        elif any(True for _ in model.parameters()):
            facts = fit(recipes.head_training(s, data, model, view), work)
        calibrate(model, view, recipes.validation_episodes(s, data))
        if work:
            facts["weights"] = _write_weights(model.state_dict(), work / "head.safetensors")
        base = len(data.samplers["train"].classes)
        return facts | {  # what fslib.checkpoint needs to rebuild the model
            "features": feature_folder.name,
            "settings": s.model_dump(mode="json"),
            "source_size": max(s.image_size, data.images.shape[1]) if s.backbone in EXTERNAL else data.images.shape[1],
            "base_shapes": [[base, names.shape[1]], [base, view.vectors.shape[1]]],
        }

    folder = None
    if head is None:
        key = [REVISIONS["head"], _identity(feature_folder), _names_key(names)]
        key += [s.pick("head_steps", *HEAD_SETTINGS, *SHAPE_SETTINGS)]
        folder = store.stage("heads", f"{s.method}-{s.backbone}-{data.name}-{s.n_shot}shot", key, build, s.retrain)
        model.load_state_dict(read_weights(folder / "head.safetensors"))
    records = {
        "backbone": store.record(network_folder),
        "head": store.record(folder) if folder else build(None),
    }
    history = pd.DataFrame([{"stage": name, **point} for name in records for point in records[name]["history"]])
    return Model(s, data, model.eval(), view, folder, history, sum(record["seconds"] for record in records.values()))


def evaluate(model: Model, protocol: str = "balanced", split: str | None = None) -> Score:
    """A model's accuracy on the episodes of a split, by default `settings.split`."""
    s = model.settings.but(split=split or model.settings.split)

    def build(work: Path | None) -> dict[str, Any]:
        sampler, scores = model.data.samplers[s.split], []
        for start in range(0, s.episodes, 2000):
            indices = range(start, min(start + 2000, s.episodes))
            episodes = sampler.draw(EVALUATION_SEED, indices, s.n_way, s.n_shot, s.n_query, protocol)
            scores += accuracies(model.head, model.features, episodes, protocol == "inductive").tolist()
        return {
            "scores": scores,
            "commit": store.commit(),
            "device": hardware.describe(model.features.device),
        }

    if model.folder:
        key = [REVISIONS["scores"], model.folder.name, _identity(model.folder), protocol, s.split, s.episodes]
        facts = store.record(store.stage("scores", f"{s.method}-{protocol}", key, build, s.retrain))
    else:
        facts = build(None)
    scores = np.array(facts["scores"])
    details = s.pick(
        "width", "stride", "views", "crop_size", "precision", "supplementary", "train_queries", "head_steps"
    )
    details |= s.pick(*RECIPE_SETTINGS[s.recipe]) | {
        "words": Path(s.words).name,
        "options": model.head.options,
    }
    row = s.pick("split", "image_size", "backbone", "recipe", "n_way", "n_shot", "n_query", "seed", "profile") | {
        "dataset": model.data.name,
        "pretraining": "external" if s.backbone in EXTERNAL else "none" if s.recipe == "paper" else "base-classes",
        "method": s.method if model.folder else type(model.head).__name__,
        "variant": s.variant if s.method.startswith("hybrid") and model.folder else None,
        "layers": s.layers if s.method.startswith("hybrid") and model.folder else None,
        "protocol": protocol,
        "episodes": s.episodes,
        "accuracy": scores.mean(),
        "ci95": ci95(scores),
        "train_seconds": model.seconds,
        "device": facts["device"],
        "commit": facts["commit"],
        "settings": details | {"data": model.data.digest},
    }
    return Score(row, scores)


def measure(s: Settings, protocols: Iterable[str] = ("balanced",)) -> list[Score]:
    """Train and evaluate with `s.seeds` seeds. A head with nothing to train needs one."""
    first = train(s)
    seeds = s.seeds if s.recipe == "paper" or any(True for _ in first.head.parameters()) else 1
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
        return network(s, data, names.to(hardware.choose(s.device)))


def network(s: Settings, data: ImageSet, names: Tensor) -> Path:
    """The stage that trains the backbone: by itself (`fast`), or together with the head (`paper`)."""
    device, key = (
        names.device,
        [REVISIONS["network"], data.digest, s.pick(*NETWORK_SETTINGS, *RECIPE_SETTINGS[s.recipe])],
    )
    if s.recipe == "paper":
        key += [REVISIONS["head"], _names_key(names), s.pick(*HEAD_SETTINGS, *SHAPE_SETTINGS)]

    def build(work: Path) -> dict[str, Any]:
        parts: dict[str, nn.Module] = {}
        facts = dict(UNTRAINED)
        with seeded(s.seed if s.recipe == "paper" else 0):  # under `fast`, all seeds share one backbone
            parts["encoder"] = encoder = _new_encoder(s).to(device)
            if s.recipe == "paper":
                blank = Features(torch.zeros(1, encoder.width, device=device).expand(len(data.labels), -1), names)
                parts["head"] = head = _new_head(s, data, blank)
                facts = fit(recipes.episodic_training(s, data, encoder, head, names), work)
            elif s.backbone not in EXTERNAL:
                facts = fit(recipes.pretraining(s, data, encoder, device), work)
        if parallel.is_leader():
            facts["weights"] = [_write_weights(parts[n].state_dict(), work / f"{n}.safetensors") for n in parts]
        return facts | {"device": hardware.describe(device), "processes": parallel.size()}

    return store.stage("networks", f"{s.backbone}-{data.name}", key, build, s.retrain)


def _features(s: Settings, data: ImageSet, network_folder: Path) -> Path:
    def build(work: Path) -> dict[str, Any]:
        encoder = _new_encoder(s).to(hardware.choose(s.device))
        weights = read_weights(network_folder / "encoder.safetensors")
        if s.recipe == "fast":  # pretraining leaves the last map untouched
            encoder.load_state_dict(weights | encoder.last.state_dict(prefix="last."))
            features.fit_whitening(s, encoder, data)
        else:
            encoder.load_state_dict(weights)
        _write_weights(encoder.state_dict(), work / "encoder.safetensors")
        vectors = features.extract(s, encoder, data.images)
        return {"weights": _write_weights({"vectors": vectors.half()}, work / "features.safetensors")}

    key = [REVISIONS["features"], network_folder.name, _identity(network_folder), s.image_size, s.views]
    return store.stage("features", f"{s.backbone}-{data.name}", key, build, s.retrain)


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


def _new_encoder(s: Settings) -> Encoder:
    return new_encoder(s.backbone, s.width, s.stride, s.recipe)


def _new_head(s: Settings, data: ImageSet, view: Features, kind: Callable[[Blueprint], Head] | None = None) -> Head:
    sampler = data.samplers["train"]
    rows = [sampler.rows[start : start + size] for start, size in zip(sampler.starts, sampler.sizes, strict=True)]
    centres = torch.stack([view.vectors[members].mean(0) for members in rows])
    blueprint = Blueprint(view.names[sampler.classes], centres, s.layers, s.variant, s.supplementary, s.options)
    with seeded(s.seed):
        return (kind or HEADS[s.method])(blueprint).to(view.device)


def _names_key(names: Tensor) -> str:
    return store.digest(names.cpu().numpy().tobytes())


def _identity(folder: Path) -> str:
    """A digest of what a stage made. Keyed on it, a child is redone when a retrained parent differs."""
    return str(store.record(folder)["weights"])


@lru_cache(2)
def _vectors(folder: Path, identity: str, device: torch.device) -> Tensor:
    return read_weights(folder / "features.safetensors")["vectors"].to(device).float()


def read_weights(path: Path) -> dict[str, Tensor]:
    return safetensors.torch.load_file(path)


def _write_weights(tensors: Mapping[str, Tensor], path: Path) -> str:
    content = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    with store.atomic(path) as temporary:
        temporary.write_bytes(content)
    return store.digest(content)
