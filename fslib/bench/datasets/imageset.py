"""A prepared set on disk: a memory map of images, their labels and a class table, in one folder."""

import hashlib
import os
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fslib.bench import store
from fslib.bench.datasets import classes, images, known, twins
from fslib.bench.datasets.source import FEATURES, SPLITS, Source, rank
from fslib.bench.progress import progress
from fslib.episodes import Sampler
from fslib.errors import InputError, listed

FILES = {"set.json", "images.npy", "labels.npz"}
IMAGES_FORMAT, FEATURES_FORMAT = 1, 2


@dataclass(frozen=True, eq=False)
class ImageSet:
    """A prepared set, with its `name` and `folder`.

    `images` is (N, size, size, 3) uint8, or (N, D) float32 for ready features. `classes` is a table with the columns
    id, names, definition and split, and `labels` (N,) gives each image's row in it. `samplers` has a `Sampler` for
    each of `train`, `val` and `test`.
    """

    name: str
    folder: Path
    layout: str
    digest: str
    classes: pd.DataFrame
    images: np.ndarray  # memory-mapped
    labels: np.ndarray
    parts: np.ndarray  # (N,) the split that the source gave each image: 0 train, 1 val, 2 test
    origin: dict[str, Any] = field(default_factory=dict)  # the source's path, unlabelled files, notes and warnings
    packed_files: bytes = field(default=b"", repr=False)  # `files`, with a NUL between them
    found_twins: np.ndarray | None = field(default=None, repr=False)

    @cached_property
    def twins(self) -> np.ndarray:
        """For each image, the first row of which it is an exact, re-saved or resized copy. That may be its own.

        The known sets keep all their images, so that figures compare with published ones. There, it is always its own.
        """
        if self.name in known.KNOWN:
            return np.arange(len(self.labels))
        return twins.find(self.images, self.labels) if self.found_twins is None else self.found_twins

    def copies(self, split: str) -> np.ndarray:
        """The rows that a split's episodes leave out: twins of a training image, or of an earlier one."""
        rows = self.rows(split)[: 0 if split == "train" else None]
        is_again = pd.Index(self.twins[rows]).duplicated()
        return rows[is_again | np.isin(self.twins[rows], self.twins[self.rows("train")])]

    @cached_property
    def files(self) -> list[str] | None:
        """Each row's file, relative to the source's folder. None for arrays, features and sets of older releases."""
        return self.packed_files.decode(errors="surrogateescape").split("\0") if self.packed_files else None

    @property
    def is_features(self) -> bool:
        """Whether `images` holds ready feature vectors."""
        return self.images.ndim == 2

    def rows(self, split: str) -> np.ndarray:
        """The images of a split's classes."""
        return np.flatnonzero((self.classes["split"] == split).to_numpy()[self.labels])

    @cached_property
    def samplers(self) -> dict[str, Sampler]:
        """An episode sampler for each split."""
        found = {}
        for split in SPLITS:
            labels, copies = self.labels.copy(), self.copies(split)
            labels[copies] = -1
            title = f"The {split} split of {self.name}" + (f", less {len(copies)} copies," if len(copies) else "")
            found[split] = Sampler(labels, self.classes["id"][self.classes["split"] == split].to_dict(), title)
        return found

    def summary(self, class_split: bool = True) -> str:
        """The counts, the layout, the first classes, what was left out, and perhaps the few-shot `class_split`."""
        kind = f"vectors of width {self.images.shape[1]}" if self.is_features else "images"
        splits = "/".join(str((self.classes["split"] == split).sum()) for split in SPLITS)
        splits = f"{splits} train/val/test classes, " if class_split else ""
        pairs = self.classes[["id", "names"]].to_numpy()
        names = [id_ if id_ == name else f"{id_} ({name.partition(',')[0]})" for id_, name in pairs]
        sizes = np.bincount(self.labels)
        each = f"{sizes.min()} to {sizes.max()}" if sizes.min() < sizes.max() else sizes.min()
        lines = [
            f"{self.name}: {len(self.labels)} {kind}, {splits}from {self.layout}, in {self.folder}",
            f"{len(names)} classes of {each} each: {listed(names, 5)}.",
            *self.origin.get("notes", []),
            *(self.origin.get("split_notes", []) if class_split else []),
        ]
        return "\n  ".join(lines).encode(errors="backslashreplace").decode()  # file names may hold any bytes


