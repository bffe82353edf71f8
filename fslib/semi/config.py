"""The settings of a semi-supervised experiment."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveInt

from fslib.fewshot.config import Common, Listed, Text

Method = Literal["cnn", "gcn", "no-edges", "scuttle", "pseudo-label", "scuttle+"]
Shift = Literal["normalised", "adjacency", "laplacian"]
DEEP_TAPS = {"resnet18": 17, "densenet121": 120, "wide_resnet50_2": 49}  # the last hidden layer of each


class Settings(Common):
    """docs/reference.md explains each field. The defaults here are the `paper` profile's."""

    dataset: Text = Field("cifar10", min_length=1)
    unlabelled: Text | None = None
    n_labels: PositiveInt = 1000
    label_counts: Annotated[tuple[PositiveInt, ...], Listed] = (250, 4000)
    image_size: int = Field(32, ge=16, le=512)
    # the model
    method: Method = "scuttle"
    cnn: Literal["cnn3", "resnet18", "densenet121", "wide_resnet50_2"] = "cnn3"
    width: int = Field(32, ge=4, le=256)
    tap: PositiveInt = 3
    k: PositiveInt = 5
    shift: Shift = "normalised"
    gcn_layers: int = Field(1, ge=1, le=16)
    # its training and evaluation
    steps: PositiveInt = 20_000
    long_steps: int = Field(100_000, ge=0)
    labelled_batch: int = Field(48, ge=2, le=4096)
    unlabelled_batch: int = Field(80, ge=1, le=4096)
    augmentation: Literal["weak", "strong"] = "strong"
    mirror: bool = True
    kept: float = Field(0.9, ge=0.01, le=1)
    test_batch: int = Field(125, ge=1, le=8192)
    sweeps: bool = True

    PROFILES: ClassVar[dict[str, dict[str, Any]]] = {
        "demo": {"dataset": "fashion-mnist-sample", "n_labels": 100, "label_counts": [30], "seeds": 1}
        | {"width": 8, "steps": 100, "long_steps": 0, "labelled_batch": 24, "unlabelled_batch": 40},
        "laptop": {"steps": 1500, "long_steps": 8000},
        "paper": {},
    }

    def _implied(self) -> dict[str, Any]:
        implied: dict[str, Any] = {"tap": DEEP_TAPS.get(self.cnn, 3), "mirror": self.dataset != "svhn"}
        if self.dataset.startswith("fashion-mnist"):
            implied["image_size"] = 28
        if self.dataset == "cifar100":
            implied |= {"n_labels": 10_000, "label_counts": []}
        return implied


def settings(profile: str = "demo", **changes: Any) -> Settings:
    """A profile's defaults with some changed, validated. A value of None changes nothing."""
    return Settings.of(profile, **changes)
