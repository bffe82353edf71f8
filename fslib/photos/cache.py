"""Photos as vectors. A file's vector is kept in the store under the digest of its bytes, so it is never stale."""

import hashlib
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fslib.bench import store
from fslib.bench.datasets import images
from fslib.bench.datasets.images import Picture
from fslib.bench.progress import progress
from fslib.errors import InputError, notice
from fslib.photos.models import PhotoModel

BATCH = 32
TABLE = "CREATE TABLE IF NOT EXISTS vectors (file TEXT PRIMARY KEY, pixels TEXT, vector BLOB, checksum INTEGER)"
UNAVAILABLE = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_READONLY")  # and so not damaged
Rows = dict[str, tuple[str, bytes]]  # by a file's digest, that of its pixels and its vector


@dataclass(frozen=True)
class Encoded:
    """Pictures as a model sees them."""

    vectors: Tensor
    pixels: np.ndarray  # digests, which are equal for copies
    paths: np.ndarray  # empty where a picture is no file

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.vectors[rows], self.pixels[rows], self.paths[rows])


class Cache:
    """One model's vectors, each with a checksum. Whatever happens to the file, it only costs time."""

    def __init__(self, model: PhotoModel) -> None:
        self.model, self.path, self.is_writable = model, store.home() / "photos" / f"{model.digest}.sqlite", True

    def read(self, files: Iterable[str]) -> Rows:
        found: Rows = {}
        try:
            if self.path.is_file():
                self._read_into(found, files)
        except (sqlite3.Error, ValueError, TypeError, MemoryError) as error:
            if not getattr(error, "sqlite_errorname", "").startswith(UNAVAILABLE):
                notice(f"{self.path} is damaged, so it is set aside and made again.")
                store.set_aside(self.path)
                self.write(found)
        return found

    def _read_into(self, found: Rows, files: Iterable[str]) -> None:
        queries = {  # the second is the table of format 1
            "vectors": "SELECT pixels, vector, checksum FROM vectors WHERE file = ?",
            "photos": "SELECT pixels, vector, 'none' FROM photos WHERE file = ?",
        }
        with closing(sqlite3.connect(self.path, timeout=60)) as database:
            is_whole = database.execute("PRAGMA quick_check").fetchone() == ("ok",)
            tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master") if name in queries]
            for file in files:
                for pixels, vector, checksum in (row for t in tables for row in database.execute(queries[t], [file])):
                    if self._is_unit(vector) if checksum == "none" else checksum == _checksum(file, pixels, vector):
                        found[file] = pixels, vector
                    else:
                        is_whole = False
        if not is_whole:
            raise sqlite3.DatabaseError

    def _is_unit(self, vector: bytes) -> bool:
        return abs(float(self.model.vectors(torch.tensor(np.frombuffer(vector, np.float32))).norm()) - 1) < 1e-5

    def write(self, rows: Rows) -> None:
        if not rows or not self.is_writable:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.execute(TABLE)
                values = [(file, *row, _checksum(file, *row)) for file, row in rows.items()]
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?, ?)", values)
        except (OSError, sqlite3.Error) as error:
            notice(f"Can't keep vectors in {self.path} ({error}), so the next run will be no faster.")
            self.is_writable = False


def _checksum(file: str, pixels: str, vector: bytes) -> int:
    return zlib.crc32(vector, zlib.crc32(f"{file} {pixels}".encode()))


def _file_digest(picture: Picture) -> str:
    """Empty for a picture that is no file, or that can't be opened, which decoding it will report."""
    if not isinstance(picture, str | Path):
        return ""
    try:
        with Path(picture).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def encode(model: PhotoModel, pictures: Sequence[Picture], skip_unreadable: bool = False) -> Encoded:
    """Only a few pictures are in memory at a time. Files that are skipped are named, and have no row."""
    cache, files = Cache(model), [_file_digest(picture) for picture in progress(pictures, "reading")]
    stored = cache.read(set(files) - {""}) if any(files) else {}
    found = {number: stored[file] for number, file in enumerate(files) if file in stored}
    # By digest, so that the order of the files can't change a batch and its rounding.
    missing = sorted(set(range(len(files))) - found.keys(), key=lambda number: (files[number], number))
    outcomes = images.attempts((pictures[number] for number in missing), model.views)
    remaining, failures = zip(missing, progress(outcomes, "encoding", len(missing)), strict=True), []
    while batch := dict(islice(remaining, BATCH)):
        failures += [outcome for outcome in batch.values() if isinstance(outcome, str)]
        views = {number: outcome for number, outcome in batch.items() if not isinstance(outcome, str)}
        if not views or (failures and not skip_unreadable):
            continue
        for number, vector in zip(views, model.encode(list(views.values())).numpy(), strict=True):
            found[number] = hashlib.sha256(views[number].tobytes()).hexdigest(), vector.tobytes()
        cache.write({files[number]: found[number] for number in views if files[number]})

    if failures and not (skip_unreadable and found):
        raise InputError("\n  ".join([f"Can't read {len(failures)} of the images:", *sorted(failures)]))
    if failures:
        notice("\n  ".join([f"Left out {len(failures)} of the images, which can't be read:", *sorted(failures)]))
    kept = sorted(found)
    vectors = [np.frombuffer(found[number][1], np.float32) for number in kept]
    paths = [str(pictures[number]) if isinstance(pictures[number], str | Path) else "" for number in kept]
    return Encoded(
        torch.from_numpy(np.stack(vectors)) if kept else torch.empty(0),
        np.array([found[number][0] for number in kept], object),
        np.array(paths, object),
    )
