"""What a user gives to label a folder: supports, class names, and the photos. Nothing is decoded here."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fslib.bench.datasets import readers, validation
from fslib.bench.datasets.classes import add_names, read_names
from fslib.bench.datasets.files import tidy
from fslib.bench.datasets.folders import Place
from fslib.bench.datasets.source import NO_HINTS, TABLE, Hints, Source, account_of, table_of
from fslib.bench.datasets.tables import LabelTables, Lookup
from fslib.bench.datasets.tree import TABLES, scan
from fslib.errors import InputError, notice
from fslib.photos import classifier_file
from fslib.photos.classifier_file import Saved


@dataclass
class Inputs:
    """`supports` are in the order given, and a later one overrules. `stated` has the classes named on their own."""

    query: Path
    photos: list[str]
    stated: Source
    support_paths: list[Path]
    supports: list[Source | Saved] = field(default_factory=list)

    @property
    def saved(self) -> list[Saved]:
        return [support for support in self.supports if isinstance(support, Saved)]


class LookupByPath(Lookup):
    """For a table on its own. A cell is a path from the table or from here, or else it means a photo under `root`."""

    def __init__(self, root: Path, photos: Sequence[str]) -> None:
        super().__init__(Path(os.sep), dict.fromkeys(map(os.path.abspath, photos), Place()))
        self.root = root

    def find(self, cell: str, others: Sequence[str], split: str, table: Path) -> str | None:
        for base in (table.parent, Path(), table.parent / "images"):
            if os.path.isfile(file := os.path.abspath(base / cell)):
                self.places.setdefault(file, Place())
                return file
        return super().find(cell, others, split, table)


def find_photos(
    supports: Sequence[str | Path], query: str | Path, classes: str | Sequence[str] = (), hints: Hints = NO_HINTS
) -> Inputs:
    """Read the inputs, and give an account of them. `classes` is a list, names between commas, or a file."""
    paths, query = [Path(path).expanduser() for path in supports], Path(query).expanduser()
    root, stated = scan(query), _stated_classes(classes)
    photos, left_out = root.all_images(), root.unusable()
    for folder in (path for path in paths if path.is_dir() and query.resolve() in path.resolve().parents):
        inside = query / folder.resolve().relative_to(query.resolve())
        others = [file for file in photos if not Path(file).is_relative_to(inside)]
        if len(others) < len(photos):
            notice(f"Left out the {len(photos) - len(others)} examples in {folder}, which lies inside {query}.")
        photos = others
    for line in account_of(len(photos), left_out):
        notice(f"{query}: {line}")
    if not photos:
        raise InputError(f"{query} holds no images. At least 1 is needed.")

    inputs, known = Inputs(query, photos, stated, paths), list(stated.ids)
    for path in paths:
        if path.is_file() and path.suffix.lower() not in TABLES:
            inputs.supports.append(_saved(path))
            continue
        inputs.supports.append(source := _read(path, inputs, replace(hints, classes=tuple(known))))
        known += source.ids
    return inputs


def _saved(path: Path) -> Saved:
    try:
        return classifier_file.read(path)
    except InputError as error:
        raise InputError(f"{error} A support is a folder, a saved classifier, or {TABLE}.") from error


def _read(path: Path, inputs: Inputs, hints: Hints) -> Source:
    if not path.exists():
        raise InputError(f"There is no folder or file {path}.")
    if path.is_file():
        source = _read_table(path, LookupByPath(inputs.query, inputs.photos), hints)
    elif (root := scan(path)).all_images():
        source = readers.read(path, hints, files_only=True)
    else:
        source = Source("class folders", empty=[folder.path for folder in root.folders])
        add_names(source, root.others, hints.classes)

    labels, is_held_out = source.table["label"], source.table["split"].isin(["val", "test"])
    source.leave_out(is_held_out & labels.isin(set(labels[~is_held_out])), "held out for val or test")
    notice(f"{path}: {len(source.ids)} examples of {len(set(source.ids))} classes, from {source.layout}.")
    for line in source.account():
        notice(f"{path}: {line}")
    for text in source.warnings:
        warnings.warn(text, stacklevel=2)
    return source


def _read_table(path: Path, lookup: Lookup, hints: Hints) -> Source:
    tables = LabelTables([path], lookup, replace(hints, labels=str(path)))
    rows = [(file, label, tables.splits[file]) for file, label in tables.labels.items()]
    source = Source(f"the table {path.name}", table_of(rows), warnings=tables.warnings)
    if not any(source.ids):
        raise InputError(f"No image has a label in {path}. Fill in its column label, or give --label-column.")
    add_names(source, [str(file) for file in path.parent.glob("names.csv")], hints.classes)
    return validation.check(source)


def _stated_classes(given: str | Sequence[str]) -> Source:
    source, path = Source("names"), Path(given if isinstance(given, str) else "").expanduser()
    typed = given.split(",") if isinstance(given, str) else given
    if os.path.isfile(path):
        try:
            typed = path.read_text(encoding="utf-8-sig").splitlines()
        except UnicodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, with one class a line.") from error
        if path.suffix.lower() == ".csv":
            rows = list(read_names(path).itertuples())
            typed = [id_ for _, id_, _, _ in rows]
            source.names = {id_: name for _, id_, name, _ in rows if name}
            source.descriptions = {id_: description for _, id_, _, description in rows if description}
    elif path.suffix.lower() in TABLES:
        raise InputError(f"There is no file {path} of class names.")
    source.table = table_of((None, id_, "") for id_ in dict.fromkeys(filter(None, map(tidy, typed))))
    if given and not source.ids:
        raise InputError(f"{given!r} names no class. Give names with commas between them, or a file of one a line.")
    return source
