"""The few-shot settings, and every table of their defaults."""

import json
from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator

from fslib.bench import hub, own_code
from fslib.bench.config import Common, Text, setting
from fslib.bench.setups import SETUPS
from fslib.errors import InputError, unknown

# A setting's default is the last that it has in: its declaration, which is the `paper` profile's, PROFILES,
# BACKBONE_DEFAULTS, RECIPE_DEFAULTS, DATASET_DEFAULTS and its setup.
PROFILES: dict[str, dict[str, Any]] = {
    "demo": {"dataset": "emoji", "recipe": "fast", "image_size": 32, "crop_size": 24, "epochs": 12, "batch_size": 64}
    | {"train_episodes": 600, "decay_episodes": 400, "head_steps": 100, "train_queries": 3}
    | {"n_query": 3, "episodes": 300, "val_episodes": 100, "seeds": 1},
    "laptop": {"recipe": "fast", "image_size": 48, "crop_size": 40, "epochs": 12}
    | {"train_episodes": 45_000, "episode_batch": 2, "head_steps": 200}
    | {"episodes": 2000, "val_episodes": 400, "seeds": 5},
    "gpu": {"recipe": "fast", "backbone": "resnet12", "views": 4, "rotations": True, "head_steps": 200, "seeds": 5},
    "paper": {},
}
_LARGER = {"stride": 2, "image_size": 56, "crop_size": 48, "views": 4}
BACKBONE_DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    ("laptop", "conv4+"): _LARGER | {"epochs": 50},
    ("laptop", "resnet12"): _LARGER | {"width": 32, "epochs": 24},
    ("laptop", "resnet12+"): _LARGER | {"image_size": 64, "crop_size": 56, "epochs": 48, "rotations": True},
    ("paper", "conv4+"): {"views": 4},
    ("paper", "resnet12+"): {"views": 4, "rotations": True},
    **{(profile, "dinov2-small"): {"image_size": 112} for profile in PROFILES},  # by its full id, it has its own size
}
RECIPE_DEFAULTS = {("laptop", "paper"): {"image_size": 36, "crop_size": 32, "train_queries": 5}}
DATASET_DEFAULTS = {
    ("laptop", "cifar-fs"): {"image_size": 32, "crop_size": 28, "stride": 1, "epochs": 6},
    ("laptop", "fc100"): {"image_size": 32, "crop_size": 28, "stride": 1, "epochs": 6},
    ("paper", "tiered-imagenet"): {"train_episodes": 500_000, "decay_episodes": 20_000},
}


def _method(name: str) -> str:
    from fslib.models import HEADS  # torch takes seconds to import

    if name not in HEADS and not own_code.is_spec(name):
        raise InputError(f"{unknown('method', name, HEADS)} Or give your own as file.py:Class")
    return name


def _is_from_elsewhere(backbone: str) -> bool:
    return own_code.is_spec(backbone) or backbone.endswith(".safetensors") or hub.is_hub_id(backbone)


def _backbone(name: str) -> str:
    from fslib.models import BACKBONES

    if name not in BACKBONES and not _is_from_elsewhere(name):
        choices = unknown("backbone", name, [*BACKBONES, *hub.EXTERNAL])
        raise InputError(f"{choices} Or give file.py:build, a .safetensors file that fslib saved, or a hub id")
    return name


def _setup(name: str) -> str:
    if name not in SETUPS:
        raise unknown("setup", name, SETUPS)
    return name


