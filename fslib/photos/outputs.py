"""Predictions as a CSV file and as folders of copies. No output takes the place of an input."""

import csv
import filecmp
import io
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path

import pandas as pd

from fslib.bench import store
from fslib.bench.datasets.files import as_cell, checksum
from fslib.bench.datasets.tree import IMAGES
from fslib.bench.progress import notice, progress
from fslib.errors import InputError

OUR_TABLE = re.compile(rb"\W*path\W+label\b(\W+probability)?")  # also as a spreadsheet saves it
OUR_PAGE = re.compile(rb"<!doctype html>.{,60}(<title>fslib review</title>)", re.DOTALL)
LONGEST_NAME = 255  # bytes
UNSAFE = r'[<>:"/\\|?*\0-\x1f]|[. ]+$|^\.'  # in a folder's name, on some system
DEVICE = r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?= *(\.|$))"  # names that Windows reserves


def relative(path: str | Path, folder: str | Path = ".") -> str:
    """A path as seen from a folder, with the slashes that every system reads."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another drive
        return Path(path).absolute().as_posix()


def _check_writable(path: Path, flag: str) -> None:
    nearest = path if path.exists() else next(parent for parent in path.resolve().parents if parent.exists())
    if not os.access(nearest, os.W_OK) or not (nearest == path or nearest.is_dir()):
        raise InputError(f"{flag} names {path}, but {nearest} can't be written to.")


def check_file(path: Path, flag: str, supports: Iterable[Path] = ()) -> None:
    """Refuse, before any work, a file that can't be written, or whose place fslib may not take."""
    if path.is_dir():
        raise InputError(f"{flag} names a file, but {path} is a folder.")
    _check_writable(path, flag)
    if not path.is_file() or not path.stat().st_size:
        return
    _check_writable(path.resolve().parent, flag)
    with path.open("rb") as file:
        ours = (OUR_PAGE if flag == "--review" else OUR_TABLE).match(file.read(200))
    if not ours or (not ours[1] and any(path.resolve().is_relative_to(each.resolve()) for each in supports)):
        raise InputError(f"{flag} would overwrite {path}, which is an input or a file of your own. Name another.")


def check_folder(folder: Path, inputs: Iterable[Path]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--copy-to names a folder, but {folder} is a file.")
    for given in inputs:
        if folder.resolve().is_relative_to(given.resolve()):
            raise InputError(f"--copy-to {folder} lies in {given}, so a run would read the copies. Name another.")
    _check_writable(folder, "--copy-to")


def write_text(text: str, path: Path) -> None:
    """Through a link or a pipe, or in place of a file once the text is whole."""
    with nullcontext(path) if path.exists() and not path.is_file() else store.atomic(path.resolve()) as target:
        target.write_bytes(text.encode(errors="surrogateescape"))


def as_csv(table: pd.DataFrame, folder: Path) -> str:
    """A table whose paths count from `folder`. Where it holds guesses, it shows which rows a person has touched."""
    if "given" in table:
        marks = {"confirmed": table["given"].map({True: "yes", False: ""}), "guess": table["label"]}
        table = table.drop(columns=["given", "checksum"], errors="ignore").assign(**marks, **table.filter(["checksum"]))
    paths = table.filter(["path", "nearest_example"]).map(lambda x: relative(x, folder) if os.path.isfile(x) else x)
    table, lines = table.assign(**paths), []
    for row in (table.columns, *table.astype(object).where(table.notna(), "").itertuples(index=False)):
        line = io.StringIO()  # with its usual line ending, the writer quotes a carriage return too
        csv.writer(line).writerow([as_cell(cell) if isinstance(cell, str) else cell for cell in row])
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def write_predictions(table: pd.DataFrame, path: Path | None) -> None:
    """Write a table of predictions as CSV, to a file or else to standard output. Its paths count from the file.

    With the columns `given` and `checksum` of `label_photos`, it can be corrected and used as a support. A file that
    was edited since fslib wrote it is kept beside it, under another name.
    """
    if path is None:
        sys.stdout.write(as_csv(table, Path()))
        return
    text = as_csv(table, Path() if path.exists() and not path.is_file() else path.parent)
    digest = store.digest(text.encode(errors="surrogateescape"))
    memo = store.home() / "written" / f"{store.digest(str(path.resolve()))}.json"
    ours = {digest, store.digest(b"")}
    with suppress(*store.DAMAGE):
        ours.add(store.read_record(memo)["digest"])
    if path.is_file() and store.digest(path.read_bytes()) not in ours:
        copy = keep_copy(path, ".edited.csv")
        notice(f"{path} had been edited, so it is kept as {copy}. To learn from your changes, add --support {copy}")
    write_text(text, path)
    with suppress(OSError):  # without the memo, the file will count as edited
        store.write_record(memo, {"digest": digest})


def keep_copy(path: Path, suffix: str) -> Path:
    """Copy a file to a free name beside it."""
    names = _numbered(path.parent, path.stem, suffix)
    copy = next(name for name in names if not os.path.lexists(name) or filecmp.cmp(path, name, shallow=False))
    return shutil.copyfile(path, copy)


def _numbered(folder: Path, stem: str, suffix: str = "") -> Iterator[Path]:
    """`a.jpg`, `a-2.jpg` and so on, each short enough for a file system."""
    for number in count(1):
        ending = (f"-{number}" if number > 1 else "") + suffix
        while len(os.fsencode(stem + ending)) > LONGEST_NAME:
            stem = stem[:-1]
        yield folder / (stem + ending)


def _class_folders(labels: Iterable[object], folder: Path) -> dict[object, Path]:
    """A folder of its own for each label, also where a file system ignores case."""
    safe = {label: re.sub(DEVICE, r"\1_", re.sub(UNSAFE, "_", str(label))) for label in labels}
    places, taken = {}, set()
    for label in sorted(safe, key=lambda label: (safe[label] != str(label), str(label))):
        places[label] = next(path for path in _numbered(folder, safe[label]) if path.name.casefold() not in taken)
        taken.add(places[label].name.casefold())
    return places


def copy_by_class(table: pd.DataFrame, folder: Path, inputs: list[Path]) -> None:
    """Copy each photo into a folder named after its label. A taken name gets a number, and no file is replaced.

    An untouched copy that fslib made earlier goes once its photo has been copied to another place.
    """
    places = _class_folders(set(table["label"]), folder)
    for place in places.values():
        check_folder(place, inputs)
    record = store.home() / "written" / f"copies-{store.digest(folder.resolve().name)}.json"  # the folder may move
    ours, taken = dict[str, str](), set()
    with suppress(*store.DAMAGE):
        ours |= store.read_record(record)["copies"]
    for row in progress(table.to_dict("records"), "copying"):
        path = Path(row["path"])
        for target in _numbered(places[row["label"]], path.stem, path.suffix):
            if target not in taken and (not os.path.lexists(target) or filecmp.cmp(path, target, shallow=False)):
                break
        taken.add(target)
        if not target.exists():
            with store.atomic(target) as temporary:
                shutil.copyfile(path, temporary)
            os.utime(target, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))
            ours[relative(target, folder)] = row["checksum"]
    copied, others = set(table["checksum"]), []
    for path in (path for path in folder.glob("*/*") if path.suffix.lower() in IMAGES and path not in taken):
        if (name := relative(path, folder)) in ours and ours[name] in copied and checksum(path) == ours.pop(name):
            path.unlink()
        else:
            others.append(path)
    with suppress(OSError):
        store.write_record(record, {"copies": ours})
    if others:
        notice(f"{folder} also holds {len(others)} images from before, such as {others[0]}. They stay where they are.")