def write(source: Source, name: str, size: int, origin: dict[str, Any], folder: Path) -> None:
    """Stream the images to disk, so that a set may be larger than memory. `origin` may have a `fit` and a `page`."""
    table, split_notes = classes.class_table(name, source)
    labels = pd.Index(table["id"]).get_indexer(pd.Index(source.ids)).astype(np.int64)
    parts = np.array([rank(split) for split in source.table["split"]], np.int8)
    column, is_features = source.table["image"], source.layout == FEATURES
    reading = images.Reading.of(origin).shared_by(() if is_features else [*column, *source.unlabelled])
    square = partial(images.square, size=size, fit=origin.get("fit", "crop"), reading=reading)
    pictures = (each() if callable(each) else each for each in column)
    rows = ((row, 1.0) for row in column) if is_features else images.read_all(pictures, square)
    kind, shape = ("<f4", column.iloc[0].shape) if is_features else ("|u1", (size, size, 3))

    digest, kept = _start_of_digest(labels, parts, table), []
    try:
        with (folder / "images.npy").open("wb") as file:
            header = {"descr": kind, "fortran_order": False, "shape": (len(labels), *shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for row, share in progress(rows, f"preparing {name}", len(labels)):
                file.write(row.data)
                digest.update(row.data)
                kept.append(share)
    except InputError:
        (folder / "images.npy").unlink()
        raise
    found = twins.find(np.load(folder / "images.npy", mmap_mode="r"), labels)
    _tell_of_copies(source, name, found, labels * len(SPLITS) + parts)
    if len(cut := np.flatnonzero(np.array(kept) < 0.5)):
        source.warnings.append(
            f"Cropping cuts away most of {len(cut)} of the images, such as {1 - kept[cut[0]]:.0%} of "
            f"{_title(source, cut[0])}. `fslib prepare --fit squeeze` keeps a whole picture."
        )
    if reading.scale:
        source.notes.append(
            "Deep images share one scale, from {:g} for black to {:g} for white.".format(*reading.scale)
        )

    paths = source.files
    root = origin.get("path") or os.path.commonpath([Path(file).parent for file in paths] or [Path()])
    files = "\0".join(file.removeprefix(root + os.sep) for file in paths)
    packed = np.frombuffer(files.replace(os.sep, "/").encode(errors="surrogateescape"), np.uint8)
    np.savez(folder / "labels.npz", labels=labels, parts=parts, files=packed, twins=found)
    told = {"notes": source.account(), "split_notes": split_notes, "warnings": source.warnings}
    record = {
        "format": FEATURES_FORMAT if is_features else IMAGES_FORMAT,
        "name": name,
        "layout": source.layout,
        "digest": digest.hexdigest()[:16],
        "classes": table.to_dict("list"),
        "origin": origin | told | {"unlabelled": source.unlabelled, "scale": reading.scale},
    }
    store.write_record(folder / "set.json", record | {"checksum": store.digest(record)})


def read(folder: Path) -> ImageSet:
    """Open a prepared set, and check that its files are whole."""
    try:
        record = store.read_record(path := folder / "set.json", FEATURES_FORMAT)
        if (checksum := record.pop("checksum", None)) and checksum != store.digest(record):
            raise ValueError("it has changed")
        name, layout, digest = record["name"], record["layout"], record["digest"]
        table = pd.DataFrame(record["classes"])[["id", "names", "definition", "split"]]
        with (path := folder / "labels.npz").open("rb") as file:
            content = dict(np.load(file))
        labels, parts, files = content["labels"], content["parts"], bytes(content.get("files", b""))
        pixels = np.load(path := folder / "images.npy", mmap_mode="r")
        start = _start_of_digest(labels, parts, table)
        found = store.remembered(path, start.hexdigest(), lambda: _completed(start, pixels))
        if found != digest or len(pixels) != len(labels) or pixels.dtype.str not in ("|u1", "<f4"):
            raise ValueError("it has changed")
    except (InputError, PermissionError):
        raise
    except store.DAMAGE as error:
        raise InputError(f"{path} is damaged or missing. Prepare the set again with `fslib prepare`.") from error
    origin = record.get("origin", {})
    return ImageSet(name, folder, layout, digest, table, pixels, labels, parts, origin, files, content.get("twins"))


def classes_of(folder: Path) -> pd.DataFrame | None:
    """The class table of a prepared set, without a check of its images. None if there is no such set."""
    try:
        return pd.DataFrame(store.read_record(folder / "set.json", FEATURES_FORMAT)["classes"])
    except store.DAMAGE:
        return None


def _start_of_digest(labels: np.ndarray, parts: np.ndarray, table: pd.DataFrame) -> "hashlib._Hash":
    """The pixels follow, so a set's digest is also their checksum."""
    return hashlib.sha256(labels.tobytes() + parts.tobytes() + "".join(table["split"]).encode())


def _completed(digest: "hashlib._Hash", pixels: np.ndarray) -> str:
    for rows in progress(np.array_split(pixels, 100), "checking the images"):
        digest.update(rows.data)
    return digest.hexdigest()[:16]


def _title(source: Source, row: int) -> str:
    image, label, _ = source.table.iloc[row]
    return image if isinstance(image, str) else f"number {row} ({label})"


def _tell_of_copies(source: Source, name: str, firsts: np.ndarray, places: np.ndarray) -> None:
    if not len(copies := np.flatnonzero(firsts != np.arange(len(firsts)))):
        return
    apart = np.flatnonzero(places != places[firsts])
    example = (*apart, *copies)[0]
    outcome = (
        "A known set keeps them, so that figures compare" if name in known.KNOWN else "No measurement rests on them"
    )
    (source.warnings if len(apart) else source.notes).append(
        f"{len(copies)} of the images are copies, {len(apart)} of them of one in another split or class. {outcome}. "
        f"For example, {_title(source, example)} is a copy of {_title(source, firsts[example])}."
    )
