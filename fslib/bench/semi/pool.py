"""A set as semi-supervised learning sees it: split by image, with most labels hidden."""

import warnings
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from fslib.bench import store
from fslib.bench.datasets import images, prepared, twins
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.progress import progress
from fslib.bench.semi.config import Settings
from fslib.errors import InputError, listed

TRAIN, VAL, TEST = range(3)  # a held-out image that is left out as a copy gets the negative of its part
SHARES = {TEST: 0.2, VAL: 0.1}  # of each class's training images, where the source has no such part


@dataclass(frozen=True, eq=False)
class Pool:
    """`labelled`, `unlabelled`, `val` and `test` are rows of `images`. The last rows are those of `files`.

    The digest covers the pixels and the split by image. Which labels are shown depends on the seed and their count.
    """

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
    copies: dict[str, int]  # how many were left out of `val` and of `test`


def load(s: Settings, hold_out: bool = True) -> Pool:
    """The images of `s.dataset`. Validation and test images never change, and each seed draws its own labels."""
    data = _labelled_set(s)
    files = _unlabelled_files(s, data)
    reading = images.Reading.of(data.origin)
    if s.skip_unreadable and (faults := images.unreadable(files, reading)):
        warnings.warn(f"Left out {len(faults)} unlabelled images: {listed(faults.values())}.", stacklevel=2)
        files = [file for file in files if file not in faults]
    parts = split_by_image(data) if hold_out else np.full(len(data.labels), TRAIN)
    train = np.random.default_rng([s.seed, 3]).permutation(np.flatnonzero(parts == TRAIN))
    train = train[_turns(data.labels[train]).argsort(kind="stable")]  # one of each class, then the next of each
    count = _label_count(s, data, len(train), bool(files))

    # Files are read at the set's size first, so that they are as sharp as its images, and copies can be told.
    decoded = images.decode_all(files, data.images.shape[1], data.origin.get("fit", "crop"), reading.shared_by(files))
    extra = list(progress(decoded, "reading", len(files)))
    usable = _not_held_out(extra, data, parts)
    hidden = np.concatenate([np.sort(train[count:]), len(data.labels) + usable])
    val, test = (np.flatnonzero(parts == part) for part in (VAL, TEST))

    pixels, digest = data.images, data.digest
    if files or pixels.shape[1] != s.image_size:
        pixels = np.empty((len(data.labels) + len(files), s.image_size, s.image_size, 3), np.uint8)
        resized = images.decode_all(chain(data.images, extra), s.image_size)
        for row, picture in enumerate(progress(resized, "resizing", len(pixels))):
            pixels[row] = picture
    if pixels is not data.images or not hold_out:
        added = store.digest(pixels[len(data.labels) :].tobytes())
        digest = store.digest([data.digest, s.image_size, hold_out, added, usable.tolist()])
    if hold_out and (data.twins != np.arange(len(parts))).any():
        digest = store.digest([digest, store.digest(parts.tobytes())])
    ids, copies = list(data.classes["id"]), {"val": int((parts == -VAL).sum()), "test": int((parts == -TEST).sum())}
    return Pool(data.name, digest, ids, pixels, data.labels, train[:count], hidden, val, test, files, copies)


def label_counts(s: Settings) -> tuple[int, ...]:
    """`s.label_counts`, less the profile's counts that don't fit the data. One that the user chose must fit."""
    data = _labelled_set(s)
    fewest, most = len(data.classes), int((split_by_image(data) == TRAIN).sum())
    fitting = tuple(count for count in s.label_counts if fewest <= count <= most)
    if s.is_chosen("label_counts") and fitting != s.label_counts:
        raise InputError(f"label_counts={listed(s.label_counts)}, but {data.name} allows from {fewest} to {most}.")
    return fitting


def _labelled_set(s: Settings) -> ImageSet:
    if s.unlabelled and not s.is_chosen("dataset"):
        raise InputError(
            f"Set both `unlabelled` and `dataset`, your labelled images. Otherwise {s.unlabelled} would get the "
            f"labels of {s.dataset}."
        )
    data = prepared.load_for(s, s.dataset, class_split=False)
    if data.is_features:
        raise InputError(f"{data.name} holds ready features, but semi-supervised learning trains on images.")
    if len(data.classes) < 2:  # as an earlier release could prepare it
        raise InputError(f"{data.name} has 1 class, and at least 2 are needed.")
    return data


