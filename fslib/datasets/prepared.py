"""Prepared sets: a uint8 memory map of images, their labels and a class table, in one folder."""

import hashlib
import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from fslib.core import store
from fslib.core.progress import progress
from fslib.datasets import classes, downloads, images, readers, tree
from fslib.datasets.episodes import Sampler
from fslib.errors import InputError, unknown

REVISION = 1
BUNDLED_SETS = ("emoji", "fashion-mnist-sample")


@dataclass(frozen=True, eq=False)
class ImageSet:
    """A prepared set. `classes` has the columns id, names, definition and split, and `labels` are its rows."""

    name: str
    folder: Path
    layout: str
    digest: str
    classes: pd.DataFrame
    images: np.ndarray  # (N, size, size, 3) uint8, memory-mapped
    labels: np.ndarray  # (N,)
    parts: np.ndarray  # (N,) the part of the source that each image lay in: 0 train, 1 val, 2 test

    def rows(self, split: str) -> np.ndarray:
        """The images of a split's classes."""
        return np.flatnonzero((self.classes["split"] == split).to_numpy()[self.labels])

    @cached_property
    def samplers(self) -> dict[str, Sampler]:
        """An episode sampler for each split."""
        ids = {split: self.classes["id"][self.classes["split"] == split].to_dict() for split in classes.SPLITS}
        return {split: Sampler(self.labels, ids[split], f"The {split} split of {self.name}") for split in ids}


def load(dataset: str | Path) -> ImageSet:
    """A set by name or path. A bundled set or a folder of images is prepared on first use."""
    dataset = str(dataset)
    if dataset in BUNDLED_SETS:
        archive = classes.BUNDLED / f"{dataset}.npz"
        key = [REVISION, store.digest(archive.read_bytes())]
        return _open(store.stage("sources", dataset, key, lambda work: _write(*_bundled(archive), dataset, work)))
    if _is_name(dataset) and _is_prepared(store.home() / "sets" / dataset):
        return _open(store.home() / "sets" / dataset)
    if dataset in downloads.KNOWN:
        raise InputError(
            f"{dataset} is not prepared. `fslib prepare {dataset}` downloads it, "
            f"and `fslib prepare PATH --name {dataset}` reads a copy that you have."
        )
    path = _folder(dataset)
    if _is_prepared(path):
        return _open(path)

    def build(work: Path) -> dict[str, Any]:
        source = readers.read(path)
        return _write(source, downloads.DEFAULT_SIZE, _name(path, source), work)

    return _open(store.stage("sources", _slug(path.name), [REVISION, _fingerprint(path)], build))


def prepare(
    source: str | Path, name: str | None = None, out: str | Path | None = None, size: int | None = None
) -> ImageSet:
    """Turn a known set's name, or a folder in any known layout, into a prepared set.

    The set goes into the store under `name`, or into the folder `out`. An older set there is replaced,
    once the new one is whole.
    """
    if name is not None and (not _is_name(name) or name in BUNDLED_SETS):
        raise InputError(f"{name!r} can't name a set. Use letters, digits, - and _, and no bundled set's name.")
    if size is not None and not 16 <= size <= 512:
        raise InputError(f"size must lie between 16 and 512 pixels, not {size}.")
    target = None if out is None else Path(out).expanduser().resolve()
    if target and target.exists() and not _is_replaceable(target):
        raise InputError(f"{target} holds files other than a prepared set's. Name a new or empty folder.")

    if source in BUNDLED_SETS:
        if (name, out, size) == (None, None, None):
            return load(source)
        (found, usual_size), name = _bundled(classes.BUNDLED / f"{source}.npz"), name or str(source)
    elif source in downloads.KNOWN and not Path(source).is_dir():
        found, name, usual_size = (downloads.fetch(str(source)), name or str(source), downloads.size(str(source)))
    else:
        path = _folder(str(source))
        found = readers.read(path)
        name = name or _name(path, found)
        usual_size = downloads.size(name)

    target = target or store.home() / "sets" / name
    work = target.with_name(f"{target.name}.partial")
    work.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        work.mkdir(exist_ok=True)
        _write(found, size or usual_size, name, work)
        store.publish(work, target)
    return _open(target)


