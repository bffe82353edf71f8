"""The few-shot settings, and how a profile gives settings their defaults."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from fslib.errors import InputError, unknown

Backbone = Literal["conv4", "conv4+", "resnet12", "dinov2-small"]
Method = Literal["hybrid", "hybrid+", "prototype", "matching", "gnn", "tpn", "am3", "alpha-tim"]
Variant = Literal["image", "label", "label+visual", "label+supplementary", "full", "wrong-names"]


def _as_list(value: object) -> object:
    """`-p shots 1,5` and `-p shots 5` both mean a list."""
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]() ").split(",") if item.strip()]
    return [value] if isinstance(value, int) else value


Listed = BeforeValidator(_as_list)
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path | int) else value)]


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
        "paper_shots": [1],
    },
    "paper": {},
}
# Within a profile, what changes with a backbone, a recipe or a data set. Later entries win.
CIFAR = {"image_size": 32, "crop_size": 28, "stride": 1, "epochs": 6, "backbones": ["conv4"], "paper_shots": []}
ADJUSTMENTS: dict[tuple[str, str], dict[str, Any]] = {
    ("laptop", "conv4+"): {"stride": 2, "image_size": 56, "crop_size": 48, "views": 4, "epochs": 50},
    ("laptop", "resnet12"): {"stride": 2, "image_size": 56, "crop_size": 48, "views": 4, "width": 32, "epochs": 24},
    **{(profile, "dinov2-small"): {"image_size": 112} for profile in PROFILES},
    ("laptop", "paper"): {"image_size": 36, "crop_size": 32, "train_queries": 5},
    ("paper", "conv4+"): {"views": 4},
    ("laptop", "cifar-fs"): CIFAR,
    ("laptop", "fc100"): CIFAR,
    ("paper", "tiered-imagenet"): {"train_episodes": 500_000, "decay_episodes": 20_000},
}


class Common(BaseModel):
    """The settings of both papers' experiments."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    profile: str = "paper"
    out: Text = Field("runs/paper", min_length=1)
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    precision: Literal["auto", "float32"] = "auto"
    retrain: bool = False
    split: Literal["val", "test"] = "test"
    seed: int = Field(0, ge=0, lt=2**32)
    seeds: PositiveInt = 3

    PROFILES: ClassVar[dict[str, dict[str, Any]]]
    _chosen: dict[str, Any] = {}

    @classmethod
    def of(cls, profile: str, **changes: Any) -> Self:
        if profile not in cls.PROFILES:
            raise unknown("profile", str(profile), cls.PROFILES)
        for name in changes:
            if name not in cls.model_fields:
                raise unknown("setting", name, cls.model_fields)
        chosen = {"profile": profile} | {name: value for name, value in changes.items() if value is not None}
        defaults = {"out": f"runs/{profile}"} | cls.PROFILES[profile]
        return cls._checked(defaults | cls._checked(defaults, chosen)._implied(), chosen)

    @classmethod
    def _checked(cls, defaults: dict[str, Any], chosen: dict[str, Any]) -> Self:
        try:
            result = cls(**defaults | chosen)
        except ValidationError as error:
            faults = [f"{fault['loc'][0]}={fault['input']!r}: {fault['msg']}" for fault in error.errors()]
            raise InputError(". ".join(faults) + ".") from None
        result._chosen = chosen
        return result

    def _implied(self) -> dict[str, Any]:
        """The defaults that follow from other settings."""
        raise NotImplementedError

    def but(self, **changes: Any) -> Self:
        """These settings with some changed. What was left to the profile follows the change."""
        return self.of(**self._chosen | changes)

    def is_chosen(self, name: str) -> bool:
        return name in self._chosen

    def pick(self, *names: str) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(names))


class Settings(Common):
    """One few-shot experiment. docs/reference.md explains each field. The defaults here are the `paper` profile's."""

    dataset: Text = Field("mini-imagenet", min_length=1)
    words: Text = "glove"
    # the backbone and its training
    recipe: Literal["fast", "paper"] = "paper"
    backbone: Backbone = "conv4"
    width: int = Field(64, ge=4, le=256)
    stride: int = Field(1, ge=1, le=2)
    image_size: int = Field(84, ge=16, le=512)
    crop_size: int = Field(84, ge=16, le=512)
    views: int = Field(1, ge=1, le=4)
    epochs: PositiveInt = 100
    batch_size: int = Field(128, ge=2)
    train_episodes: PositiveInt = 300_000
    decay_episodes: PositiveInt = 15_000
    episode_batch: PositiveInt = 1
    patience: PositiveInt = 10
    # the head and its training
    method: Method = "hybrid"
    variant: Variant = "full"
    layers: int = Field(3, ge=0, le=16)
    supplementary: Literal["training", "task"] = "training"
    options: dict[str, float] = {}
    head_steps: PositiveInt = 1000
    train_queries: PositiveInt = 15
    # the episodes that measure it
    n_way: int = Field(5, ge=2)
    n_shot: PositiveInt = 1
    n_query: PositiveInt = 15
    episodes: int = Field(10_000, ge=2, le=1_000_000)
    val_episodes: int = Field(600, ge=2, le=1_000_000)
    # what the notebooks sweep
    shots: Annotated[tuple[PositiveInt, ...], Listed, Field(min_length=1)] = (1, 5)
    backbones: Annotated[tuple[Backbone, ...], Listed, Field(min_length=1)] = ("conv4", "conv4+", "resnet12")
    max_layers: Annotated[NonNegativeInt, Field(le=16)] = 5
    paper_shots: Annotated[tuple[PositiveInt, ...], Listed] = (1, 5)
    # your own images
    support: Text | None = None
    query: Text | None = None
    model: Text = "conv4"
    inductive: bool = False

    PROFILES: ClassVar[dict[str, dict[str, Any]]] = PROFILES

    def _implied(self) -> dict[str, Any]:
        implied: dict[str, Any] = {}
        for subject in (self.backbone, self.recipe, self.dataset):
            implied |= ADJUSTMENTS.get((self.profile, subject), {})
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
    """A profile's defaults with some changed, validated. A value of None changes nothing."""
    return Settings.of(profile, **changes)
