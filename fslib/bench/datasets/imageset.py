"""A prepared set on disk: a memory map of images, their labels and a class table, in one folder."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fslib.bench import store
from fslib.bench.datasets import classes, images
from fslib.bench.datasets.source import SPLITS, Source, rank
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
    parts: np.ndarray  # (N,) the part of the source that each image lay in: 0 train, 1 val, 2 test
    origin: dict[str, Any] = field(default_factory=dict)  # the source's path, unlabelled files, notes and warnings
    packed_files: bytes = field(default=b"", repr=False)  # `files`, with a NUL between them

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
        ids = {split: self.classes["id"][self.classes["split"] == split].to_dict() for split in SPLITS}
        return {split: Sampler(self.labels, ids[split], f"The {split} split of {self.name}") for split in ids}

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
    """Stream the images to disk, so that a set may be larger than memory."""
    table = classes.class_table(name, source)
    labels = pd.Index(table["id"]).get_indexer(pd.Index(source.ids)).astype(np.int64)
    parts = np.array([rank(part) for part in source.parts], np.int8)
    if source.features is None:
        rows, shape, kind = images.decode_all(source.pictures(), size), (len(labels), size, size, 3), "|u1"
    else:
        rows, shape, kind = iter(source.features), source.features.shape, "<f4"

    digest, hashes = _start_of_digest(labels, parts, table), []
    with (folder / "images.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": kind, "fortran_order": False, "shape": shape})
        for row in progress(rows, f"preparing {name}", len(labels)):
            file.write(row.data)
            digest.update(row.data)
            hashes.append(hash(row.tobytes()))
    if len(hashes) != len(labels):
        raise InputError(f"The source of {name} has {len(labels)} labels but {len(hashes)} images.")
    _warn_of_copies(source, np.array(hashes), labels * len(SPLITS) + parts)

    root = os.path.join(origin.get("path", ""), "")  # noqa: PTH118 (a Path drops the last separator)
    files = "\0".join(file.removeprefix(root) for file in source.files).replace(os.sep, "/")
    packed = np.frombuffer(files.encode(errors="surrogateescape"), np.uint8)
    np.savez(folder / "labels.npz", labels=labels, parts=parts, files=packed)
    told = {"notes": source.account(), "split_notes": source.split_notes, "warnings": source.warnings}
    record = {
        "format": IMAGES_FORMAT if source.features is None else FEATURES_FORMAT,
        "name": name,
        "layout": source.layout,
        "digest": digest.hexdigest()[:16],
        "classes": table.to_dict("list"),
        "origin": origin | told | {"unlabelled": source.unlabelled},
    }
    store.write_record(folder / "set.json", record | {"checksum": store.digest(record)})


def _start_of_digest(labels: np.ndarray, parts: np.ndarray, table: pd.DataFrame) -> "hashlib._Hash":
    """The pixels follow, so a set's digest is also their checksum."""
    return hashlib.sha256(labels.tobytes() + parts.tobytes() + "".join(table["split"]).encode())


def _completed(digest: "hashlib._Hash", pixels: np.ndarray) -> str:
    for rows in progress(np.array_split(pixels, 100), "checking the images"):
        digest.update(rows.data)
    return digest.hexdigest()[:16]


def _warn_of_copies(source: Source, hashes: np.ndarray, places: np.ndarray) -> None:
    """Warn of images whose pixels stand in another class or part too."""
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    originals = firsts[groups]
    copies = np.flatnonzero(places != places[originals])
    if len(copies):
        pair = (copies[0], originals[copies[0]])
        names = [source.files[row] if source.files else f"number {row} ({source.ids[row]})" for row in pair]
        source.warnings.append(
            f"{len(copies)} of the images are copies of one in another split or class, which can distort an "
            f"accuracy. For example, {names[0]} is a copy of {names[1]}."
        )


def read(folder: Path) -> ImageSet:
    """Open a prepared set, and check that its files are whole."""
    with _whole(folder / "set.json") as path:
        record = store.read_record(path, FEATURES_FORMAT)
        if (checksum := record.pop("checksum", None)) and checksum != store.digest(record):  # older sets have none
            raise ValueError("it has changed")
        name, layout, digest = record["name"], record["layout"], record["digest"]
        table = pd.DataFrame(record["classes"])[["id", "names", "definition", "split"]]
    with _whole(folder / "labels.npz") as path, path.open("rb") as file:
        content = np.load(file)
        labels, parts = content["labels"], content["parts"]
        files = content["files"].tobytes() if "files" in content else b""
        if len(parts) != len(labels) or labels.max() != len(table) - 1:
            raise ValueError("it belongs to another set")
    with _whole(folder / "images.npy") as path:
        pixels = np.load(path, mmap_mode="r")
        start = _start_of_digest(labels, parts, table)
        found = store.remembered(path, start.hexdigest(), lambda: _completed(start, pixels))
        if found != digest or len(pixels) != len(labels) or pixels.dtype.str not in ("|u1", "<f4"):
            raise ValueError("it has changed")
    return ImageSet(name, folder, layout, digest, table, pixels, labels, parts, record.get("origin", {}), files)


@contextmanager
def _whole(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (InputError, PermissionError):
        raise
    except store.DAMAGE as error:
        state = "damaged" if path.exists() else "missing"
        raise InputError(f"{path} is {state}. Prepare the set again with `fslib prepare`.") from error
