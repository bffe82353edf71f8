"""Photos as vectors. A file's vector is cached in the store under the digest of its bytes, so it is never stale."""

import hashlib
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import diskcache
import numpy as np
import torch
from torch import Tensor

from fslib.bench import store
from fslib.bench.datasets import images
from fslib.bench.datasets.files import checksum
from fslib.bench.datasets.images import PLAIN, Picture, Reading
from fslib.bench.progress import notice, progress
from fslib.errors import InputError
from fslib.photos.models import PhotoModel

BATCH = 32


@dataclass(frozen=True)
class Encoded:
    """Pictures as a model sees them."""

    vectors: Tensor
    pixels: np.ndarray  # digests, which are equal for copies
    paths: np.ndarray  # empty where a picture is no file
    checksums: np.ndarray  # of those files

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.vectors[rows], self.pixels[rows], self.paths[rows], self.checksums[rows])


class _BytesOnly(diskcache.Disk):
    """Values lie in the database as they were given. Nothing that is read from it is ever unpickled."""

    def fetch(self, mode: int, filename: str | None, value: bytes, read: bool) -> bytes:
        return value


class Cache:
    """One model's vectors, each with a checksum. A cache that fails only costs time."""

    def __init__(self, model: PhotoModel) -> None:
        self.folder, self.is_usable = store.home() / "photos" / model.digest, True

    def exchange(self, new: dict[str, bytes], wanted: Iterable[str] = ()) -> dict[str, bytes]:
        """Store the `new` entries, and return those of the `wanted` that are there."""
        if not self.is_usable or not (new or wanted):
            return {}
        options = {"disk": _BytesOnly, "disk_min_file_size": 2**30, "eviction_policy": "none"}
        try:
            with diskcache.Cache(self.folder, **options) as cache, cache.transact():
                for file, entry in new.items():
                    cache[file] = _crc(file, entry) + entry
                found = {file: value for file in wanted if (value := cache.get(file)) is not None}
            if any(value[:4] != _crc(file, value[4:]) for file, value in found.items()):
                raise ValueError("a checksum differs")
            return {file: value[4:] for file, value in found.items()}
        except (OSError, sqlite3.OperationalError, diskcache.Timeout) as error:
            notice(f"Can't use the cache {self.folder} ({error}), so all is encoded. It is safe to delete.")
            self.is_usable = False
        except (sqlite3.Error, AttributeError, *store.DAMAGE):
            notice(f"{self.folder} is damaged, so it is set aside and made again.")
            store.set_aside(self.folder)
        return {}


def _crc(file: str, entry: bytes) -> bytes:
    return zlib.crc32(file.encode() + entry).to_bytes(4)


def encode(
    model: PhotoModel, pictures: Sequence[Picture], reading: Reading = PLAIN, skip_unreadable: bool = False
) -> Encoded:
    """Only a few pictures are in memory at a time. Files that are skipped are named, and have no row."""
    paths = [str(picture) if isinstance(picture, str | Path) else "" for picture in pictures]
    cache, files = Cache(model), [path and checksum(path) for path in progress(paths, "reading")]
    suffix = store.digest([reading.page, [float(end) for end in reading.scale or ()]])
    keys = [file and file + suffix * images.may_be_deep(path) for file, path in zip(files, paths, strict=True)]
    stored = cache.exchange({}, set(keys) - {""})  # an entry is the SHA-256 of the pixels, and then the vector
    found = {number: stored[key] for number, key in enumerate(keys) if key in stored}
    # By digest, so that the order of the files can't change a batch and its rounding.
    missing = sorted(set(range(len(files))) - found.keys(), key=lambda number: (files[number], number))
    outcomes = images.attempts((pictures[number] for number in missing), lambda each: model.views(each, reading))
    remaining, failures = zip(missing, progress(outcomes, "encoding", len(missing)), strict=True), []
    while batch := dict(islice(remaining, BATCH)):
        failures += [outcome for outcome in batch.values() if isinstance(outcome, str)]
        views = {number: outcome for number, outcome in batch.items() if not isinstance(outcome, str)}
        if not views or (failures and not skip_unreadable):
            continue
        for number, vector in zip(views, model.encode(list(views.values())).numpy(), strict=True):
            found[number] = hashlib.sha256(views[number].tobytes()).digest() + vector.tobytes()
        cache.exchange({keys[number]: found[number] for number in views if keys[number]})

    if failures and not (skip_unreadable and found):
        raise InputError("\n  ".join([f"Can't read {len(failures)} of the images:", *sorted(failures)]))
    if failures:
        notice("\n  ".join([f"Left out {len(failures)} of the images, which can't be read:", *sorted(failures)]))
    kept = sorted(found)
    vectors = [np.frombuffer(found[number], np.float32, offset=32) for number in kept]
    texts = np.array([(found[row][:32].hex(), paths[row], files[row]) for row in kept], object).reshape(-1, 3)
    return Encoded(torch.from_numpy(np.stack(vectors)) if kept else torch.empty(0), *texts.T)
