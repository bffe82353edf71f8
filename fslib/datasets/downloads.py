"""The data sets that fslib knows by name, and their download."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import requests

from fslib.core import store
from fslib.datasets import readers
from fslib.datasets.files import refuse_placeholder
from fslib.errors import InputError

DEFAULT_SIZE = 84
ZENODO_RECORD = "https://zenodo.org/api/records/7978538"  # learn2learn's mirror
TORCHVISION = {
    "cifar-fs": "CIFAR100",
    "fc100": "CIFAR100",
    "cifar100": "CIFAR100",
    "cifar10": "CIFAR10",
    "svhn": "SVHN",
    "fashion-mnist": "FashionMNIST",
}
ZENODO_FILES = {
    "mini-imagenet": [f"mini-imagenet-cache-{part}.pkl" for part in ("train", "validation", "test")],
    "tiered-imagenet": [
        f"tiered-imagenet-{part}_{kind}.pkl" for part in ("train", "val", "test") for kind in ("images_png", "labels")
    ],
}
KNOWN = (*ZENODO_FILES, *TORCHVISION)


def size(name: str) -> int:
    """The image size that a set is prepared at."""
    return {"fashion-mnist": 28}.get(name, 32 if name in TORCHVISION else DEFAULT_SIZE)


def fetch(name: str) -> readers.Source:
    """Download what is missing of a known set. Files that were put in place by hand are used as they are."""
    folder = store.home() / "downloads" / TORCHVISION.get(name, name).lower()
    folder.mkdir(parents=True, exist_ok=True)
    if name in TORCHVISION:
        return _from_torchvision(TORCHVISION[name], folder)
    for file in ZENODO_FILES[name]:
        if not (folder / file).exists():
            _explained(partial(_from_zenodo, folder / file), file, folder)
    return readers.read(folder)


def _explained(download: Callable[[], Any], what: str, folder: Path) -> Any:
    try:
        return download()
    except (OSError, ValueError, RuntimeError) as error:
        unreachable = isinstance(error, requests.ConnectionError | requests.Timeout) or "urlopen" in str(error)
        cause = "the server can't be reached. Is there a network?" if unreachable else str(error)
        raise InputError(f"Can't download {what}: {cause}\nA copy fetched by hand goes into {folder}") from error


def _from_zenodo(path: Path) -> None:
    """Download one file, checked against the checksum that its record publishes."""
    import pooch  # in a notebook, importing it warns of missing widgets

    answer = requests.get(ZENODO_RECORD, timeout=30)
    answer.raise_for_status()
    if "html" in answer.headers.get("Content-Type", ""):
        raise InputError("the server sent an HTML page, not the list of files.")
    entry = next((entry for entry in answer.json()["files"] if entry["key"] == path.name), None)
    if entry is None:
        raise InputError(f"{ZENODO_RECORD} does not list it.")
    algorithm, checksum = entry["checksum"].split(":")
    print(f"Downloading {path.name}", file=sys.stderr)
    with store.atomic(path) as temporary:
        pooch.HTTPDownloader(progressbar=True)(entry["links"]["self"], str(temporary), None)
        refuse_placeholder(temporary, "the server's answer")
        if pooch.file_hash(str(temporary), algorithm) != checksum:
            raise InputError(f"its {algorithm} checksum is not the published one.")


def _from_torchvision(kind: str, folder: Path) -> readers.Source:
    import torchvision  # slow to import, and seldom needed

    source = readers.Source(f"torchvision {kind}")
    for part in ("train", "test"):
        choice = {"split": part} if kind == "SVHN" else {"train": part == "train"}
        data = _explained(partial(getattr(torchvision.datasets, kind), folder, download=True, **choice), kind, folder)
        if kind == "SVHN":
            source.add(part, [str(label) for label in data.labels], data.data.transpose(0, 2, 3, 1))
        else:
            pictures = data.data.numpy() if kind == "FashionMNIST" else data.data
            source.add(part, [data.classes[label] for label in data.targets], pictures)
    return source
