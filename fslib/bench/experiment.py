"""An experiment: settings together with their data, backbone and head, and the identity that follows.

`resolve` makes one. It refuses what could stop the run later, and tells of what the run won't use.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from fslib import evaluation, optim, training
from fslib.bench import backbones, code_digest, config, features, hardware, methods, migrate, start_from, store, trial
from fslib.bench.backbones import Backbone
from fslib.bench.datasets import words
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.methods import Method
from fslib.bench.settings import Settings
from fslib.devices import place, seeded
from fslib.errors import InputError
from fslib.models.encoder import Encoder
from fslib.models.head import Blueprint, Head

# The stages in their order. A number goes up when that stage's behaviour changes, so that its rows are told apart.
REVISIONS = {"network": 2, "features": 1, "head": 2, "scores": 1}
# The optional settings and hooks that each recipe uses where it trains the backbone, and the options of its trainer.
BACKBONE_SETTINGS = {
    "fast": ("crop_size", "epochs", "rotations", "batch_size", "loss", "augment"),
    "paper": ("crop_size", "train_episodes", "decay_episodes", "episode_batch", "patience", "train_queries", "augment"),
}
UNLABELLED = ("n_unlabelled", "distractors")  # a head whose TRAINING has these trains on such episodes
TRAINING_OPTIONS = {
    "fast": {*Head.TRAINING, *UNLABELLED},
    "paper": {"lr", "weight_decay", "noise", "swaps", *UNLABELLED},
}
PAPER_OPTIONS = {"lr": 1e-3, "weight_decay": 0.0}


@dataclass(frozen=True, eq=False)
class Experiment:
    s: Settings
    data: ImageSet
    backbone: Backbone
    method: Method
    names: Tensor  # (classes, W) word vectors as the head gets them, on the device
    semantics: str  # their digest
    hooks: dict[str, Callable[..., Any]]  # a user's `loss`, `augment` and `loop`
    hook_digests: dict[str, str]
    shipped_network: Path | None  # the shipped model that stands in for the backbone's training
    trains_head: bool = False
    codes: tuple[str, ...] = ()  # for each stage, the digest of the code behind it

    def but(self, **changes: Any) -> Self:
        """With other values for settings that no default follows, such as the seed or the options."""
        return replace(self, s=self.s.model_copy(update=changes))

    @property
    def device(self) -> torch.device:
        return self.names.device

    @property
    def is_end_to_end(self) -> bool:
        return self.s.recipe == "paper"

    @property
    def pretraining(self) -> str:
        """The column of that name: `external` unless the backbone is known to have seen only the training classes."""
        if self.backbone.learned_from is None:
            return "none" if self.is_end_to_end else "base-classes"
        return "base-classes" if self.backbone.learned_from.get("digests") == [self.data.digest] else "external"

    @cached_property
    def options(self) -> dict[str, Any]:
        """The head's options and its trainer's."""
        kind = self.method.kind
        defaults = {name: x for name, x in PAPER_OPTIONS.items() if self.is_end_to_end and name not in kind.OPTIONS}
        return kind.resolve(defaults | self.s.options)

    @property
    def paper_optimiser(self) -> optim.Optimiser:
        found = PAPER_OPTIONS | {name: x for name, x in self.options.items() if name not in self.method.kind.OPTIONS}
        return optim.Optimiser("adamw", float(found["lr"]), float(found["weight_decay"]))

    @property
    def backbone_optimiser(self) -> optim.Optimiser:
        s, choice = self.s, self.paper_optimiser if self.is_end_to_end else optim.MUON
        if s.backbone_optimiser not in (None, choice.name):
            choice = {"muon": optim.MUON, "adamw": optim.ADAMW, "sgd": optim.SGD}[s.backbone_optimiser]
        given: dict[str, Any] = {"lr": s.backbone_lr, "weight_decay": s.backbone_weight_decay}
        return replace(choice, **{name: value for name, value in given.items() if value is not None})

    def code(self, stage: str) -> str:
        return self.codes[list(REVISIONS).index(stage)]

    def identity(self, stage: str) -> dict[str, Any]:
        """All that could change a stage's outcome. The store keys stages by it, and results tell rows apart by it."""
        return self._identities["head" if self.is_end_to_end and stage != "scores" else stage]

    @cached_property
    def _identities(self) -> dict[str, dict[str, Any]]:
        """Each stage adds to the one before it."""
        s, backbone, of_head = self.s, self.backbone, methods.used(self.method, self.s)
        used = {*backbone.settings, *of_head - set(self.method.kind.OPTIONS)}
        used.update(() if backbone.frozen else BACKBONE_SETTINGS[s.recipe])
        used.update(("head_steps", "train_queries") if self.trains_head and not self.is_end_to_end else ())
        used.update(("scalar_lr",) if self.trains_head and self.is_end_to_end and s.scalar_lr else ())
        of_trainer = TRAINING_OPTIONS[s.recipe] if self.trains_head else set()
        of_trainer = of_trainer if "words" in used else of_trainer - {"noise", "swaps"}

        added: dict[str, dict[str, Any]] = {stage: config.affecting(s, [stage], used) for stage in REVISIONS}
        added["network"] |= {"data": self.data.digest, "backbone": backbone.name, "frozen": backbone.frozen}
        added["network"] |= {"backbone_revision": backbone.revision, "weights": backbone.weights}
        added["network"] |= {name: self.hook_digests.get(name, "") for name in used & {"loss", "augment"}}
        added["network"] |= {"loop": self.hook_digests["loop"]} if "loop" in self.hooks else {}
        if not backbone.frozen:
            choice = self.backbone_optimiser
            added["network"] |= {"backbone_optimiser": choice.name, "backbone_lr": choice.lr}
            added["network"] |= {"backbone_weight_decay": choice.weight_decay}
        if not self.is_end_to_end and backbone.whitening != Encoder.whitening:
            added["features"]["whitening"] = repr(backbone.whitening)
        options = as_recorded({name: x for name, x in self.options.items() if name in of_head | of_trainer})
        options = migrate.without_implied(self.method.name, options)
        added["head"] |= {"method": self.method.name, "method_revision": self.method.revision, "options": options}
        if "words" in used:  # by name for the reader, and by content
            added["head"] |= {"words": Path(s.words).name, "semantics": self.semantics}

        added["scores"] |= copies_left_out(self.data, s.split)

        found, so_far = {}, dict[str, Any](revisions={})
        for stage, revision in REVISIONS.items():
            found[stage] = so_far = so_far | added[stage] | {"revisions": so_far["revisions"] | {stage: revision}}
        return found

    def new_encoder(self) -> Encoder:
        return place(self.backbone.build(self.s, not self.is_end_to_end), self.device)

    def new_head(self, encoder: Encoder, vectors: Tensor | None = None) -> Head:
        """`vectors` are the features of all images, where there are any yet."""
        s, sampler = self.s, self.data.samplers["train"]
        centres = torch.zeros(len(sampler.classes), encoder.out_features, device=self.device)
        if vectors is not None:
            ranges = zip(sampler.starts, sampler.starts + sampler.sizes, strict=True)
            centres = torch.stack([vectors[sampler.rows[start:end]].mean(0) for start, end in ranges])
        blueprint = Blueprint(self.names[sampler.classes], centres, s.layers, s.variant, s.supplementary, self.options)
        with seeded(s.seed):
            head = methods.build(self.method, features.with_backbone(blueprint, s, encoder, self.method.kind))
        return head.to(self.device)


