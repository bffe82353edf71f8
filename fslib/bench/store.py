"""The store: one folder of finished stages. A stage is built under a temporary name, then renamed."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import time
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tokenize import TokenError
from typing import Any

import platformdirs
import safetensors
from filelock import FileLock

from fslib.bench import parallel
from fslib.errors import InputError, notice

FORMAT = 1
LARGE = 2**26  # bytes. A larger file is not read whole each time that it is checked
WEEK = 7 * 24 * 3600
# What zipfile, NumPy and json raise on a file that is missing or damaged.
DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError, SyntaxError, MemoryError),
    *(TokenError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError),
)
written: set[Path] = set()  # the files that `atomic` has put in place in this process
_is_dry = ContextVar("is_dry", default=False)


class Missing(Exception):
    """Under `dry`: the stage that would have been built."""

    def __init__(self, kind: str, work: Path) -> None:
        super().__init__(kind, work)
        self.kind, self.has_checkpoint = kind, (work / "checkpoint.pt").exists()


@contextmanager
def dry() -> Iterator[None]:
    """Inside this, a stage that the store lacks raises `Missing` in place of being built."""
    token = _is_dry.set(True)
    try:
        yield
    finally:
        _is_dry.reset(token)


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
    temporary = path.with_name(f"{path.name[:50]}.{uuid.uuid4().hex[:8]}.tmp")  # a name may have 255 bytes
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
        written.add(path.resolve())
    finally:
        temporary.unlink(missing_ok=True)


def lock(path: Path) -> AbstractContextManager[object]:
    """Exclude other processes and threads. The thread that holds a lock may take it again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.absolute(), is_singleton=True)


def set_aside(path: Path) -> None:
    """Rename a damaged file or folder, so that what replaces it destroys nothing. A read-only one stays."""
    with suppress(OSError):
        path.rename(path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.damaged"))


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


def stage(
    kind: str,
    label: str,
    key: object,
    build: Callable[[Path], dict[str, Any]],
    retrain: str | None = None,
    files: Sequence[str] = (),
    legacy_keys: Sequence[object] = (),
) -> Path:
    """The folder of a finished stage, built first if it is missing or damaged.

    `build` fills a work folder with `files` and returns metadata for the record. The work folder outlives a crash, so
    `build` may resume from it. A second process that wants the same stage waits, then reuses it.
    `retrain` names a run that builds the stage once more. Older stores hold it under one of `legacy_keys`.
    """
    folders = [_folder(kind, label, each) for each in (key, *legacy_keys)]
    folder = next((each for each in folders if each.exists() or _work(each).exists()), folders[0])
    work = _work(folder)
    if parallel.from_leader(parallel.is_leader() and _is_reusable(folder, files, retrain)):
        return folder  # with no lock, so a store may be read-only
    if _is_dry.get():
        raise Missing(kind, work)
    with lock(Path(f"{folder}.lock")) if parallel.is_leader() else nullcontext():
        if parallel.from_leader(parallel.is_leader() and _is_reusable(folder, files, retrain)):
            return folder
        if parallel.is_leader() and folder.exists() and (path := damaged(folder, files)):
            notice(f"{path} is damaged or missing, so it is set aside and made again.")
            set_aside(folder)
        work.mkdir(exist_ok=True)
        metadata = build(work)
        if parallel.is_leader():
            metadata = {"key": key, "commit": commit(), "finished": time.time(), "run": retrain, **metadata}
            metadata["files"] = {name: _checksum(work / name) for name in files}
            write_record(work / "stage.json", metadata | {"checksum": digest(metadata)})
            publish(work, folder)
            for leftover in (*folder.glob("checkpoint.pt"), *folder.glob("*.tmp")):
                leftover.unlink()
    return folder


def _folder(kind: str, label: str, key: object) -> Path:
    safe = re.sub(r"[^\w+-]+", "-", label)[:80]
    return home() / kind / f"{safe}-{digest(key)}"


def _work(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.partial")


def _is_reusable(folder: Path, files: Sequence[str], retrain: str | None) -> bool:
    return not damaged(folder, files) and (retrain is None or record(folder).get("run") == retrain)


def damaged(folder: Path, files: Sequence[str]) -> Path | None:
    """The first file of a stage that is not as it was written. Older records have no checksums."""
    path = folder / "stage.json"
    try:
        metadata = record(folder)
        content = {name: value for name, value in metadata.items() if name not in ("format", "checksum")}
        if "finished" not in metadata or ("files" in metadata and metadata["checksum"] != digest(content)):
            return path
        for name in files:
            path = folder / name
            if "files" in metadata and not _matches(path, metadata["files"][name]):
                return path
            if path.suffix == ".safetensors":
                safetensors.safe_open(path, "numpy")
    except InputError:  # a newer format is no damage
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError, safetensors.SafetensorError):
        return path
    return None


def _matches(path: Path, recorded: int) -> bool:
    size = path.stat().st_size
    return recorded == size > LARGE or recorded == _checksum(path)  # older records have a large file's size


def _checksum(path: Path) -> int:
    def compute() -> str:
        total = 0
        with path.open("rb") as file:
            while block := file.read(2**22):
                total = zlib.crc32(block, total)
        return str(total)

    return int(remembered(path, "crc32", compute))


def remembered(path: Path, kind: str, compute: Callable[[], str]) -> str:
    """Some `kind` of checksum. A large file's is kept for a week, or until the file system shows a change."""
    stat = path.stat()
    if stat.st_size <= LARGE:
        return compute()
    stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, int(time.time() // WEEK)]
    memo = home() / "checksums" / f"{digest([stat.st_dev, stat.st_ino, kind])}.json"  # a renamed folder keeps its own
    with suppress(*DAMAGE):
        if (known := read_record(memo))["stamp"] == digest([stamp, known["value"]]):
            return known["value"]
    value = compute()
    with suppress(OSError):  # the store may be read-only
        write_record(memo, {"stamp": digest([stamp, value]), "value": value})
    return value


def publish(work: Path, folder: Path) -> None:
    """Put a complete folder in place. No moment shows a half-deleted or half-written one."""
    old = folder.with_name(f"{folder.name}.{uuid.uuid4().hex[:8]}.tmp")
    if folder.exists():
        folder.rename(old)
    work.rename(folder)
    shutil.rmtree(old, ignore_errors=True)
