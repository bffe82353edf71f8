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
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tokenize import TokenError
from typing import Any

import platformdirs
import safetensors
from filelock import FileLock, Timeout

from fslib.bench.progress import notice
from fslib.errors import InputError

FORMAT = 1
RECORD, CHECKPOINT, CODE = "stage.json", "checkpoint.pt", "code.txt"
LARGE = 2**26  # bytes. A larger file is not read whole each time that it is checked
TEMPORARY = "~"  # starts the digest of code that no later process will know again
PATIENCE = 10  # seconds, after which a wait for a lock is announced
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
        self.kind, self.has_checkpoint = kind, (work / CHECKPOINT).exists()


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


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Exclude other processes and threads. The thread that holds a lock may take it again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = FileLock(path.absolute(), is_singleton=True)
    try:
        held = file.acquire(timeout=PATIENCE)
    except Timeout:
        notice(f"Waiting for {path}, which another run holds.")
        held = file.acquire()
    with held:
        yield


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
    return read_record(folder / RECORD)


@dataclass
class Stage:
    """While it is `missing`, fill its `folder` and its `record`. The folder outlives a crash, with its checkpoint."""

    folder: Path
    missing: bool
    record: dict[str, Any]

    @property
    def checkpoint(self) -> Path:
        return self.folder / CHECKPOINT

    @property
    def content(self) -> str:
        """A digest of the tensors that it made."""
        return str(self.record["weights"])


@contextmanager
def stage(
    kind: str, label: str, key: object, code: str = "", retrain: str | None = None, older_keys: Sequence[object] = ()
) -> Iterator[Stage]:
    """A stage of the store, which the block builds if it is missing or damaged. A second process waits, then reuses it.

    `code` is the digest of the code that builds it. `retrain` names a run that builds it once more.
    """
    folders = [_folder(kind, label, each) for each in (key, *older_keys)]
    folder = next((each for each in folders if each.exists() or _work(each).exists()), folders[0])
    edited = _folder(kind, label, [key, code])  # apart, so that undoing an edit finds the first again
    if is_edited := edited.exists() or _work(edited).exists() or not _has_code(folder, code):
        folder = edited
    if _is_reusable(folder, retrain):
        yield Stage(folder, False, record(folder))  # with no lock, so a store may be read-only
        return
    if _is_dry.get():
        raise Missing(kind, _work(folder))

    with lock(Path(f"{folder}.lock")):
        if not is_edited and not _has_code(folder, code):  # a run of other code has made it meanwhile
            with stage(kind, label, key, code, retrain, older_keys) as other:
                yield other
            return
        if _is_reusable(folder, retrain):
            yield Stage(folder, False, record(folder))
            return
        if folder.exists() and (path := damaged(folder)):
            notice(f"{path} is damaged or missing, so it is made again.")
        elif is_edited and not code.startswith(TEMPORARY):
            notice(f"The code behind {kind}/{label} has changed since it was stored, so it is computed again.")
        new = Stage(_work(folder), True, {"key": key, "commit": commit(), "run": retrain})
        new.folder.mkdir(exist_ok=True)
        _has_code(new.folder, code)
        _drop_if_damaged(new.checkpoint)
        yield new
        _finish(new, folder)


def _folder(kind: str, label: str, key: object) -> Path:
    safe = re.sub(r"[^\w+-]+", "-", label)[:80]
    return home() / kind / f"{safe}-{digest(key)}"


def _work(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.partial")


def _has_code(folder: Path, code: str) -> bool:
    """Whether a stage is of this code. One that names none, as in older stores, is taken to be, and gets it noted."""
    file = (folder if folder.exists() else _work(folder)) / CODE
    if not code or file.exists():
        return not code or file.read_bytes() == code.encode()
    if code.startswith(TEMPORARY):
        return False
    if file.parent.exists():
        with suppress(OSError), atomic(file) as temporary:  # the store may be read-only
            temporary.write_bytes(code.encode())
    return True


def _is_reusable(folder: Path, retrain: str | None) -> bool:
    return not damaged(folder) and (retrain is None or record(folder).get("run") == retrain)


def _drop_if_damaged(checkpoint: Path) -> None:
    """A checkpoint is a zip archive, whose own checksums show damage."""
    if checkpoint.exists():
        with suppress(*DAMAGE), zipfile.ZipFile(checkpoint) as archive:
            if archive.testzip() is None:
                return
        notice(f"{checkpoint} is damaged, so this training starts again.")
        checkpoint.unlink()


def _finish(new: Stage, folder: Path) -> None:
    leftovers = [path.name for pattern in (CHECKPOINT, "*.tmp") for path in new.folder.glob(pattern)]
    files = [path for path in new.folder.iterdir() if path.name not in (RECORD, CODE, *leftovers)]
    new.record |= {"finished": time.time(), "files": {path.name: _checksum(path) for path in files}}
    write_record(new.folder / RECORD, new.record | {"checksum": digest(new.record)})
    publish(new.folder, folder)
    new.folder = folder
    for name in leftovers:
        (folder / name).unlink()


def damaged(folder: Path) -> Path | None:
    """The first file of a stage that is not as it was written."""
    path = folder / RECORD
    try:
        found = record(folder)
        content = {name: value for name, value in found.items() if name not in ("format", "checksum")}
        if "finished" not in found or ("files" in found and found["checksum"] != digest(content)):
            return path
        for name, checksum in found.get("files", {}).items():
            path = folder / name  # older records have no checksums, or a large file's size
            if not checksum == path.stat().st_size > LARGE and checksum != _checksum(path):
                return path
    except InputError:  # a newer format is no damage
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return path
    return None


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