def copies_left_out(data: ImageSet, split: str) -> dict[str, int]:
    return {"copies_left_out": count} if (count := len(data.copies(split))) else {}


def as_recorded(options: dict[str, Any]) -> dict[str, Any]:
    """In an identity, 1 and 1.0 are the same option."""
    return {name: float(value) if isinstance(value, int | float) else value for name, value in options.items()}


def resolve(
    given: Settings, head: type[Head] | None = None, module: nn.Module | None = None, **hooks: Any
) -> Experiment:
    """`head` and `module` take the place of the settings `method` and `backbone`."""
    device, method = hardware.choose(given.device), methods.find(given.method, head)
    method.kind.resolve(given.options)
    hooks = {name: function for name, function in hooks.items() if function is not None}
    for name, function in hooks.items():
        if not callable(function):
            raise InputError(f"{name} must be a function or a module, not a {type(function).__name__}.")

    data = start_from.load_data(given)
    if method.kind.INPUT != "vectors" and data.is_features:
        advice = "Set start_from=backbone." if given.start_from == "features" else "Prepare its images."
        raise InputError(f"{method.name} reads {method.kind.INPUT}, but {data.name} holds features alone. {advice}")
    shipped_network = start_from.network(given, data.name)
    if shipped_network and (module is not None or hooks):
        raise InputError(f"start_from={given.start_from} takes {given.setup} as it is. Leave it out to train your own.")

    backbone = backbones.for_data(given, data, module)
    s = config.with_defaults(given, backbone.defaults)
    fixed = backbone.fixed | ({"recipe": "fast"} if backbone.frozen or method.kind.INPUT == "images" else {})
    s = s.model_copy(update=fixed | ({} if "variant" in methods.used(method, s) else {"variant": "full"}))
    hardware.check_graph(s.n_way * (s.n_shot + max(s.n_query, s.train_queries)), s.layers, device)
    check_splits(s, data)

    is_named = method.kind.NAMES and "words" in methods.used(method, s)
    names = word_vectors(data, s.words, is_named, s.variant).to(device)
    semantics, digests = words.digest(data.classes, s.words), {name: code_digest.of_own(x) for name, x in hooks.items()}
    e = _tried(Experiment(s, data, backbone, method, names, semantics, hooks, digests, shipped_network))
    if not (e.trains_head or method.is_own or e.is_end_to_end):  # nothing is drawn from the seed
        e = e.but(seed=0)
    _tell_unused(given, e, module)
    return e


