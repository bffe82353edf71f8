"""The data sets that fslib knows by name, and how to get them. Their class splits are in benchmark-classes.csv."""

from pathlib import Path

import numpy as np
import requests

from fslib.bench import store
from fslib.bench.datasets import archives, readers
from fslib.bench.datasets.classes import BUNDLED, published_split
from fslib.bench.datasets.source import SPLITS, Row, Source, table_of
from fslib.errors import InputError

ZENODO_RECORD = "https://zenodo.org/api/records/7978538"  # learn2learn's mirror
HEADERS = {"User-Agent": "fslib"}  # Zenodo has turned away the default one of requests
MINI_FILES = [f"mini-imagenet-cache-{split}.pkl" for split in ("train", "validation", "test")]
TIERED_FILES = [f"tiered-imagenet-{split}_{kind}.pkl" for split in SPLITS for kind in ("images_png", "labels")]

DEFAULT_SIZE = 84  # pixels a side
KNOWN = {"emoji": 32, "fashion-mnist-sample": 28, "mini-imagenet": 84, "tiered-imagenet": 84, "tiny-tiered": 64}
KNOWN |= {"cifar-fs": 32, "fc100": 32, "cifar100": 32, "cifar10": 32, "svhn": 32, "fashion-mnist": 28}
ARCHIVES = {name: BUNDLED / f"{name}.npz" for name in ("emoji", "fashion-mnist-sample")}
ZENODO = {"mini-imagenet": MINI_FILES, "tiered-imagenet": TIERED_FILES}
TORCHVISION = dict.fromkeys(["cifar-fs", "fc100", "cifar100"], "CIFAR100")
TORCHVISION |= {"cifar10": "CIFAR10", "svhn": "SVHN", "fashion-mnist": "FashionMNIST"}


def fetch(name: str) -> Source:
    """Unpack or download a known set. Files that were put in place by hand are used as they are."""
    if name in ARCHIVES:
        with np.load(ARCHIVES[name]) as content:
            rows = zip(content["images"], content["ids"].tolist(), content["parts"].tolist(), strict=True)
        return Source("bundled", table_of(rows))
    if name not in ZENODO and name not in TORCHVISION:
        raise InputError(f"fslib can't download {name}. `fslib prepare PATH --name {name}` reads a copy that you have.")
    folder = store.home() / "downloads" / TORCHVISION.get(name, name).lower()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        if name in TORCHVISION:
            return _from_torchvision(TORCHVISION[name], folder)
        for file in ZENODO[name]:
            if not (folder / file).exists():
                _from_zenodo(folder / file)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Can't download {name}: {error}\nA copy fetched by hand goes into {folder}") from error
    return readers.read(folder)


def _from_torchvision(kind: str, folder: Path) -> Source:
    import torchvision  # slow to import, and seldom needed

    rows: list[Row] = []
    for split in ("train", "test"):
        choice = {"split": split} if kind == "SVHN" else {"train": split == "train"}
        data = getattr(torchvision.datasets, kind)(folder, download=True, **choice)
        if kind == "SVHN":
            rows += archives.rows_of(data.data.transpose(0, 2, 3, 1), data.labels, split)
        else:
            rows += archives.rows_of(np.asarray(data.data), [data.classes[label] for label in data.targets], split)
    return Source(f"torchvision {kind}", table_of(rows))


def _from_zenodo(path: Path) -> None:
    """Download one file, checked against the checksum that its record publishes."""
    import pooch  # in a notebook, importing it warns of missing widgets

    answer = requests.get(ZENODO_RECORD, headers=HEADERS, timeout=30)
    answer.raise_for_status()
    entry = {entry.get("key", entry.get("filename")): entry for entry in answer.json().get("files", [])}.get(path.name)
    if entry is None:
        raise InputError(f"{ZENODO_RECORD} does not list {path.name}.")
    # Replies that say `filename` give a bare checksum, and the link as `download`.
    checksum = entry["checksum"] if ":" in entry["checksum"] else f"md5:{entry['checksum']}"
    link = entry["links"].get("download") or entry["links"]["self"]
    downloader = pooch.HTTPDownloader(progressbar=True, headers=HEADERS)
    pooch.retrieve(link, checksum, path.name, path.parent, downloader=downloader)


def select_tiny_tiered(source: Source) -> None:
    """Keep Tiny ImageNet's training images of the classes that tiered-ImageNet has too, split as there."""
    splits = published_split("tiered-imagenet")
    if (shared := len(splits.keys() & set(source.table["label"]))) != 123:
        raise InputError(f"Tiny ImageNet shares 123 classes with tiered-ImageNet, but this source shares {shared}.")
    source.leave_out(source.table["split"].isin(["val", "test"]), "not among Tiny ImageNet's training images")
    source.leave_out(~source.table["label"].isin(splits), "of classes that tiered-ImageNet lacks")
    source.table = source.table.assign(split=source.table["label"].map(splits))
    source.notes.append("The classes are split as in tiered-ImageNet. Results on the two sets are not comparable.")
