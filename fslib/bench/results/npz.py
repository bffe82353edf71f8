"""Writing .npz files whole, and reading them with their checksums."""

from pathlib import Path
from typing import Any

import numpy as np

from fslib.bench import store


def write(path: Path, arrays: dict[str, Any]) -> None:
    """A damaged file is set aside, and not overwritten."""
    if path.exists() and read(path) is None:
        store.set_aside(path)
    with store.atomic(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **dict(sorted(arrays.items())))


def read(path: Path) -> dict[str, np.ndarray] | None:
    """None if the file is missing or damaged."""
    try:
        with path.open("rb") as file:
            return dict(np.load(file))
    except store.DAMAGE:
        return None
