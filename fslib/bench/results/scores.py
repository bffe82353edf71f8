"""The per-episode scores of a results folder: a file for each row, named by its content.

So the name is a checksum, damage costs one row at most, and two folders or git branches never disagree about a file.
Older folders hold all their scores in one scores.npz, which is read and never written.
"""

import re
import struct
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from fslib.bench import store
from fslib.bench.results import npz
from fslib.errors import notice

FORMAT = 2  # scores.npz was the first


def name_of(scores: np.ndarray) -> str:
    return f"s{store.digest(scores.astype(np.float32).tobytes())}"


class ScoreFiles:
    def __init__(self, folder: Path) -> None:
        self.folder, self.archive = folder / "scores", folder / "scores.npz"
        self._known: dict[str, np.ndarray] = {}

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.npz"

    def put(self, scores: np.ndarray) -> None:
        name = name_of(scores)
        if self._from_file(name) is None:
            npz.write(self.path(name), {"scores": scores.astype(np.float32), "format": FORMAT})

    def get(self, name: str) -> np.ndarray | None:
        """None if neither the folder nor the store has them whole."""
        if name not in self._known and re.fullmatch(r"s[0-9a-f]+", name):
            for source in (self._from_file, self._from_archive, self._from_store):
                if (scores := source(name)) is not None:
                    self._known[name] = scores
                    break
        return self._known.get(name)

    def _from_file(self, name: str) -> np.ndarray | None:
        if not (path := self.path(name)).exists():
            return None
        content = npz.read(path) or {}
        if content.keys() == {"scores", "format"} and name_of(content["scores"]) == name:
            store.check_format(int(content["format"]), path, FORMAT)
            return content["scores"]
        notice(f"{path} is damaged, and is set aside.")
        store.set_aside(path)
        return None

    def _from_archive(self, name: str) -> np.ndarray | None:
        return self._archived.get(name)

    @cached_property
    def _archived(self) -> dict[str, np.ndarray]:
        """All of scores.npz. The intact members of a damaged one become files of their own."""
        if not self.archive.exists():
            return {}
        found, members = _members(self.archive.read_bytes())
        if not found or len(found) < members:
            notice(f"{self.archive} is damaged, and is set aside. {len(found)} arrays of it are intact, and are kept.")
            with suppress(OSError):  # the folder may be read-only
                for scores in found.values():
                    self.put(scores)
                store.set_aside(self.archive)
        return found

    def _from_store(self, name: str) -> np.ndarray | None:
        if (scores := self._stored.get(name)) is not None:
            notice(f"{self.path(name)} is rebuilt from the store.")
            with suppress(OSError):
                self.put(scores)
        return scores

    @cached_property
    def _stored(self) -> dict[str, np.ndarray]:
        folders = [folder for folder in store.home().glob("scores/*/") if not store.damaged(folder, [])]
        stored = (np.array(store.record(folder)["scores"], np.float32) for folder in folders)
        return {name_of(scores): scores for scores in stored}


def _members(content: bytes) -> tuple[dict[str, np.ndarray], int]:
    """The intact arrays of a scores.npz, and how many it should have.

    Each is found by its own header. zipfile goes by the index at the end, so one wrong bit there would cost them all.
    """
    found = {}
    for header in re.finditer(rb"PK\x03\x04.{22}(.{4})(s[0-9a-f]{10})\.npy", content, re.DOTALL):
        start, inflater, data = header.end() + struct.unpack("<HH", header[1])[1], zlib.decompressobj(-15), b""
        with suppress(*store.DAMAGE):
            while not inflater.eof and start < len(content):
                data, start = data + inflater.decompress(content[start : start + 8192]), start + 8192
            scores = np.frombuffer(data, np.float32, offset=data.index(b"\n", 10) + 1)  # after the header of an .npy
            if name_of(scores) == header[2].decode():
                found[name_of(scores)] = scores
    count = content[-12:-10] if content[-22:].startswith(b"PK\x05\x06") else b"\xff\xff"
    return found, int.from_bytes(count, "little")
