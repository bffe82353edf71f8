"""All that serves older releases: their names, the rows that they stored, and the keys of their stages.

The releases are c80adb5 and 6eb9925. The tables here describe those, so they never change.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

# ---- names

HEAD_ATTRIBUTES = {"JOINT": "TRANSDUCTIVE", "alone": "forward_inductive"}
OPTIONS = {"rate": "lr", "decay": "weight_decay"}
_LEGACY_OPTIONS = {new: old for old, new in OPTIONS.items()}


def alias_attributes(head: type) -> None:
    """Give a class both names of each attribute that it defines under either."""
    for old, new in HEAD_ATTRIBUTES.items():
        if new in vars(head):
            setattr(head, old, vars(head)[new])
        elif old in vars(head):
            setattr(head, new, vars(head)[old])


class Options(dict[str, float]):
    """Options that can be read by their legacy names too."""

    def __missing__(self, name: str) -> float:
        if OPTIONS.get(name) not in self:
            raise KeyError(name)
        return self[OPTIONS[name]]

    def get(self, name: str, default: Any = None) -> Any:  # type: ignore[override]
        return super().get(name, super().get(OPTIONS.get(name, name), default))


def current_options(options: dict[str, float], own: dict[str, float]) -> dict[str, float]:
    """Options under today's names. `own` is a head's OPTIONS: an `lr` there is its own, and `rate` the optimiser's."""
    return {name if OPTIONS.get(name) in own else OPTIONS.get(name, name): value for name, value in options.items()}


def training_option(name: str, own: dict[str, float]) -> str:
    """What a training option is called for a head with these OPTIONS."""
    return _LEGACY_OPTIONS.get(name, name) if name in own else name


def _legacy_options(options: dict[str, float]) -> dict[str, float]:
    return {_LEGACY_OPTIONS.get(name, name): value for name, value in options.items()}


# ---- rows of format 1, which left out some defaults and recorded some settings that had no effect

_FEW_SHOT: dict[str, Any] = {"revisions": {"network": 2, "features": 1, "head": 2, "scores": 1}, "weights": ""}
_FEW_SHOT |= {"frozen": False, "transfer": "", "method_revision": 1, "backbone_revision": 1}
_RECIPES: dict[str, dict[str, Any]] = {
    "fast": {"backbone_optimiser": "muon", "backbone_lr": 0.02, "backbone_weight_decay": 0.02, "loss": ""},
    "paper": {"backbone_optimiser": "adamw", "backbone_lr": 1e-3, "backbone_weight_decay": 0.0},
}
_RECIPES["fast"] |= {"rotations": False, "augment": ""}
_RECIPES["paper"] |= {"augment": ""}
_PAPER_OPTIONS = {"lr": 1e-3, "weight_decay": 0.0}  # whatever the options said
_UNTRAINED, _NAMED = ("prototype", "matching", "alpha-tim", "pt-map"), ("am3", "hybrid", "hybrid+")
_BUILT_IN = (*_UNTRAINED, *_NAMED, "gnn", "tpn", "feat")


def upgraded_identity(found: dict[str, Any]) -> dict[str, Any]:
    """The identity that a row of format 1 would get today."""
    if "n_labels" in found:
        return _upgraded_semi(found)
    found = _FEW_SHOT | found
    if not found["frozen"]:
        found = _RECIPES.get(found["recipe"], {}) | found
    unused = _unused(found) | ({"edited"} if not found.get("edited") else set())
    if "options" in found:
        options = current_options(found["options"], own=found["options"])
        options |= _PAPER_OPTIONS if found["recipe"] == "paper" else {}
        found["options"] = {name: value for name, value in options.items() if name not in unused}
    if found["method"] == "hybrid+" and found.get("variant", "").startswith("label"):
        found["variant"] = "full"
    return {name: value for name, value in found.items() if name not in unused}


