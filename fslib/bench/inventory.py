"""What the store holds, and which of it nothing will read again."""

import json
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fslib.bench import store

KINDS = ("downloads", "sets", "sources", "networks", "features", "maps", "heads", "scores", "photos")
LEFT_OVER, DAMAGED, OUTDATED = "left by a run that was killed", "damaged, and set aside", "an older copy of its folder"
RESUMES = "an unfinished training, which resumes"


@dataclass(frozen=True)
class Entry:
    kind: str
    path: Path
    size: int  # in bytes
    remark: str

    @property
    def is_waste(self) -> bool:
        return self.remark in (LEFT_OVER, DAMAGED, OUTDATED)


def _size(path: Path) -> int:
    total = 0
    for file in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):  # a run may be renaming it
            total += file.stat().st_size if file.is_file() else 0
    return total


def _lock(path: Path) -> FileLock:
    """The lock of the stage or the set that a path belongs to."""
    kind, name = path.relative_to(store.home()).parts[:2]
    name = re.sub(r"\.(partial|\w+\.tmp|\w+\.damaged)$", "", name)
    return FileLock(store.home() / kind / (f".{name}.lock" if kind == "sets" else f"{name}.lock"), timeout=0)  # type: ignore[return-value]


def _is_busy(path: Path) -> bool:
    try:
        with _lock(path):
            return False
    except (Timeout, OSError):
        return True


def _outdated(folders: list[Path]) -> set[Path]:
    """A folder is prepared anew whenever it changes. Only its latest copy is of use."""
    copies = []
    for folder in folders:
        with suppress(OSError, ValueError, KeyError):
            record = json.loads((folder / "set.json").read_bytes())
            copies.append((store.record(folder)["finished"], record["origin"].get("path", record["name"]), folder))
    latest = {source: folder for _, source, folder in sorted(copies)}
    return {folder for _, _, folder in copies} - set(latest.values())


def _remark(path: Path, outdated: set[Path]) -> str:
    if path.suffix == ".damaged":
        return DAMAGED
    if path.suffix not in (".tmp", ".partial"):
        return OUTDATED if path in outdated else ""
    if _is_busy(path):
        return "being written"
    return RESUMES if (path / "checkpoint.pt").exists() else LEFT_OVER


def entries() -> list[Entry]:
    found = []
    for kind in KINDS:
        paths = [path for path in sorted(store.home().glob(f"{kind}/*")) if path.suffix != ".lock"]
        outdated = _outdated([path for path in paths if not path.suffix]) if kind == "sources" else set()
        for path in paths:
            remark = _remark(path, outdated)
            inner = [
                Entry(kind, file, _size(file), LEFT_OVER if file.suffix == ".tmp" else DAMAGED)
                for file in (*path.glob("*.tmp"), *path.glob("*.damaged"))
                if remark in ("", RESUMES)
            ]
            found += [Entry(kind, path, _size(path) - sum(each.size for each in inner), remark), *inner]
    return found


def remove(entry: Entry) -> bool:
    """Says whether it is gone. What a run has started to use stays."""
    with suppress(Timeout), _lock(entry.path):
        if entry.path.is_dir():
            shutil.rmtree(entry.path)
        else:
            entry.path.unlink(missing_ok=True)
    return not entry.path.exists()
