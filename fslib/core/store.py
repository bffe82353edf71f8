"""The store: one folder of finished stages. A stage is built under a temporary name, then renamed."""

import hashlib
import json
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from fslib.core import parallel
from fslib.errors import InputError

FORMAT = 1
# `retrain` redoes what was finished before this moment. `fslib run` gives all its kernels the same one.
STARTED = float(os.environ.get("FSLIB_STARTED", time.time()))


def home() -> Path:
    """The store's folder: FSLIB_HOME, or else the user's cache folder."""
    folder = Path(os.environ.get("FSLIB_HOME") or platformdirs.user_cache_dir("fslib")).expanduser()
    if not folder.is_absolute():
        raise InputError(f"FSLIB_HOME must be an absolute path, not {str(folder)!r}.")
    return folder


def digest(key: object) -> str:
    """A short name for some bytes, or for anything that JSON can hold."""
    content = key if isinstance(key, bytes) else json.dumps(key, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:10]


@cache
def commit() -> str:
    """The commit of this code, with `-dirty` after edits. An installed copy gives its version."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists() or not shutil.which("git"):
        return f"v{version('fslib')}"
    head, edits = (
        subprocess.run(["git", "-C", str(root), *command], capture_output=True, text=True).stdout.strip()
        for command in (["rev-parse", "--short=10", "HEAD"], ["status", "--porcelain", "fslib", "notebooks"])
    )
    return head + ("-dirty" if edits else "")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_record(path: Path, record: dict[str, Any]) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps({"format": FORMAT, **record}, indent=1), encoding="utf-8")


def read_record(path: Path, newest: int = FORMAT) -> dict[str, Any]:
    record = json.loads(path.read_text(encoding="utf-8"))
    check_format(record["format"], path, newest)
    return record


def check_format(found: int, path: Path, newest: int = FORMAT) -> None:
    if found > newest:
        raise InputError(f"{path} has format {found}, but this fslib reads up to {newest}. Upgrade fslib.")


def record(folder: Path) -> dict[str, Any]:
    """What a finished stage says of itself."""
    return read_record(folder / "stage.json")


def stage(kind: str, label: str, key: object, build: Callable[[Path], dict[str, Any]], redo: bool = False) -> Path:
    """The folder of a finished stage, built first if it is missing.

    `build` fills a work folder and returns facts for the record. The work folder outlives a crash, so
    `build` may resume from it. A second process that wants the same stage waits, then reuses it.
    """
    folder = home() / kind / f"{label}-{digest(key)}"
    work = folder.with_name(f"{folder.name}.partial")
    work.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock") if parallel.is_leader() else nullcontext():
        finished = folder.exists() and not (redo and record(folder)["finished"] < STARTED)
        if parallel.from_leader(finished):
            return folder
        work.mkdir(exist_ok=True)
        facts = build(work)
        if parallel.is_leader():
            write_record(work / "stage.json", {"key": key, "commit": commit(), "finished": time.time(), **facts})
            publish(work, folder)
            for leftover in (*folder.glob("checkpoint.pt"), *folder.glob("*.tmp")):
                leftover.unlink()
    return folder


def publish(work: Path, folder: Path) -> None:
    """Put a complete folder in place. No moment shows a half-deleted or half-written one."""
    old = folder.with_name(f"{folder.name}.{uuid.uuid4().hex[:8]}.tmp")
    if folder.exists():
        folder.rename(old)
    work.rename(folder)
    shutil.rmtree(old, ignore_errors=True)
