"""The keys that stages had in the first stores, so that those are still found. Nothing new is stored under them."""

from pathlib import Path
from typing import Any

from fslib.core import store
from fslib.fewshot.experiment import Experiment

NETWORK = ("recipe", "backbone", "width", "stride", "crop_size", "precision")
RECIPE = {
    "fast": ("epochs", "batch_size"),
    "paper": ("train_episodes", "decay_episodes", "episode_batch", "patience", "image_size", "views"),
}
HEAD = (
    *("method", "variant", "layers", "supplementary", "options", "train_queries", "seed"),
    *("n_way", "n_shot", "n_query", "val_episodes"),
)
# Those keys left out a head's default options. These are the digests of the defaults that they stood for.
DEFAULTS = {
    "prototype": "83ce6287c2",
    "matching": "f39cb9b142",
    "gnn": "24785bc84a",
    "am3": "24785bc84a",
    "tpn": "d5fad4bab5",
    "alpha-tim": "ca376424bc",
    "hybrid": "55fb8b15fc",
    "hybrid+": "553d7eed95",
}


def _names(e: Experiment) -> str:
    return store.digest(e.names.cpu().numpy().tobytes())


def _has_former_head(e: Experiment) -> bool:
    return e.method.revision == 1 and store.digest(e.method.kind.resolve({})) == DEFAULTS.get(e.method.name)


def network_key(e: Experiment) -> list[Any] | None:
    s = e.s
    if e.backbone.spec != s.backbone or e.backbone.revision != 1 or s.recipe not in RECIPE or s.rotations:
        return None
    revisions = e.identity("network")["revisions"]
    key = [revisions["network"], e.data.digest, s.pick(*NETWORK, *RECIPE[s.recipe])]
    if s.recipe == "paper":
        return [*key, revisions["head"], _names(e), s.pick(*HEAD)] if _has_former_head(e) else None
    return key


def features_key(e: Experiment, network: Path) -> list[Any]:
    revision = e.identity("features")["revisions"]["features"]
    return [revision, network.name, str(store.record(network)["weights"]), e.s.image_size, e.s.views]


def head_key(e: Experiment, features: Path) -> list[Any] | None:
    if not _has_former_head(e):
        return None
    revision, weights = e.identity("head")["revisions"]["head"], str(store.record(features)["weights"])
    return [revision, features.name, weights, _names(e), e.s.pick("head_steps", *HEAD)]