def _as_json(value: object) -> object:
    """Plain JSON values, from the text of a command line or from Python's and NumPy's values."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
        return json.loads(json.dumps(value, allow_nan=False, default=lambda item: item.tolist()))
    except (AttributeError, TypeError):
        raise InputError("Some of this is no JSON value") from None


Method = Annotated[Text, AfterValidator(_method)]
Backbone = Annotated[Text, AfterValidator(_backbone)]
FromJson = BeforeValidator(_as_json)
Options = Annotated[dict[str, Any], FromJson]
Optimiser = Annotated[Literal["muon", "adamw", "sgd"], BeforeValidator(lambda x: "adamw" if x == "adam" else x)]
Variant = Literal["image", "label", "label+visual", "label+supplementary", "full", "wrong-names"]


class Settings(Common):
    """One few-shot experiment, as `settings` makes it. Each setting is an attribute, and can't be assigned to."""

    # The data enter an identity by their digests.
    dataset: Text = setting("mini-imagenet", "a prepared set's name, a folder or an .npz file", min_length=1)
    words: Text = setting("glove", "glove, minilm, a sentence encoder's hub id, or a file of vectors", "head", True)
    descriptions: Text | None = setting(None, "a CSV of id,name,description, which names the set's classes anew")

    # the backbone and its training. A setup enters an identity by the settings that it stands for
    setup: Annotated[str, AfterValidator(_setup)] | None = setting(
        None, "a named backbone with its training, such as conv4-long; other settings override it"
    )
    start_from: Literal["scratch", "backbone", "features"] = setting(
        "scratch", "scratch trains the backbone; backbone and features take those shipped for the setup"
    )
    recipe: Literal["fast", "paper"] = setting("paper", "fast or paper", "network")
    backbone: Backbone = setting(
        "conv4", "conv4, conv4+, resnet12, resnet12+, file.py:build, a saved model or a hub id", "network"
    )
    frozen: bool | None = setting(None, "whether a backbone that brings weights is left untrained", "network")
    pretraining: Literal["base-classes", "external"] | None = setting(
        None, "base-classes declares that your own backbone or features saw only the training classes"
    )
    width: int = setting(64, "filters in the backbone's first block", "network", True, ge=4, le=256)
    stride: int = setting(1, "the stride of the backbone's first convolution", "network", True, ge=1, le=2)
    image_size: int = setting(84, "the side of an image in evaluation, in pixels", "features", True, ge=16, le=512)
    crop_size: int = setting(84, "the side of a training crop, in pixels", "network", True, ge=16, le=512)
    views: int = setting(1, "scales and mirror images averaged in a feature", "features", True, ge=1, le=4)
    epochs: int = setting(100, "epochs of pretraining", "network", True, ge=1)
    rotations: bool = setting(False, "pretraining rotates half the images, as classes of their own", "network", True)
    batch_size: int = setting(128, "images in a batch of pretraining", "network", True, ge=2)
    backbone_optimiser: Optimiser | None = setting(None, "muon, adamw or sgd; by default the recipe's", "network", True)
    backbone_lr: float | None = setting(
        None, "the backbone's learning rate; by default its optimiser's", "network", True, ge=0
    )
    backbone_weight_decay: float | None = setting(None, "the backbone's weight decay; likewise", "network", True, ge=0)
    train_episodes: int = setting(300_000, "paper recipe: the most episodes", "network", True, ge=1)
    decay_episodes: int = setting(
        15_000, "paper recipe: episodes between tenfold cuts of the learning rate", "network", True, ge=1
    )
    episode_batch: int = setting(1, "paper recipe: episodes in a batch", "network", True, ge=1)
    scalar_lr: float | None = setting(
        None, "paper recipe: a learning rate of their own for the head's single numbers", "network", True, gt=0
    )
    patience: int = setting(10, "paper recipe: validations without a gain before it stops", "network", True, ge=1)

    # the head and its training
    method: Method = setting("hybrid", "a built-in head, or file.py:Class", "head")
    variant: Variant = setting("full", "the form of the semantic module: a row of Table 3", "head", True)
    layers: int = setting(3, "propagation layers L", "head", True, ge=0, le=16)
    supplementary: Literal["training", "task"] = setting(
        "training", "the classes that give S_a: training or task", "head", True
    )
    options: Options = setting({}, "the head's options, of any JSON type; on the command line as JSON", "head")
    head_steps: int = setting(1000, "training steps of the head, on cached features", "head", True, ge=1)
    train_queries: int = setting(15, "the most queries for each class in training", "head", True, ge=1)

    # the episodes that validate and measure it
    n_way: int = setting(5, "classes in an episode", "head", ge=2)
    n_shot: int = setting(1, "supports (labelled examples) for each class", "head", ge=1)
    n_query: int = setting(15, "queries for each class", "head", ge=1)
    episodes: int = setting(10_000, "episodes in an evaluation", "scores", ge=2, le=1_000_000)
    val_episodes: int = setting(600, "episodes in each validation during training", "head", ge=2, le=1_000_000)

    PROFILES: ClassVar[dict[str, dict[str, Any]]] = PROFILES

    def _implied(self, chosen: Collection[str]) -> dict[str, Any]:
        implied: dict[str, Any] = {"recipe": "fast"} if _is_from_elsewhere(self.backbone) else {}
        implied |= BACKBONE_DEFAULTS.get((self.profile, self.backbone), {})
        implied |= RECIPE_DEFAULTS.get((self.profile, self.recipe), {})
        implied |= DATASET_DEFAULTS.get((self.profile, self.dataset), {})
        implied |= SETUPS[self.setup].settings if self.setup else {}

        usual = {name: each.default for name, each in Settings.model_fields.items()} | PROFILES[self.profile] | implied
        if "image_size" in chosen:  # crops keep their share of the image
            implied["crop_size"] = max(16, round(self.image_size * usual["crop_size"] / usual["image_size"]))
        if "n_query" in chosen:  # a set that is too small for more queries is so in training too
            implied["train_queries"] = min(self.n_query, usual["train_queries"])
        return implied


def settings(profile: str = "demo", **changes: Any) -> Settings:
    """The `Settings` of a `profile` (demo, laptop, gpu or paper) with some `changes`. None changes nothing."""
    return Settings.of(profile, **changes)