def _is_name(text: str) -> bool:
    return re.fullmatch(r"\w[\w-]*", text) is not None


def _is_prepared(folder: Path) -> bool:
    return (folder / "set.json").exists()


def _is_replaceable(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else {folder.name}
    return names in (set(), {"set.json", "images.npy", "labels.npz"})


def _slug(text: str) -> str:
    return re.sub(r"\W+", "-", text).strip("-")[:40] or "images"


def _name(path: Path, source: readers.Source) -> str:
    return classes.recognise(source.ids) or _slug(path.name)


def _folder(text: str) -> Path:
    path = Path(text).expanduser()
    if _is_name(text) and not path.exists():
        stored = [file.parent.name for file in store.home().glob("sets/*/set.json")]
        raise unknown("data set or folder", text, {*BUNDLED_SETS, *downloads.KNOWN, *stored})
    readers.subfolders(path)  # refuses what is no folder
    return path.resolve()


def _fingerprint(folder: Path) -> str:
    """Changes whenever a file that a reader would use does."""
    others = [path for inner in (folder, *readers.subfolders(folder)) for path in inner.iterdir()]
    tables = [path for path in others if path.suffix in (".csv", ".pkl", ".pickle", ".npz", "") and path.is_file()]
    files = {*map(Path, images.image_files(folder)), *(path for path in tables if not tree.is_stray(path.name))}
    stats = {str(path): path.stat() if path.exists() else path.lstat() for path in files}
    return store.digest({name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()})


def _bundled(archive: Path) -> tuple[readers.Source, int]:
    source = readers.Source("bundled")
    with np.load(archive) as content:
        pictures, ids, parts = content["images"], content["ids"], content["parts"]
    for part in classes.SPLITS:
        source.add(part, ids[parts == part].tolist(), pictures[parts == part])
    return source, pictures.shape[1]


def _write(source: readers.Source, size: int, name: str, work: Path) -> dict[str, Any]:
    """Stream the images to disk, so that a set may be larger than memory. A failure leaves nothing."""
    try:
        table = classes.class_table(name, source.ids, source.parts, source.names)
        labels = pd.Index(table["id"]).get_indexer(pd.Index(source.ids)).astype(np.int64)
        parts = pd.Index(classes.SPLITS).get_indexer(pd.Index(source.parts)).clip(min=0).astype(np.int8)
        digest = hashlib.sha256(labels.tobytes() + parts.tobytes() + "".join(table["split"]).encode())
        with (work / "images.npy").open("wb") as file:
            shape = (len(labels), size, size, 3)
            np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
            start = file.tell()
            for image in progress(images.decode_all(source.pictures(), size), f"preparing {name}", len(labels)):
                file.write(image.data)
                digest.update(image.data)
            if (count := (file.tell() - start) // (size * size * 3)) != len(labels):
                raise InputError(f"The source of {name} has {len(labels)} labels but {count} images.")
        np.savez(work / "labels.npz", labels=labels, parts=parts)
        record = {"name": name, "layout": source.layout, "digest": digest.hexdigest()[:16]}
        store.write_record(work / "set.json", record | {"classes": table.to_dict("list")})
    except BaseException:
        shutil.rmtree(work)
        raise
    return {}


def _open(folder: Path) -> ImageSet:
    record = store.read_record(folder / "set.json")
    with np.load(folder / "labels.npz") as content:
        labels, parts = content["labels"], content["parts"]
    pixels = np.load(folder / "images.npy", mmap_mode="r")
    table = pd.DataFrame(record["classes"])
    return ImageSet(record["name"], folder, record["layout"], record["digest"], table, pixels, labels, parts)