def _unused(found: dict[str, Any]) -> set[str]:
    method, variant, is_paper = found["method"], found.get("variant"), found["recipe"] == "paper"
    unused = {"unbalanced", "variety"} if is_paper else set()
    if method not in _BUILT_IN:
        return unused
    if method in _UNTRAINED:
        unused |= {"lr", "weight_decay", "unbalanced", "variety", "head_steps"}
        unused |= set() if is_paper else {"train_queries"}
    if method not in _NAMED or (variant == "image" and method != "am3"):
        unused |= {"words", "semantics", "noise", "swaps"}
    if method != "hybrid" or variant in ("image", "label"):
        unused.add("supplementary")
    if variant in ("image", "label", "label+supplementary"):
        unused.add("alignment_weight")
    return unused | ({"edge_weight"} if found.get("layers") == 0 else set())


def _upgraded_semi(found: dict[str, Any]) -> dict[str, Any]:
    method, unused = found["method"], set[str]()
    found = {"revisions": {"scuttle": 1}, "optimiser": "auto"} | found
    if found["backbone"] != "cnn3":
        found, unused = {"stem": "imagenet"} | found, {"width"}
    if method == "scuttle+":
        found = {"graph": "sample"} | found
    unused |= {"k"} if method == "no-edges" else set()
    unused |= {"mirror"} if found.get("augmentation") == "none" else set()
    unused |= {"test_batch"} if method not in ("gcn", "scuttle") else set()
    return {name: value for name, value in found.items() if name not in unused}


def class_count(dataset: str, split: str) -> int:
    """A row without `n_classes` tells them only by a benchmark's name. 0 for any other set."""
    from fslib.bench.datasets.classes import benchmarks

    classes = benchmarks()
    return int(((classes["dataset"] == dataset) & (classes["split"] == split)).sum())


def archived_scores(folder: Path) -> dict[str, Any]:
    """The scores of format 1, by name. One scores.npz held those of a whole folder of results."""
    from fslib.bench.results import npz
    from fslib.errors import notice

    path = folder / "scores.npz"
    if (scores := npz.read(path)) is None and path.exists():
        notice(f"{path} is damaged. Restore it, or measure its rows again.")
    return scores or {}


def upgraded_trials(trials: dict[str, Any]) -> dict[str, Any]:
    """A search without a protocol served them all."""
    return trials | {"protocol": trials.get("protocol", "any")}


# ---- saved models

# What a head that was saved without one of these options did.
_BEFORE_THE_OPTION = {"shannon": 0.0, "edge_width": 0.0}  # of alpha-TIM and of the GNN


def with_added_options(metadata: dict[str, Any], offered: Collection[str]) -> dict[str, Any]:
    """`offered` are the options that the model's head has today. A user's head may have inherited some."""
    settings = metadata["settings"]
    added = {name: value for name, value in _BEFORE_THE_OPTION.items() if name in offered}
    return metadata | {"settings": settings | {"options": added | settings["options"]}}


def upgraded_model(metadata: dict[str, Any], weights: str) -> dict[str, Any]:
    """The metadata that a model of format 1 would get today, as far as can be told. `weights` is its digest."""
    settings, learned_from = metadata["settings"], metadata.get("learned_from", {})
    if ".py:" in (settings["backbone"] or ""):  # a user's network was taken to be untrained
        learned_from = learned_from | {"digests": []}
    row = {name: settings[name] for name in ("recipe", "image_size", "views", "variant", "layers", "words")}
    row |= {name: Path(settings[name] or "").name for name in ("backbone", "method")}
    row |= {"weights": weights, "options": {}, "pretraining": "external", "seed": 0}
    added = {"words_digest": "", "code": {}, "row": row, "mean_pooled_words": True}
    return added | metadata | {"learned_from": learned_from}


# ---- the keys under which older stores hold a stage. Nothing new is stored under them

Experiment = Any  # fslib.fewshot.experiment's, which this module comes before
_NETWORK = ("recipe", "backbone", "width", "stride", "crop_size", "precision")
_TRAINING = {
    "fast": ("epochs", "batch_size"),
    "paper": ("train_episodes", "decay_episodes", "episode_batch", "patience", "image_size", "views"),
}
_HEAD = ("method", "variant", "layers", "supplementary", "train_queries", "seed")
_EPISODES = ("n_way", "n_shot", "n_query", "val_episodes")
# The keys of c80adb5 left out a head's default options. These are the digests of the defaults that they stood for.
_DEFAULTS = {
    "prototype": "83ce6287c2",
    "matching": "f39cb9b142",
    "gnn": "24785bc84a",
    "am3": "24785bc84a",
    "tpn": "d5fad4bab5",
    "alpha-tim": "ca376424bc",
    "hybrid": "55fb8b15fc",
    "hybrid+": "553d7eed95",
}


