"""Downloads from Zenodo and through torchvision. Files that were put in place by hand are used as they are."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import requests

from fslib.bench import store
from fslib.bench.datasets import readers
from fslib.bench.datasets.files import refuse_placeholder
from fslib.bench.datasets.source import Source
from fslib.errors import InputError, notice

ZENODO_RECORD = "https://zenodo.org/api/records/7978538"  # learn2learn's mirror
HEADERS = {"User-Agent": "fslib"}  # Zenodo has turned away the default one of requests


def from_zenodo(name: str, files: list[str]) -> Source:
    folder = _folder(name)
    for file in files:
        if not (folder / file).exists():
            _explained(partial(_download, folder / file), file, folder)
    return readers.read(folder)


def from_torchvision(kind: str) -> Source:
    import torchvision  # slow to import, and seldom needed

    folder = _folder(kind)
    source = Source(f"torchvision {kind}")
    for part in ("train", "test"):
        choice = {"split": part} if kind == "SVHN" else {"train": part == "train"}
        data = _explained(partial(getattr(torchvision.datasets, kind), folder, download=True, **choice), kind, folder)
        if kind == "SVHN":
            source.add(part, [str(label) for label in data.labels], data.data.transpose(0, 2, 3, 1))
        else:
            pictures = data.data.numpy() if kind == "FashionMNIST" else data.data
            source.add(part, [data.classes[label] for label in data.targets], pictures)
    return source


def _folder(name: str) -> Path:
    folder = store.home() / "downloads" / name.lower()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _explained(download: Callable[[], Any], what: str, folder: Path) -> Any:
    try:
        return download()
    except (OSError, ValueError, RuntimeError) as error:
        unreachable = isinstance(error, requests.ConnectionError | requests.Timeout) or "urlopen" in str(error)
        cause = "the server can't be reached. Is there a network?" if unreachable else str(error)
        raise InputError(f"Can't download {what}: {cause}\nA copy fetched by hand goes into {folder}") from error


def _download(path: Path) -> None:
    """Download one file, checked against the checksum that its record publishes."""
    import pooch  # in a notebook, importing it warns of missing widgets

    answer = requests.get(ZENODO_RECORD, headers=HEADERS, timeout=30)
    answer.raise_for_status()
    if "html" in answer.headers.get("Content-Type", ""):
        raise InputError("the server sent an HTML page, not the list of files.")
    entry = {entry.get("key", entry.get("filename")): entry for entry in answer.json().get("files", [])}.get(path.name)
    if entry is None:
        raise InputError(f"{ZENODO_RECORD} does not list it.")
    algorithm, _, checksum = entry["checksum"].rpartition(":")
    algorithm = algorithm or "md5"  # replies that say `filename` give a bare checksum, and the link as `download`
    link = entry["links"].get("download") or entry["links"]["self"]
    notice(f"downloading {path.name}")
    with store.atomic(path) as temporary:
        pooch.HTTPDownloader(progressbar=True, headers=HEADERS)(link, str(temporary), None)
        refuse_placeholder(temporary, "the server's answer")
        if pooch.file_hash(str(temporary), algorithm) != checksum:
            raise InputError(f"its {algorithm} checksum is not the published one.")
