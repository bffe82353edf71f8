"""From settings to an experiment. It refuses what could stop the run later, and tells of what the run won't use."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from fslib.bench import backbones, code_digest, config, hardware, kept, methods, migrate, trial
from fslib.bench.backbones import Backbone
from fslib.bench.datasets import words
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.experiment import Experiment, Hook
from fslib.bench.methods import Method
from fslib.bench.recipes import RECIPES
from fslib.bench.settings import Settings
from fslib.bench.training import seeded
from fslib.errors import InputError
from fslib.models.head import Head


def resolve(
    given: Settings, head: type[Head] | None = None, module: nn.Module | None = None, **hooks: Callable[..., Any] | None
) -> Experiment:
    """`head` and `module` take the place of the settings `method` and `backbone`. `hooks` are `loss` and `augment`."""
    device, method = hardware.choose(given.device), methods.find(given.method, head)
    method.kind.resolve(given.options)
    data = kept.load_data(given)
    if method.kind.INPUT != "vectors" and data.is_features:
        advice = "Set start_from=backbone." if given.start_from == "features" else "Prepare its images."
        raise InputError(f"{method.name} reads {method.kind.INPUT}, but {data.name} holds features alone. {advice}")
    kept_network = kept.network(given, data.name)
    if kept_network and (module is not None or any(each is not None for each in hooks.values())):
        raise InputError(f"start_from={given.start_from} takes {given.setup} as it is. Leave it out to train your own.")
    backbone = _backbone(given, data, module)

    s = config.with_defaults(given, backbone.defaults)
    s = s.model_copy(update=backbone.fixed | _fixed_by(s, backbone, method))
    hardware.check_graph(s.n_way * (s.n_shot + max(s.n_query, s.train_queries)), s.layers, device)
    check_splits(s, data)
    names, semantics = class_vectors(s, data, method).to(device), words.digest(data.classes, s.words)
    e = Experiment(s, data, backbone, method, RECIPES[s.recipe], names, semantics, False, _hooks(hooks), kept_network)

    e = replace(e, trains_head=_try_head(e))
    if not e.trains_head and not method.is_own and e.recipe.BACKBONE_NEEDS is None:  # no seed is drawn from
        e = e.but(seed=0)
    _tell_unused(given, e, module)
    return e


def _backbone(s: Settings, data: ImageSet, module: nn.Module | None) -> Backbone:
    is_ready = data.is_features and s.start_from != "features"
    found = backbones.ready(data.images.shape[1]) if is_ready else backbones.find(s, module)
    if not found.is_unknown:
        return found
    if s.pretraining == "base-classes":
        return replace(found, learned_from={"digests": [data.digest], "declared": True})
    if s.pretraining is None:
        config.tell(
            s,
            f"The backbone ({found.name}) counts as external, since fslib doesn't know what it has seen. If that is "
            f"nothing, or only the training classes of {data.name}, set pretraining=base-classes.",
        )
    return found


def _fixed_by(s: Settings, backbone: Backbone, method: Method) -> dict[str, Any]:
    """The settings that can have only one value with this backbone and this head."""
    fixed = {"recipe": "fast"} if backbone.frozen or method.kind.INPUT == "images" else {}
    return fixed | ({"variant": "full"} if "variant" in method.ignores(s) else {})


def _hooks(given: dict[str, Callable[..., Any] | None]) -> dict[str, Hook]:
    hooks = {name: function for name, function in given.items() if function is not None}
    for name, function in hooks.items():
        if not callable(function):
            raise InputError(f"{name} must be a function or a module, not a {type(function).__name__}.")
    return {name: Hook(function, code_digest.digest(function)) for name, function in hooks.items()}


def _try_head(e: Experiment) -> bool:
    """Build the head on an untrained encoder, try a user's on random episodes, and say whether it is trained."""
    with seeded(0):
        encoder = e.new_encoder().eval()
        vectors = torch.randn(1, encoder.out_features, device=e.device).expand(len(e.data.labels), -1)
    head = e.new_head(encoder, vectors if e.recipe.WHITENS else None)
    if e.method.is_own:
        trial.check(e.method.name, head, trial.shapes(e.s, encoder, e.method.kind, e.names.shape[1]))
    return trial.is_trained(head)


def _tell_unused(given: Settings, e: Experiment, module: nn.Module | None) -> None:
    identity, kind = e.identity("scores"), e.method.kind
    used = {name for name in identity if getattr(given, name, None) == getattr(e.s, name, None)}
    used |= {name for name in e.backbone.defaults if name in identity and not given.is_chosen(name)}
    is_ready = e.backbone.name == backbones.READY
    names = config.unused(given, used - ({"backbone", "frozen"} if is_ready else set()))
    names += ["backbone"] if is_ready and module is not None else []
    names += [name for name in e.hooks if name not in identity]
    if given.pretraining not in (None, e.backbone.pretraining(e.data, e.recipe.PRETRAINING)):
        names.append("pretraining")
    for name in given.options:
        others = {other: value for other, value in given.options.items() if other != name}
        is_recorded = migrate.current_options({name: 0}, kind.OPTIONS).keys() <= identity["options"].keys()
        if not is_recorded and e.but(options=others).identity("scores") == identity:
            names.append(f"the option {name}")
    config.tell_unused(given, f"{e.method.name} on {e.backbone.name} with recipe={e.s.recipe}", names)
    for name in ("lr", "weight_decay"):
        if e.trains_head and e.option_name(name) != name:
            config.tell(
                given, f"{name} is one of {e.method.name}'s OPTIONS, so the optimiser's is {e.option_name(name)}."
            )


def check_splits(s: Settings, data: ImageSet) -> None:
    """Refuse a data set that is too small for the episodes of some settings, and say what would fit."""
    counts = {split: len(sampler.classes) for split, sampler in data.samplers.items()}
    if min(counts.values()) < 2:
        raise InputError(
            f"{data.name} has {'/'.join(map(str, counts.values()))} train/val/test classes. Training needs 2 or more "
            "in each, so at least 6. To label images from a few examples, use notebook 08 or `fslib predict`."
        )
    if (fewest := min(counts.values())) < s.n_way:
        split = min(counts, key=lambda name: counts[name])
        raise InputError(
            f"The {split} split of {data.name} has {fewest} classes, but n_way={s.n_way} needs {s.n_way}. "
            f"n_way={fewest} would fit."
        )
    for split, sampler in data.samplers.items():
        sampler.check(s.n_way, s.n_shot, s.train_queries if split == "train" else s.n_query)


def class_vectors(s: Settings, data: ImageSet, method: Method) -> Tensor:
    """(classes, W). Only a head that reads names needs a vector for every class."""
    if method.kind.NAMES and "words" in method.settings(s):
        return torch.from_numpy(words.class_vectors(data.classes, s.words))
    return torch.from_numpy(words.resolve(data.classes, s.words)[1])
