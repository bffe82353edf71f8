"""A set as semi-supervised learning sees it: split by image, with most labels hidden."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fslib.core import store
from fslib.core.progress import progress
from fslib.datasets import images, prepared, readers
from fslib.errors import InputError, listed
from fslib.semi.config import Settings

TRAIN, VAL, TEST = range(3)
SHARES = {TEST: 0.2, VAL: 0.1}  # of each class's training images, where the source has no such part


@dataclass(frozen=True, eq=False)
class Pool:
    """`labelled`, `unlabelled`, `val` and `test` are rows of `images`. The last rows are those of `files`."""

    name: str
    digest: str
    classes: list[str]
    images: np.ndarray  # (N, size, size, 3) uint8
    labels: np.ndarray  # of all rows but the files'
    labelled: np.ndarray
    unlabelled: np.ndarray
    val: np.ndarray
    test: np.ndarray
    files: list[str]  # the images that came without a label


def load(s: Settings, hold_out: bool = True) -> Pool:
    """The images of `s.dataset`. Validation and test images never change, and each seed draws its own labels."""
    data, files = prepared.load(s.dataset), _unlabelled_files(s)
    if len(data.classes) < 2:
        raise InputError(f"{data.name} has 1 class, and at least 2 are needed.")
    parts = _parts(data) if hold_out else np.full(len(data.labels), TRAIN)
    train = np.random.default_rng([s.seed, 3]).permutation(np.flatnonzero(parts == TRAIN))
    train = train[_turns(data.labels[train]).argsort(kind="stable")]  # one of each class, then the next of each

    count = s.n_labels
    if not s.is_chosen("n_labels"):  # the profile's count yields to the data
        count = len(train) if files else int(np.clip(count, len(data.classes), len(train)))
    if not len(data.classes) <= count <= len(train):
        raise InputError(f"n_labels={count}, but {data.name} allows from {len(data.classes)} to {len(train)}.")

    pixels, digest = data.images, data.digest
    if files or pixels.shape[1] != s.image_size:
        pixels = np.empty((len(data.labels) + len(files), s.image_size, s.image_size, 3), np.uint8)
        decoded = images.decode_all([*data.images, *map(Path, files)], s.image_size)
        for row, picture in enumerate(progress(decoded, "reading", len(pixels))):
            pixels[row] = picture
        digest = store.digest(digest.encode() + pixels[len(data.labels) :].tobytes())
    hidden = np.concatenate([np.sort(train[count:]), np.arange(len(data.labels), len(pixels))])
    val, test = (np.flatnonzero(parts == part) for part in (VAL, TEST))
    return Pool(
        data.name, digest, list(data.classes["id"]), pixels, data.labels, train[:count], hidden, val, test, files
    )


def _turns(labels: np.ndarray) -> np.ndarray:
    """For each label, how many of its class come before it."""
    order = labels.argsort(kind="stable")
    return (np.arange(len(labels)) - np.searchsorted(labels[order], labels[order]))[order.argsort()]


def _parts(data: prepared.ImageSet) -> np.ndarray:
    """The source's own split by image, with what it lacks taken from the training images."""
    by_image = len(np.unique(data.labels[data.parts == TRAIN])) == len(data.classes)
    parts = data.parts.copy() if by_image else np.full(len(data.labels), TRAIN)
    missing = [part for part in SHARES if part not in parts]
    rows = np.random.default_rng(0).permutation(np.flatnonzero(parts == TRAIN))
    sizes, turns, taken = np.bincount(data.labels[rows]), _turns(data.labels[rows]), 0
    if small := list(data.classes["id"][sizes <= len(missing)]):
        raise InputError(
            f"Each class needs at least {len(missing) + 1} images, but {listed(map(repr, small))} has fewer."
        )
    for part in missing:
        count = np.maximum(1, SHARES[part] * sizes).astype(int)[data.labels[rows]]
        parts[rows[(taken <= turns) & (turns < taken + count)]] = part
        taken += count
    return parts


def _unlabelled_files(s: Settings) -> list[str]:
    """The images of the setting `unlabelled`, or else of a folder of that name beside the class folders."""
    if s.unlabelled:
        if not (files := images.image_files(Path(s.unlabelled).expanduser())):
            raise InputError(f"{s.unlabelled} holds no images. At least 1 is needed.")
        return files
    root = Path(s.dataset).expanduser()
    folders = readers.subfolders(root) if root.is_dir() else []
    return [file for path in folders if path.name.lower() in readers.UNLABELLED for file in images.image_files(path)]
