"""The few-shot settings. Each is declared here and nowhere else."""

import json
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Discriminator, PositiveInt, Tag

from fslib.bench import hub, migrate, own_code
from fslib.bench.config import Common, Listed, Text, setting
from fslib.bench.setups import SETUPS
from fslib.errors import InputError, unknown
from fslib.models.backbones import BACKBONES
from fslib.models.heads import HEADS, READ_THE_BACKBONE

Variant = Literal["image", "label", "label+visual", "label+supplementary", "full", "wrong-names"]


def _method(name: str) -> str:
    if name not in HEADS and not own_code.is_spec(name):
        raise InputError(f"{unknown('method', name, HEADS)} Or give your own as file.py:Class")
    return name


def _backbone(name: str) -> str:
    if not (name in BACKBONES or own_code.is_spec(name) or name.endswith(".safetensors") or hub.is_hub_id(name)):
        choices = unknown("backbone", name, [*BACKBONES, *hub.EXTERNAL])
        raise InputError(f"{choices} Or give file.py:build, a .safetensors file that fslib saved, or a hub id")
    return name


def _recipe(name: str) -> str:
    if name not in RECIPE_DEFAULTS:
        raise unknown("recipe", name, RECIPE_DEFAULTS)
    return name


def _setup(name: str) -> str:
    if name not in SETUPS:
        raise unknown("setup", name, SETUPS)
    return name


def is_by_protocol(tuned: object) -> bool:
    return isinstance(tuned, dict) and any(isinstance(value, dict) for value in tuned.values())


Method = Annotated[Text, AfterValidator(_method)]
Backbone = Annotated[Text, AfterValidator(_backbone)]
FromJson = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)
Options = Annotated[dict[str, float], FromJson, AfterValidator(migrate.Options)]
Optimiser = Annotated[
    Literal["muon", "adamw", "sgd"], BeforeValidator(lambda name: "adamw" if name == "adam" else name)
]
Protocol = Literal["balanced", "unbalanced", "inductive"]
Tuned = Annotated[  # one set of options, or one for each protocol
    Annotated[Options, Tag("options")] | Annotated[dict[Protocol, Options], Tag("by protocol")],
    Discriminator(lambda given: "by protocol" if is_by_protocol(given) else "options"),
]
Shots = Annotated[tuple[PositiveInt, ...], Listed]

PROFILES: dict[str, dict[str, Any]] = {
    "demo": {
        "dataset": "emoji",
        "recipe": "fast",
        "image_size": 32,
        "crop_size": 24,
        "epochs": 12,
        "batch_size": 64,
        "train_episodes": 600,
        "decay_episodes": 400,
        "head_steps": 100,
        "train_queries": 3,
        "n_query": 3,
        "episodes": 300,
        "val_episodes": 100,
        "seeds": 1,
        "backbones": ["conv4"],
        "paper_shots": [],
    },
    "laptop": {
        "recipe": "fast",
        "image_size": 48,
        "crop_size": 40,
        "epochs": 12,
        "train_episodes": 45_000,
        "episode_batch": 2,
        "head_steps": 200,
        "episodes": 2000,
        "val_episodes": 400,
        "seeds": 5,
        "paper_shots": [1],
    },
    "gpu": {
        "recipe": "fast",
        "backbone": "resnet12",
        "views": 4,
        "rotations": True,
        "head_steps": 200,
        "seeds": 5,
        "backbones": ["resnet12", "resnet12+"],
        "paper_shots": [],
    },
    "paper": {},
}
# Within a profile, what changes with a recipe or a data set. Backbones carry their own DEFAULTS.
RECIPE_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "fast": {},
    "paper": {"laptop": {"image_size": 36, "crop_size": 32, "train_queries": 5}},
}
CIFAR = {"image_size": 32, "crop_size": 28, "stride": 1, "epochs": 6, "backbones": ["conv4"], "paper_shots": []}
DATASET_DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    ("laptop", "cifar-fs"): CIFAR,
    ("laptop", "fc100"): CIFAR,
    ("laptop", "tiny-tiered"): {"backbones": ["conv4"], "paper_shots": []},
    ("paper", "tiered-imagenet"): {"train_episodes": 500_000, "decay_episodes": 20_000},
}