def word_vectors(data: ImageSet, source: str, is_named: bool, variant: str, mean_pooled: bool = False) -> Tensor:
    """(classes, W). Only a head that reads names needs a vector for every class."""
    reading = data.classes, source, mean_pooled
    names = torch.from_numpy(words.class_vectors(*reading) if is_named else words.resolve(*reading)[1])
    return names[words.wrong_order(len(names))] if variant == "wrong-names" else names


def check_splits(s: Settings, data: ImageSet) -> None:
    """Refuse a data set that is too small for the episodes of some settings, and say what would fit."""
    counts = {split: len(sampler.classes) for split, sampler in data.samplers.items()}
    fewest = min(counts.values())
    if fewest < 2:
        raise InputError(
            f"{data.name} has {'/'.join(map(str, counts.values()))} train/val/test classes. Training needs 2 or more "
            "in each, so at least 6. To label images from a few examples, use notebook 08 or `fslib predict`."
        )
    ways = dict.fromkeys(counts, s.n_way) | ({} if s.split == "val" else {"val": min(s.n_way, counts["val"])})
    if short := [split for split in counts if counts[split] < ways[split]]:
        split = min(short, key=counts.__getitem__)
        raise InputError(
            f"The {split} split of {data.name} has {counts[split]} classes, but n_way={s.n_way} needs {s.n_way}. "
            f"n_way={counts[split]} would fit."
        )
    for split, sampler in data.samplers.items():
        sampler.check(ways[split], s.n_shot, s.train_queries if split == "train" else s.n_query)


def _tried(e: Experiment) -> Experiment:
    """Build the networks untrained, and try a user's head. That shows what is trained, and by which code."""
    with seeded(0):
        encoder = e.new_encoder().eval()
        vectors = torch.randn(1, encoder.out_features, device=e.device).expand(len(e.data.labels), -1)
    head = e.new_head(encoder, None if e.is_end_to_end else vectors)
    if e.method.is_own:
        trial.check(e.method.name, head, e.s, encoder, e.names.shape[1])
    trainer = (training.train_end_to_end, evaluation.accuracies, head) if e.is_end_to_end else (training.pretrain,)
    of_network = code_digest.of_ours(encoder, *() if e.shipped_network or e.backbone.frozen else trainer)
    of_features = code_digest.of_ours(encoder, evaluation.extract)
    of_head = code_digest.of_ours(encoder, evaluation.extract, training.train_head, head)
    of_all = store.digest([of_network, of_head, e.backbone.revision, e.method.revision, e.hook_digests])
    return replace(e, trains_head=head.is_trainable, codes=(of_network, of_features, of_head, of_all))


def _tell_unused(given: Settings, e: Experiment, module: nn.Module | None) -> None:
    identity, is_ready = e.identity("scores"), e.backbone.name == backbones.READY
    used = {name for name in identity if getattr(given, name, None) == getattr(e.s, name, None)}
    used |= {name for name in e.backbone.defaults if name in identity and not given.is_chosen(name)}
    names = config.unused(given, used - ({"backbone", "frozen"} if is_ready else set()))
    names += ["backbone"] if is_ready and module is not None else []
    names += [name for name in e.hooks if name not in identity]
    names += [] if given.pretraining in (None, e.pretraining) else ["pretraining"]
    recorded = {*identity["options"], *(PAPER_OPTIONS if e.is_end_to_end else ())}  # the backbone follows those
    names += [f"the option {name}" for name in given.options if name not in recorded]
    config.tell_unused(given, f"{e.method.name} on {e.backbone.name} with recipe={e.s.recipe}", names)