def _label_count(s: Settings, data: ImageSet, most: int, has_files: bool) -> int:
    """The profile's count yields to the data: all labels beside unlabelled files, and else few enough to hide some."""
    fewest = len(data.classes)
    if s.is_chosen("n_labels"):
        if not fewest <= s.n_labels <= most:
            raise InputError(f"n_labels={s.n_labels}, but {data.name} allows from {fewest} to {most}.")
        return s.n_labels
    if has_files:
        return most
    return max(fewest, s.n_labels if s.n_labels < most else most // 4)


def _turns(labels: np.ndarray) -> np.ndarray:
    """For each label, how many of its class come before it."""
    order = labels.argsort(kind="stable")
    return (np.arange(len(labels)) - np.searchsorted(labels[order], labels[order]))[order.argsort()]


def split_by_image(data: ImageSet) -> np.ndarray:
    """Each image's part: 0 train, 1 val, 2 test, or less than 0 for a held-out copy of a training image.

    It is the source's own split, with what that lacks taken from the training images. Twins then stay on one side.
    """
    parts = data.parts.copy()
    trained = np.isin(np.arange(len(data.classes)), data.labels[parts == TRAIN])
    if not trained[data.labels[parts != TRAIN]].any():  # a split by class says nothing of which images to hold out
        if parts.any():
            warnings.warn(f"{data.name} is split by class, so it is split anew, by image.", stacklevel=2)
        parts[:] = TRAIN
    elif not trained.all():
        raise InputError(
            f"{data.name} holds out every image of {listed(map(repr, data.classes['id'][~trained]))}, so they can't "
            "be learned. Give these classes training images, or remove them."
        )
    for part, name in {VAL: "val", TEST: "test"}.items():
        own = np.flatnonzero(parts == part)
        copies = own[np.isin(data.twins[own], data.twins[parts == TRAIN])]
        if len(copies) > 0.8 * len(own):  # the few others are likely copies that were changed more
            copies, outcome = own, f"Nearly all {name} images of {data.name} are copies of training images"
            warnings.warn(f"{outcome}, so its {name} part is taken from the training images.", stacklevel=2)
        parts[copies] = -part

    missing, training = [part for part in SHARES if part not in parts], np.flatnonzero(parts == TRAIN)
    _, firsts, groups = np.unique(data.twins[training], return_index=True, return_inverse=True)
    rows = np.random.default_rng(0).permutation(np.sort(training[firsts]))  # the first of each group of twins
    sizes, turns, taken = np.bincount(data.labels[rows], minlength=len(data.classes)), _turns(data.labels[rows]), 0
    if small := list(data.classes["id"][sizes <= len(missing)]):
        raise InputError(
            f"Each class needs at least {len(missing) + 1} images that are no copies of each other, "
            f"but {listed(map(repr, small))} has fewer."
        )
    for part in missing:
        count = np.maximum(1, SHARES[part] * sizes).astype(int)[data.labels[rows]]
        parts[rows[(taken <= turns) & (turns < taken + count)]] = part
        taken += count
    parts[training] = parts[training[firsts][groups]]
    return parts


def _unlabelled_files(s: Settings, data: ImageSet) -> list[str]:
    """The images of the setting `unlabelled`, or else those that the set's source marks so."""
    root = Path(data.origin["path"]) if "path" in data.origin else None
    if s.unlabelled:
        folder = Path(s.unlabelled).expanduser()
        if not (files := images.image_files(folder)):
            raise InputError(f"{s.unlabelled} holds no images. At least 1 is needed.")
        if root and folder.resolve().is_relative_to(root) and folder.resolve().name in set(data.classes["id"]):
            raise InputError(f"{folder} is also a class of {data.name}. Move it out, or rename it to unlabelled.")
        return files
    files = data.origin.get("unlabelled", [])
    present = [file for file in files if Path(file).is_file()]
    if gone := len(files) - len(present):
        warnings.warn(f"{gone} unlabelled images of {data.name} are no longer under {root}.", stacklevel=2)
    return present


def _not_held_out(pictures: list[np.ndarray], data: ImageSet, parts: np.ndarray) -> np.ndarray:
    """Which of the unlabelled pictures may be trained on: those that are no copy of a validation or test image."""
    rows = np.flatnonzero(parts > TRAIN)[: None if pictures else 0]
    firsts = twins.find(chain((data.images[row] for row in rows), pictures), data.labels[rows])
    usable = np.flatnonzero(firsts[len(rows) :] >= len(rows))
    if copies := len(pictures) - len(usable):
        warnings.warn(f"{copies} unlabelled images are copies of held-out ones, and are not trained on.", stacklevel=2)
    return usable