class Settings(Common):
    """One few-shot experiment, as `settings` makes it. Each setting is an attribute, and can't be assigned to."""

    # The defaults here are the `paper` profile's.

    # The data enter an identity by their digests.
    dataset: Text = setting("mini-imagenet", "a prepared set's name, a folder or an .npz file", None, min_length=1)
    words: Text = setting("glove", "glove, minilm, a sentence encoder's hub id, or a file of vectors", "head", True)

    # the backbone and its training. A setup enters an identity by the settings that it stands for
    setup: Annotated[str, AfterValidator(_setup)] | None = setting(
        None, "a named backbone with its training, such as conv4-long; other settings override it", None
    )
    start_from: Literal["scratch", "backbone", "features"] = setting(
        "scratch", "scratch trains the backbone; backbone and features take those kept for the setup", None
    )
    recipe: Annotated[str, AfterValidator(_recipe)] = setting("paper", "fast or paper", "network")
    backbone: Backbone = setting(
        "conv4", "conv4, conv4+, resnet12, resnet12+, file.py:build, a saved model or a hub id", "network"
    )
    frozen: bool | None = setting(None, "whether a backbone that brings weights is left untrained", "network")
    pretraining: Literal["base-classes", "external"] | None = setting(
        None, "base-classes declares that your own backbone or features saw only the training classes", None
    )
    width: int = setting(64, "filters in the backbone's first block", "network", True, ge=4, le=256)
    stride: int = setting(1, "the stride of the backbone's first convolution", "network", True, ge=1, le=2)
    image_size: int = setting(84, "the side of an image in evaluation, in pixels", "features", True, ge=16, le=512)
    crop_size: int = setting(84, "the side of a training crop, in pixels", "network", True, ge=16, le=512)
    views: int = setting(1, "scales and mirror images averaged in a feature", "features", True, ge=1, le=4)
    epochs: int = setting(100, "epochs of pretraining", "network", True, ge=1)
    rotations: bool = setting(False, "pretraining turns half the images, as classes of their own", "network", True)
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
    patience: int = setting(10, "paper recipe: validations without a gain before it stops", "network", True, ge=1)

    # the head and its training
    method: Method = setting("hybrid", "a built-in head, or file.py:Class", "head")
    variant: Variant = setting("full", "the form of the semantic module: a row of Table 3", "head", True)
    layers: int = setting(3, "propagation layers L", "head", True, ge=0, le=16)
    supplementary: Literal["training", "task"] = setting(
        "training", "the classes that give S_a: training or task", "head", True
    )
    options: Options = setting({}, "the head's own options; on the command line as JSON", "head")
    head_steps: int = setting(1000, "training steps of the head, on cached features", "head", True, ge=1)
    train_queries: int = setting(15, "the most queries for each class in training", "head", True, ge=1)

    # the episodes that validate and measure it
    n_way: int = setting(5, "classes in an episode", "head", ge=2)
    n_shot: int = setting(1, "supports (labelled examples) for each class", "head", ge=1)
    n_query: int = setting(15, "queries for each class", "head", ge=1)
    episodes: int = setting(10_000, "episodes in an evaluation", "scores", ge=2, le=1_000_000)
    val_episodes: int = setting(600, "episodes in each validation during training", "head", ge=2, le=1_000_000)

    # what the notebooks sweep
    methods: Annotated[tuple[Method, ...], Listed] = setting(
        (), "the methods that notebook 03 compares; by default all on vectors", None
    )
    shots: Shots = setting((1, 5), "the values of n_shot in notebooks 03 and 04", None, min_length=1)
    backbones: Annotated[tuple[Backbone, ...], Listed] = setting(
        ("conv4", "conv4+", "resnet12"), "the backbones that notebook 03 compares", None, min_length=1
    )
    protocols: Annotated[tuple[Protocol, ...], Listed] = setting(
        get_args(Protocol), "the protocols of notebook 03", None, min_length=1
    )
    tuned_options: Annotated[dict[Method, dict[PositiveInt, Tuned]], FromJson] = setting(
        {}, "notebook 03: options by method, number of shots and perhaps protocol, which then need no search", None
    )
    max_layers: int = setting(5, "the deepest graph of notebook 05", None, ge=0, le=16)
    paper_shots: Shots = setting((1, 5), "the shots at which notebook 03 also runs the paper recipe", None)

    # your own images
    support: Text | tuple[Text, ...] | None = setting(
        None, "notebook 08: a folder or table of examples, a saved classifier, or a list of these", None
    )
    query: Text | None = setting(None, "notebook 08: the images to label", None)
    classes: Text | tuple[Text, ...] | None = setting(None, "notebook 08: class names, or a file of them", None)
    model: Text = setting("conv4", "notebook 08: conv4, siglip, a hub id or a finished run", None)
    inductive: bool = setting(False, "notebook 08: judge each image without the others", None)

    PROFILES: ClassVar[dict[str, dict[str, Any]]] = PROFILES

    def _implied(self) -> dict[str, Any]:
        on_vectors = [name for name in HEADS if name not in READ_THE_BACKBONE]
        implied: dict[str, Any] = {"methods": list(dict.fromkeys([*on_vectors, self.method]))}
        if self.backbone in BACKBONES:
            implied |= BACKBONES[self.backbone].DEFAULTS.get(self.profile, {})
        else:
            implied |= hub.DEFAULTS.get(self.backbone, {}) | {"recipe": "fast"}
        implied |= RECIPE_DEFAULTS[self.recipe].get(self.profile, {})
        implied |= DATASET_DEFAULTS.get((self.profile, self.dataset), {})
        if self.setup:
            preset = SETUPS[self.setup].settings
            implied |= preset | {"backbones": [preset["backbone"]], "paper_shots": []}

        usual = self._checked(PROFILES[self.profile] | implied, {})
        if self.is_chosen("image_size"):  # crops keep their share of the image
            implied["crop_size"] = max(16, round(self.image_size * usual.crop_size / usual.image_size))
        if self.is_chosen("n_query"):  # a set that is too small for more queries is so in training too
            implied["train_queries"] = min(self.n_query, usual.train_queries)
        if self.is_chosen("n_shot"):
            implied["shots"] = [self.n_shot]
        if self.is_chosen("backbone"):
            implied["backbones"] = [self.backbone]
        return implied


def settings(profile: str = "demo", **changes: Any) -> Settings:
    """The `Settings` of a `profile` (demo, laptop, gpu or paper) with some `changes`. None changes nothing."""
    return Settings.of(profile, **changes)
