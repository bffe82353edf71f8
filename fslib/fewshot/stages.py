"""The cached stages of a model: network, features, head. Each is keyed by its settings and its parent."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fslib.core import hardware, parallel, store
from fslib.core.training import fit, seeded
from fslib.datasets.prepared import ImageSet
from fslib.fewshot import features, recipes
from fslib.fewshot.config import Settings
from fslib.fewshot.evaluation import Features, calibrate
from fslib.models import HEADS
from fslib.models.encoder import new_encoder
from fslib.models.head import Blueprint, Head
from fslib.models.pretrained import EXTERNAL

# A stage's number goes up when its behaviour changes, so that the store's older copies are not reused.
REVISIONS = {"network": 2, "features": 1, "head": 2, "scores": 1, "scuttle": 1}
UNTRAINED: dict[str, Any] = {"history": [], "seconds": 0.0}
HEAD_SETTINGS = ("method", "variant", "layers", "supplementary", "options", "train_queries", "seed")
SHAPE_SETTINGS = ("n_way", "n_shot", "n_query", "val_episodes")
NETWORK_SETTINGS = ("recipe", "backbone", "width", "stride", "crop_size", "precision")
RECIPE_SETTINGS = {
    "fast": ("epochs", "batch_size"),
    "paper": ("train_episodes", "decay_episodes", "episode_batch", "patience", "image_size", "views"),
}


def network_stage(s: Settings, data: ImageSet, names: Tensor) -> Path:
    """Train the backbone: by itself (`fast`), or together with the head (`paper`)."""
    device = names.device

    def build(work: Path) -> dict[str, Any]:
        with seeded(s.seed if s.recipe == "paper" else 0):  # under `fast`, all seeds share one backbone
            encoder = new_encoder(s.backbone, s.width, s.stride, s.recipe).to(device)
            parts: dict[str, nn.Module] = {"encoder": encoder}
            facts = UNTRAINED
            if s.recipe == "paper":
                blank = Features(torch.zeros(1, encoder.width, device=device).expand(len(data.labels), -1), names)
                parts["head"] = head = new_head(s, data, blank)
                facts = fit(recipes.episodic_training(s, data, encoder, head, names), work)
            elif s.backbone not in EXTERNAL:
                facts = fit(recipes.pretraining(s, data, encoder, device), work)
        weights = [write_tensors(parts[name].state_dict(), work, name) for name in parts if parallel.is_leader()]
        return facts | {"weights": weights, "device": hardware.describe(device), "processes": parallel.size()}

    key = [REVISIONS["network"], data.digest, s.pick(*NETWORK_SETTINGS, *RECIPE_SETTINGS[s.recipe])]
    if s.recipe == "paper":
        key += [REVISIONS["head"], _digest(names), s.pick(*HEAD_SETTINGS, *SHAPE_SETTINGS)]
    return store.stage("networks", f"{s.backbone}-{data.name}", key, build, s.retrain)


def feature_stage(s: Settings, data: ImageSet, network: Path) -> Path:
    """Finish the encoder, and run it over every image."""

    def build(work: Path) -> dict[str, Any]:
        with seeded(0):
            encoder = new_encoder(s.backbone, s.width, s.stride, s.recipe).to(hardware.choose(s.device))
        weights = load_file(network / "encoder.safetensors")
        if s.recipe == "fast":  # pretraining leaves the last map untouched
            encoder.load_state_dict(weights | encoder.last.state_dict(prefix="last."))
            features.fit_whitening(s, encoder, data)
        else:
            encoder.load_state_dict(weights)
        write_tensors(encoder.state_dict(), work, "encoder")
        return {
            "weights": write_tensors({"vectors": features.extract(s, encoder, data.images).half()}, work, "features")
        }

    key = [REVISIONS["features"], network.name, identity(network), s.image_size, s.views]
    return store.stage("features", f"{s.backbone}-{data.name}", key, build, s.retrain)


def head_stage(s: Settings, data: ImageSet, view: Features, network: Path, feature_folder: Path) -> Path:
    """Train the head, or take the one that was trained with the backbone. Then calibrate it."""

    def build(work: Path) -> dict[str, Any]:
        head = new_head(s, data, view)
        if s.recipe == "paper":
            head.load_state_dict(load_file(network / "head.safetensors"))
        facts = finish_head(s, data, head, view, work)
        base, size = len(data.samplers["train"].classes), data.images.shape[1]
        return facts | {
            "weights": write_tensors(head.state_dict(), work, "head"),
            # what fslib.fewshot.checkpoint needs to rebuild the model
            "features": feature_folder.name,
            "settings": s.model_dump(mode="json"),
            "source_size": max(s.image_size, size) if s.backbone in EXTERNAL else size,
            "base_shapes": [[base, view.names.shape[1]], [base, view.vectors.shape[1]]],
        }

    chosen = s.pick("head_steps", *HEAD_SETTINGS, *SHAPE_SETTINGS)
    key = [REVISIONS["head"], feature_folder.name, identity(feature_folder), _digest(view.names), chosen]
    return store.stage("heads", f"{s.method}-{s.backbone}-{data.name}-{s.n_shot}shot", key, build, s.retrain)


def new_head(s: Settings, data: ImageSet, view: Features, kind: type[Head] | None = None) -> Head:
    sampler = data.samplers["train"]
    rows = [sampler.rows[start : start + size] for start, size in zip(sampler.starts, sampler.sizes, strict=True)]
    centres = torch.stack([view.vectors[members].mean(0) for members in rows])
    blueprint = Blueprint(view.names[sampler.classes], centres, s.layers, s.variant, s.supplementary, s.options)
    with seeded(s.seed):
        return (kind or HEADS[s.method])(blueprint).to(view.device)


def finish_head(s: Settings, data: ImageSet, head: Head, view: Features, work: Path | None) -> dict[str, Any]:
    trains = s.recipe == "fast" and list(head.parameters())
    facts = fit(recipes.head_training(s, data, head, view), work) if trains else UNTRAINED
    calibrate(head, view, recipes.validation_episodes(s, data))
    return facts


def identity(folder: Path) -> str:
    """A digest of what a stage made. Keyed on it, a child is redone when a retrained parent differs."""
    return str(store.record(folder)["weights"])


def vectors(feature_folder: Path, device: torch.device) -> Tensor:
    return _vectors(feature_folder, identity(feature_folder), device)


@lru_cache(2)
def _vectors(folder: Path, version: str, device: torch.device) -> Tensor:
    return load_file(folder / "features.safetensors")["vectors"].to(device).float()


def _digest(names: Tensor) -> str:
    return store.digest(names.cpu().numpy().tobytes())


def write_tensors(tensors: Mapping[str, Tensor], folder: Path, name: str) -> str:
    content = safetensors.torch.save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()})
    with store.atomic(folder / f"{name}.safetensors") as temporary:
        temporary.write_bytes(content)
    return store.digest(content)
