"""Predictions as a CSV file and as folders of copies. No output takes the place of an input."""

import csv
import filecmp
import io
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd

from fslib.bench import store
from fslib.bench.datasets.files import as_cell
from fslib.bench.datasets.tree import FOREIGN, IMAGES
from fslib.bench.progress import progress
from fslib.errors import InputError, notice

OUR_OPENING = re.compile(rb"\W*path\W+label\W+probability|<!doctype html>")  # also as a spreadsheet saves it
LONGEST_NAME = 255  # bytes


def _check_writable(path: Path, flag: str) -> None:
    nearest = path if path.exists() else next(parent for parent in path.resolve().parents if parent.exists())
    if not os.access(nearest, os.W_OK) or not (nearest == path or nearest.is_dir()):
        raise InputError(f"{flag} names {path}, but {nearest} can't be written to.")


def check_file(path: Path, flag: str, supports: Iterable[Path]) -> None:
    """Refuse, before any work, a file that can't be written or that is an input."""
    if path.is_dir():
        raise InputError(f"{flag} names a file, but {path} is a folder.")
    _check_writable(path, flag)
    if not path.is_file():
        return
    _check_writable(path.resolve().parent, flag)
    with path.open("rb") as file:
        is_ours = OUR_OPENING.match(file.read(64))
    is_input = path.resolve().name.lower().endswith((*IMAGES, *FOREIGN, ".safetensors"))
    if not is_ours and (is_input or any(path.resolve().is_relative_to(each.resolve()) for each in supports)):
        raise InputError(f"{flag} would overwrite {path}, which is an input. Name another file.")


def check_folder(folder: Path, inputs: Iterable[Path]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--copy-to names a folder, but {folder} is a file.")
    for given in inputs:
        if folder.resolve().is_relative_to(given.resolve()):
            raise InputError(
                f"--copy-to {folder} lies in {given}, so the next run would read the copies. Name another."
            )
    _check_writable(folder, "--copy-to")


def write_text(text: str, path: Path | None) -> None:
    """To standard output, through a link or a pipe, or in place of a file once the text is whole."""
    if path is None:
        sys.stdout.write(text)
        return
    content = text.encode(errors="surrogateescape")
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    with store.atomic(path.resolve()) as temporary:
        temporary.write_bytes(content)


def write_predictions(table: pd.DataFrame, path: Path | None) -> None:
    """Write a table of predictions as CSV, to a file or else to standard output.

    A file that was edited since fslib wrote it is kept beside it, under another name.
    """
    lines = []
    for row in (table.columns, *table.astype(object).where(table.notna(), "").itertuples(index=False)):
        line = io.StringIO()  # with its usual line ending, the writer quotes a carriage return too
        csv.writer(line).writerow([as_cell(cell) if isinstance(cell, str) else cell for cell in row])
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    text = "".join(lines)
    if path is None:
        write_text(text, path)
        return
    digest = store.digest(text.encode(errors="surrogateescape"))
    memo = store.home() / "written" / f"{store.digest(str(path.resolve()))}.json"
    if path.is_file():
        _keep_if_edited(path, memo, digest)
    write_text(text, path)
    with suppress(OSError):  # without the memo, the file will count as edited
        store.write_record(memo, {"digest": digest})


def _keep_if_edited(path: Path, memo: Path, new: str) -> None:
    content, ours = path.read_bytes(), {new, store.digest(b"")}
    with suppress(*store.DAMAGE):
        ours.add(store.read_record(memo)["digest"])
    if store.digest(content) in ours:
        return
    names = _numbered(path.parent, path.stem, ".edited.csv")
    backup = next(name for name in names if not os.path.lexists(name) or filecmp.cmp(path, name, shallow=False))
    backup.write_bytes(content)
    notice(f"{path} had been edited, so it is kept as {backup}. To learn from its labels, add --support {backup}")


def _numbered(folder: Path, stem: str, suffix: str = "") -> Iterator[Path]:
    """`a.jpg`, `a-2.jpg` and so on, each short enough for a file system."""
    for number in count(1):
        ending = (f"-{number}" if number > 1 else "") + suffix
        while len(os.fsencode(stem + ending)) > LONGEST_NAME:
            stem = stem[:-1]
        yield folder / (stem + ending)


def _class_folders(labels: Iterable[object], folder: Path) -> dict[object, Path]:
    """A folder of its own for each label, also where a file system ignores case."""
    safe = {label: re.sub(r"[/\\\0]|^\.+$", "_", str(label)) for label in labels}
    places, taken = {}, set()
    for label in sorted(safe, key=lambda label: (safe[label] != str(label), str(label))):
        places[label] = next(path for path in _numbered(folder, safe[label]) if path.name.casefold() not in taken)
        taken.add(places[label].name.casefold())
    return places


def copy_by_class(table: pd.DataFrame, folder: Path, inputs: list[Path]) -> None:
    """Copy each photo into a folder named after its label. A taken name gets a number, and no file is replaced."""
    places = _class_folders(set(table["label"]), folder)
    for place in places.values():
        check_folder(place, inputs)
    taken = set()
    for path, label in progress(zip(map(Path, table["path"]), table["label"], strict=True), "copying", len(table)):
        for target in _numbered(places[label], path.stem, path.suffix):
            if target not in taken and (not os.path.lexists(target) or filecmp.cmp(path, target, shallow=False)):
                break
        taken.add(target)
        if not target.exists():
            with store.atomic(target) as temporary:
                shutil.copyfile(path, temporary)
            os.utime(target, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))
    if earlier := [path for path in folder.glob("*/*") if path.suffix.lower() in IMAGES and path not in taken]:
        notice(
            f"{folder} also holds {len(earlier)} images from before, such as {earlier[0]}. They stay where they are."
        )
