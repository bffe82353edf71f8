"""The data sets that fslib knows by name. A set's class split, if it has one, is in benchmark-classes.csv."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fslib.bench.datasets.classes import BUNDLED, benchmarks
from fslib.bench.datasets.downloads import from_torchvision, from_zenodo
from fslib.bench.datasets.source import SPLITS, Source
from fslib.errors import InputError


@dataclass(frozen=True)
class Known:
    size: int = 84  # pixels a side
    download: Callable[[], Source] | None = None
    bundled: Path | None = None
    select: Callable[[Source], None] | None = None  # narrows a copy down to this set


def unpack(archive: Path) -> Source:
    """A bundled set."""
    source = Source("bundled")
    with np.load(archive) as content:
        pictures, ids, parts = content["images"], content["ids"], content["parts"]
    for part in SPLITS:
        source.add(part, ids[parts == part].tolist(), pictures[parts == part])
    return source


def _tiny_tiered(source: Source) -> None:
    """Tiny ImageNet's training images of the classes that tiered-ImageNet has too, split as there."""
    splits = dict(benchmarks().query("dataset == 'tiered-imagenet'")[["id", "split"]].to_numpy())
    shared = len(splits.keys() & set(source.ids))
    if shared != 123 or not source.files:
        raise InputError(
            "tiny-tiered is made from Tiny ImageNet's image files, which share 123 classes with tiered-ImageNet. "
            f"This source shares {shared}."
        )
    source.leave_out([part in ("val", "test") for part in source.parts], "not among Tiny ImageNet's training images")
    source.leave_out([id_ not in splits for id_ in source.ids], "of classes that tiered-ImageNet lacks")
    source.parts = [splits[id_] for id_ in source.ids]
    source.notes.append("The classes are split as in tiered-ImageNet. Results on the two sets are not comparable.")


MINI_FILES = [f"mini-imagenet-cache-{part}.pkl" for part in ("train", "validation", "test")]
TIERED_FILES = [f"tiered-imagenet-{part}_{kind}.pkl" for part in SPLITS for kind in ("images_png", "labels")]

KNOWN = {
    "emoji": Known(32, bundled=BUNDLED / "emoji.npz"),
    "fashion-mnist-sample": Known(28, bundled=BUNDLED / "fashion-mnist-sample.npz"),
    "mini-imagenet": Known(84, partial(from_zenodo, "mini-imagenet", MINI_FILES)),
    "tiered-imagenet": Known(84, partial(from_zenodo, "tiered-imagenet", TIERED_FILES)),
    "tiny-tiered": Known(64, select=_tiny_tiered),
    "cifar-fs": Known(32, partial(from_torchvision, "CIFAR100")),
    "fc100": Known(32, partial(from_torchvision, "CIFAR100")),
    "cifar100": Known(32, partial(from_torchvision, "CIFAR100")),
    "cifar10": Known(32, partial(from_torchvision, "CIFAR10")),
    "svhn": Known(32, partial(from_torchvision, "SVHN")),
    "fashion-mnist": Known(28, partial(from_torchvision, "FashionMNIST")),
}


def about(name: str) -> Known:
    """What is known of a name, which for a user's own set is the defaults."""
    return KNOWN.get(name, Known())
