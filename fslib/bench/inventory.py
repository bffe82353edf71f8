"""What the store holds, and which of it nothing will read again."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from fslib.bench import store

KINDS = ("downloads", "sets", "sources", "networks", "features", "maps", "heads", "scores", "photos")


def size(path: Path) -> int:
    """In bytes."""
    total = 0
    for file in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):  # a run may be renaming it
            total += file.stat().st_size if file.is_file() else 0
    return total


def _lock(path: Path) -> BaseFileLock:
    """The lock of the stage or the set that a path belongs to."""
    kind, name = path.relative_to(store.home()).parts[:2]
    name = re.sub(r"\.(partial|\w+\.tmp|\w+\.damaged)$", "", name)
    return FileLock(store.home() / kind / (f".{name}.lock" if kind == "sets" else f"{name}.lock"), timeout=0)


def _outdated_sources() -> set[Path]:
    """A folder is prepared anew whenever it changes. Only its latest copy is of use."""
    copies = []
    for folder in (path for path in store.home().glob("sources/*/") if not path.suffix):
        with suppress(OSError, ValueError, KeyError):
            record = json.loads((folder / "set.json").read_bytes())
            copies.append((store.record(folder)["finished"], record["origin"].get("path", record["name"]), folder))
    latest = {source: folder for _, source, folder in sorted(copies)}
    return {folder for _, _, folder in copies} - set(latest.values())


def waste() -> dict[Path, str]:
    """Each path that can be deleted, with the reason. What a run is writing, or can resume, is not among them."""
    found = dict.fromkeys(_outdated_sources(), "an older copy of its folder")
    for kind in KINDS:
        for path in (*store.home().glob(f"{kind}/*"), *store.home().glob(f"{kind}/*/*")):
            is_leftover = path.suffix == ".tmp" or (path.suffix == ".partial" and not (path / "checkpoint.pt").exists())
            if (is_leftover or path.suffix == ".damaged") and path.parent not in found:
                with suppress(Timeout, OSError), _lock(path):
                    found[path] = "left by a run that was killed" if is_leftover else "damaged"
    return found


def remove(path: Path) -> bool:
    """Delete a path unless a run has started to use it. Returns whether it is gone."""
    with suppress(Timeout), _lock(path):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    return not path.exists()
