"""An experiment: settings together with their data, backbone, head and recipe, and the identity that follows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from fslib import optim
from fslib.bench import config, features, hardware, migrate
from fslib.bench.backbones import Backbone
from fslib.bench.datasets import words
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.methods import Method
from fslib.bench.settings import Settings
from fslib.bench.training import Plan, ProgressCallback, seeded
from fslib.models.encoder import Encoder, Whitening
from fslib.models.head import Blueprint, Head
from fslib.optim import Optimiser

# The stages in their order. A number goes up when that stage's behaviour changes, so that older results are not reused.
REVISIONS = {"network": 2, "features": 1, "head": 2, "scores": 1}


@dataclass(frozen=True)
class Hook:
    """A user's own `loss` or `augment` for the backbone's training."""

    function: Callable[..., Any]
    digest: str


@dataclass(frozen=True)
class Folders:
    """Where the store holds the stages of one model."""

    network: Path
    features: Path
    head: Path


class Recipe(ABC):
    """A way to train a backbone and a head. It says what it uses, and runs its own stages."""

    BACKBONE_SETTINGS: tuple[str, ...]  # the optional settings and hooks that it uses where it trains the backbone
    HEAD_SETTINGS: tuple[str, ...]  # and where it trains the head
    OPTIONS: tuple[str, ...]  # the training options that it uses
    OPTION_DEFAULTS: dict[str, float]  # which go before a head's own
    BACKBONE_NEEDS: str | None  # the last stage whose settings shape the backbone, if that is a later one
    WHITENS: bool  # whether the encoder ends in a linear layer that is fitted afterwards
    PRETRAINING: str  # in results, for a backbone that starts from nothing

    @abstractmethod
    def optimiser(self, e: "Experiment") -> Optimiser:
        """The backbone's optimiser, unless the settings choose another."""

    @abstractmethod
    def plan(self, e: "Experiment", encoder: Encoder) -> Plan:
        """The training of the backbone, for the one training loop."""

    @abstractmethod
    def train_backbone(self, e: "Experiment", on_progress: ProgressCallback | None = None) -> Path:
        """The first stage."""

    @abstractmethod
    def train_head(self, e: "Experiment", network: Path, on_progress: ProgressCallback | None = None) -> Folders:
        """The stages that follow."""


@dataclass(frozen=True, eq=False)
class Experiment:
    s: Settings
    data: ImageSet
    backbone: Backbone
    method: Method
    recipe: Recipe
    true_names: Tensor  # (classes, W) word vectors, on the device
    semantics: str  # their digest
    trains_head: bool
    hooks: dict[str, Hook]
    kept_network: Path | None  # the saved model that stands in for the backbone's training

    def but(self, **changes: Any) -> Self:
        """With other values for settings that no default follows, such as the seed or the options."""
        return replace(self, s=self.s.model_copy(update=changes))

    @property
    def device(self) -> torch.device:
        return self.true_names.device

    @cached_property
    def names(self) -> Tensor:
        """The word vectors that the head gets."""
        is_control = self.s.variant == "wrong-names" and "variant" in self.method.settings(self.s)
        return self.true_names[words.wrong_order(len(self.true_names))] if is_control else self.true_names

    def option_name(self, name: str) -> str:
        return migrate.training_option(name, self.method.kind.OPTIONS)

    @property
    def options(self) -> dict[str, float]:
        """All of the head's options."""
        defaults = {self.option_name(name): value for name, value in self.recipe.OPTION_DEFAULTS.items()}
        return self.method.kind.resolve(defaults | self.s.options)

    def training_option(self, name: str) -> float:
        return self.options[self.option_name(name)]

    @property
    def backbone_optimiser(self) -> Optimiser:
        s, choice = self.s, self.recipe.optimiser(self)
        if s.backbone_optimiser not in (None, choice.name):
            choice = optim.DEFAULTS[s.backbone_optimiser]
        given = {"lr": s.backbone_lr, "weight_decay": s.backbone_weight_decay}
        return replace(choice, **{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]

    def _used_options(self) -> dict[str, float]:
        s, kind = self.s, self.method.kind
        used = {self.option_name(name) for name in self.recipe.OPTIONS} if self.trains_head else set()
        if "words" not in self.method.settings(s):
            used -= {"noise", "swaps"}
        used |= migrate.current_options(kind.OPTIONS, kind.OPTIONS).keys() - self.method.ignores(s)
        return {name: float(value) for name, value in self.options.items() if name in used}

    def identity(self, stage: str) -> dict[str, Any]:
        """All that could change a stage's outcome. The store keys stages by it, and results tell rows apart by it."""
        s, backbone, method, order = self.s, self.backbone, self.method, list(REVISIONS)
        stages = order[: max(order.index(stage), order.index(self.recipe.BACKBONE_NEEDS or stage)) + 1]
        used = [*backbone.settings, *method.settings(s)]
        used += () if backbone.frozen else self.recipe.BACKBONE_SETTINGS
        used += self.recipe.HEAD_SETTINGS if self.trains_head else ()

        identity = config.affecting(s, stages, used) | {
            "revisions": {name: REVISIONS[name] for name in stages},
            "data": self.data.digest,
            "backbone": backbone.name,
            "backbone_revision": backbone.revision,
            "weights": backbone.weights,
            "frozen": backbone.frozen,
        }
        if not backbone.frozen:
            choice = self.backbone_optimiser
            identity |= {"backbone_optimiser": choice.name, "backbone_lr": choice.lr}
            identity |= {"backbone_weight_decay": choice.weight_decay}
        if "features" in stages and self.recipe.WHITENS and backbone.whitening != Whitening():
            identity["whitening"] = repr(backbone.whitening)
        for name in {"loss", "augment"}.intersection(used):
            identity[name] = self.hooks[name].digest if name in self.hooks else ""
        if "head" in stages:
            identity |= {"method": method.name, "method_revision": method.revision, "options": self._used_options()}
        if "words" in identity:  # by name for the reader, and by content
            identity |= {"words": Path(s.words).name, "semantics": self.semantics}
        return identity

    def learned_from(self) -> dict[str, Any]:
        """What the backbone and the head will have seen. `digests` is empty if some of that is unknown."""
        data, earlier = self.data, self.backbone.learned_from
        is_known = earlier is None or bool(earlier.get("digests"))
        earlier = earlier or {}
        return earlier | {
            "sets": sorted({*earlier.get("sets", []), data.name}),
            "digests": sorted({*earlier.get("digests", []), data.digest}) if is_known else [],
            "classes": sorted({*earlier.get("classes", []), *data.samplers["train"].names}),
        }

    def new_encoder(self) -> Encoder:
        return hardware.place(self.backbone.build(self.s, self.recipe.WHITENS), self.device)

    def new_head(self, encoder: Encoder, vectors: Tensor | None = None) -> Head:
        """`vectors` are the features of all images, where there are any yet."""
        s, sampler = self.s, self.data.samplers["train"]
        centres = torch.zeros(len(sampler.classes), encoder.out_features, device=self.device)
        if vectors is not None:
            members = (
                sampler.rows[start : start + size] for start, size in zip(sampler.starts, sampler.sizes, strict=True)
            )
            centres = torch.stack([vectors[rows].mean(0) for rows in members])
        blueprint = Blueprint(self.names[sampler.classes], centres, s.layers, s.variant, s.supplementary, self.options)
        with seeded(s.seed):
            return self.method.build(features.with_backbone(blueprint, s, encoder, self.method.kind)).to(self.device)
