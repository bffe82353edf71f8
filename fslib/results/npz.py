"""The .npz files of a results folder, and rebuilding its scores from the store."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fslib.core import store


def name_of(scores: np.ndarray) -> str:
    """Scores are named by their content, so any copy of them will do."""
    return f"s{store.digest(scores.astype(np.float32).tobytes())}"


def write(path: Path, arrays: dict[str, Any]) -> None:
    with store.atomic(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **dict(sorted(arrays.items())))


def read(path: Path) -> dict[str, np.ndarray] | None:
    """None if the file is missing or damaged."""
    try:
        with path.open("rb") as file:
            return dict(np.load(file))
    except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        return None


def from_store(wanted: set[str]) -> dict[str, np.ndarray]:
    """Those of the wanted scores that the store still has."""
    folders = [folder for folder in store.home().glob("scores/*/") if not store.damaged(folder, [])]
    stored = (np.array(store.record(folder)["scores"], np.float32) for folder in folders)
    return {name: scores for scores in stored if (name := name_of(scores)) in wanted}