def network_keys(e: Experiment) -> list[Any]:
    s, revisions = e.s, e.identity("network")["revisions"]
    if not _could_train(e):
        return []
    keys: list[Any] = [_identity_of_6eb9925(e, "network")]
    if e.backbone.spec == s.backbone and e.backbone.revision == 1 and not s.rotations:
        key = [revisions["network"], e.data.digest, s.pick(*_NETWORK, *_TRAINING[s.recipe])]
        if s.recipe == "fast":
            keys.append(key)
        elif _has_head_of_c80adb5(e):
            keys.append([*key, revisions["head"], _names_digest(e), _head_settings(e)])
    return keys


def feature_keys(e: Experiment, network: Path, weights: str) -> list[Any]:
    revision = e.identity("features")["revisions"]["features"]
    return [
        [_identity_of_6eb9925(e, "features"), weights],
        [revision, network.name, weights, e.s.image_size, e.s.views],
    ]


def head_keys(e: Experiment, features: Path, weights: str) -> list[Any]:
    revision = e.identity("head")["revisions"]["head"]
    keys = [[_identity_of_6eb9925(e, "head"), weights, features.name]]
    if _has_head_of_c80adb5(e):
        keys.append([revision, features.name, weights, _names_digest(e), _head_settings(e) | e.s.pick("head_steps")])
    return keys


def _could_train(e: Experiment) -> bool:
    """Whether a release could have trained this network."""
    found = e.identity("network")
    found |= found.get("options", {})
    then = _RECIPES[e.s.recipe] | _PAPER_OPTIONS | ({"swaps": 0} if e.s.episode_batch == 1 else {})
    return all(found.get(name, value) == value for name, value in then.items() if name != "rotations")


def _identity_of_6eb9925(e: Experiment, stage: str) -> dict[str, Any]:
    kind, then = e.method.kind, _RECIPES[e.s.recipe]
    found = {name: value for name, value in e.identity(stage).items() if name not in then or value != then[name]}
    if "method" in found:
        options = {name: float(value) for name, value in _legacy_options(kind.resolve(e.s.options)).items()}
        found |= e.s.pick(*kind.SETTINGS) | {"options": options}
        found |= {"words": Path(e.s.words).name, "semantics": e.semantics} if kind.NAMES else {}
    return found


def _has_head_of_c80adb5(e: Experiment) -> bool:
    defaults = _legacy_options(e.method.kind.resolve({}))
    return e.method.revision == 1 and _digest(defaults) == _DEFAULTS.get(e.method.name)


def _head_settings(e: Experiment) -> dict[str, Any]:
    return e.s.pick(*_HEAD, *_EPISODES) | {"options": _legacy_options(e.s.options)}


def _digest(key: object) -> str:
    from fslib.bench import store  # it imports torch, for which checking settings should not wait

    return store.digest(key)


def _names_digest(e: Experiment) -> str:
    return _digest(e.names.cpu().numpy().tobytes())


def semi_keys(identity: dict[str, Any], settings: dict[str, Any], hold_out: bool) -> list[Any]:
    found = (
        identity | {"mirror": settings["mirror"]} | ({"k": settings["k"]} if settings["method"] == "no-edges" else {})
    )
    added = {"optimiser": "auto", "stem": "imagenet", "graph": "sample"}  # by 6eb9925
    if any(found.get(name, value) != value for name, value in added.items()):
        return [found]
    named = {name: settings[name] for name in ("width", *found) if name in settings.keys() - {*added, "n_labels"}}
    return [found, [found["revisions"]["scuttle"], found["data"], found["n_labels"], hold_out, named]]


# ---- saved classifiers


def upgraded_classifier(record: dict[str, Any]) -> dict[str, Any]:
    """One of format 1 took two views of each photo, had an example of every class, and had no probe of its model."""
    return {"two_views": True, "probe": [], "classes": [], "descriptions": {}} | record
