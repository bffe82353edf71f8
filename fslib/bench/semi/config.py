"""The settings of a semi-supervised experiment. Each is declared here and nowhere else."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal

from pydantic import PositiveInt

from fslib.bench.config import Common, Listed, Text, setting

Method = Literal["cnn", "gcn", "no-edges", "scuttle", "pseudo-label", "scuttle+"]
Shift = Literal["normalised", "adjacency", "laplacian"]
Network = Literal["cnn3", "resnet20", "densenet40", "wide_resnet16_2", "resnet18", "densenet121", "wide_resnet50_2"]
# The deeper CNNs, each with its last hidden layer.
FOR_CIFAR = {"resnet20": 19, "densenet40": 39, "wide_resnet16_2": 13}
OF_TORCHVISION = {"resnet18": 17, "densenet121": 120, "wide_resnet50_2": 49}
DEEP_TAPS = FOR_CIFAR | OF_TORCHVISION
_GCN = ("unlabelled_batch", "tap", "shift", "gcn_layers")
USES = {  # the optional settings of each method
    "cnn": (),
    "gcn": (*_GCN, "k", "test_batch"),
    "no-edges": _GCN,
    "scuttle": (*_GCN, "k", "test_batch"),
    "pseudo-label": ("unlabelled_batch", "kept"),
    "scuttle+": ("unlabelled_batch", "kept", "tap", "graph"),
}


class Settings(Common):
    """One semi-supervised experiment, as `semi.settings` makes it. Each setting is an attribute."""

    # The defaults here are the `paper` profile's.

    # The images and the count of their labels enter an identity as the pool has them.
    dataset: Text = setting("cifar10", "a prepared set's name, or a folder", min_length=1)
    unlabelled: Text | None = setting(None, "a folder of images to learn from and to label")
    n_labels: int = setting(1000, "images that keep their label", ge=1)
    label_counts: Annotated[tuple[PositiveInt, ...], Listed] = setting(
        (250, 4000), "other values of n_labels, each run with one seed"
    )
    image_size: int = setting(32, "the side of an image, in pixels", "network", ge=16, le=512)

    # the model
    method: Method = setting("scuttle", "cnn, gcn, no-edges, scuttle, pseudo-label or scuttle+", "network")
    cnn: Network = setting(
        "cnn3",
        "cnn3; resnet20, densenet40 or wide_resnet16_2; or torchvision's resnet18, densenet121 or wide_resnet50_2",
        "network",
    )
    width: int = setting(32, "filters in the first block of cnn3", "network", True, ge=4, le=256)
    stem: Literal["small", "imagenet"] = setting(
        "small", "how torchvision's CNNs start: small keeps the detail of images up to 64 pixels", "network", True
    )
    tap: int = setting(3, "the hidden layer under the graph; by default the last", "network", True, ge=1)
    k: int = setting(5, "neighbours of an image", "network", True, ge=1)
    shift: Shift = setting("normalised", "the GCN's operator: normalised, adjacency or laplacian", "network", True)
    gcn_layers: int = setting(1, "the GCN's depth", "network", True, ge=1, le=16)
    graph: Literal["pool", "sample"] = setting(
        "sample", "the images in the graph of scuttle+: all, or 4,000 at a time", "network", True
    )

    # its training and evaluation
    steps: int = setting(20_000, "training steps", "network", ge=1)
    long_steps: int = setting(100_000, "training steps of the longer runs, or 0 for none", ge=0)
    labelled_batch: int = setting(48, "labelled images in a batch", "network", ge=2, le=4096)
    unlabelled_batch: int = setting(80, "unlabelled images in a batch", "network", True, ge=1, le=4096)
    augmentation: Literal["none", "weak", "strong"] = setting("strong", "weak only shifts and flips", "network")
    mirror: bool = setting(True, "whether images may be flipped; off on svhn", "network", True)
    optimiser: Literal["auto", "adam"] = setting("auto", "adam is plain Adam at a constant 0.001", "network")
    kept: float = setting(0.9, "the share of guessed labels trained on by the end", "network", True, ge=0.01, le=1)
    test_batch: int = setting(125, "images that share a graph in evaluation", "scores", True, ge=1, le=8192)
    compared_methods: Annotated[tuple[Method, ...], Listed] = setting(
        ("cnn", "scuttle", "pseudo-label", "scuttle+"), "the methods that notebook 06 compares", min_length=1
    )
    sweeps: bool = setting(True, "whether notebook 06 runs its controls and sweeps")

    PROFILES: ClassVar[dict[str, dict[str, Any]]] = {
        "demo": {"dataset": "fashion-mnist-sample", "n_labels": 100, "label_counts": [30], "seeds": 1}
        | {"width": 8, "steps": 100, "long_steps": 0, "labelled_batch": 24, "unlabelled_batch": 40},
        "laptop": {"steps": 1500, "long_steps": 8000},
        "gpu": {},
        "paper": {},
    }

    def _implied(self, chosen: Collection[str]) -> dict[str, Any]:
        implied: dict[str, Any] = {"tap": DEEP_TAPS.get(self.cnn, 3), "mirror": self.dataset != "svhn"}
        if self.image_size > 64:
            implied["stem"] = "imagenet"
        if self.dataset.startswith("fashion-mnist"):
            implied["image_size"] = 28
        if self.dataset == "cifar100":
            implied |= {"n_labels": 10_000, "label_counts": []}
        return implied


def settings(profile: str = "demo", **changes: Any) -> Settings:
    """The `Settings` of a `profile` (demo, laptop, gpu or paper) with some `changes`. None changes nothing."""
    return Settings.of(profile, **changes)
