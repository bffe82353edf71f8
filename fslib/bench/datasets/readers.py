"""From a path to a `Source`: by archives, or else by label tables and class folders together."""

import os
import re
from pathlib import Path

from fslib.bench.datasets import archives, classes, validation
from fslib.bench.datasets.files import tidy
from fslib.bench.datasets.folders import LOOSE, ClassFolders, Place
from fslib.bench.datasets.source import NO_HINTS, RECIPES, Hints, Source, rank, split_of, table_of
from fslib.bench.datasets.tables import LabelTables, Lookup, is_renaming
from fslib.bench.datasets.tree import IMAGES, TABLES, Folder, scan
from fslib.errors import InputError, listed


def read(path: Path, hints: Hints = NO_HINTS, files_only: bool = False) -> Source:
    """The images in a folder, whichever layout it has, or the images or ready features in one file of arrays."""
    if path.is_file():
        return validation.check(archives.read_file(path))
    root = scan(path)
    source = (None if files_only else archives.read(root)) or _from_files(root, hints)
    classes.add_names(source, root.all_others(), hints.classes)
    return validation.check(source)


def _from_files(root: Folder, hints: Hints) -> Source:
    folders, source = ClassFolders(root), Source("class folders")
    others = [path for path in map(Path, root.all_others()) if path.resolve() != hints.output]
    paths = _table_files(others, root, hints)
    tables = LabelTables(paths, Lookup(root.path, folders.places if paths else {}), hints)
    if paths and not tables.paths and (hints.labels or hints.label_column or hints.path_column):
        causes = tables.warnings or [f"Check --path-column and --label-column. {RECIPES}"]
        raise InputError(" ".join([f"No image has a label in {listed(paths, 5)}.", *causes]))
    source.warnings += tables.warnings

    places = sorted(_combined(tables, folders.places, source).items(), key=lambda item: rank(item[1].split))
    source.table = table_of((file, place.label, place.split) for file, place in places if not place.left_out)
    for file, (_, split, reason) in places:
        if reason:
            source.left_out[validation.HELD_OUT if reason == LOOSE and rank(split) else reason].append(file)
    by_folders = any(label and not (reason or tables.labels.get(file)) for file, (label, _, reason) in places)
    unread = [path for path in others if path not in tables.paths]
    validation.check_folder(source, root, folders if by_folders else None, unread, hints)
    return source


def _table_files(others: list[Path], root: Folder, hints: Hints) -> list[Path]:
    if hints.labels is None:
        paths = validation.of_the_set(others, root, TABLES)
        stems = {Path(file).stem.lower() for file in root.all_images()} if paths else set()
        return [path for path in paths if _may_list_images(path, stems)]
    if hints.labels == "none":
        return []
    paths = [path for path in (root.path / hints.labels, Path(hints.labels).expanduser().resolve()) if path.is_file()]
    paths = paths[:1] or [path for path in others if path.match(hints.labels)]
    if not paths or any(path.suffix.lower() not in TABLES for path in paths):
        raise InputError(f"--labels {hints.labels} names no .csv, .tsv or .txt file, here or in {root.path}.")
    return paths


def _may_list_images(path: Path, stems: set[str]) -> bool:
    """Any CSV may. A text file is as often prose or a numbered list of classes, so it must name an image."""
    start = path.read_bytes()[:4096].replace(b"\0", b"").decode("utf-8-sig", "replace").lower().strip()
    if not start or path.suffix.lower() != ".txt" or any(end in start for end in IMAGES):
        return bool(start)
    first = re.split(r"[/\\]", re.split(r"[\s,;]", start)[0])[-1]
    return first in stems and bool(split_of(path.stem) or not re.fullmatch(r"\d{1,3}", first))


def _combined(tables: LabelTables, folders: dict[str, Place], source: Source) -> dict[str, Place]:
    """What the tables say, in their order, with the folders filling in the rest."""
    pairs = {(label, folders[file].label) for file, label in tables.labels.items() if label}
    same_classes = is_renaming([label for label, _ in pairs], [folder for _, folder in pairs])
    other_names = any(not label.isdigit() and label != tidy(folder) for label, folder in pairs)
    other_splits = any(split not in ("", folders[file].split) for file, split in tables.splits.items())
    used = listed((os.path.relpath(path, tables.lookup.root) for path in tables.paths), 5)
    if same_classes and not other_names and not other_splits and all(tables.labels.values()):
        source.notes += [f"{used}: the same classes and splits as the folders give."] if used else []
        return folders

    source.layout = f"the table{'s' if len(tables.paths) > 1 else ''} {used}"
    label_of = {folder: label for label, folder in pairs} if same_classes else {}
    source.names = {label: folder for folder, label in label_of.items() if label.isdigit()}
    if not same_classes and len({folder for _, folder in pairs if folder}) > 1:
        source.warnings.append(f"The folders group the images otherwise than {used}, which gives the classes.")

    places, covered = {}, set()  # a table that lists images of a split lists all that belong in it
    for file, split in tables.splits.items():
        label, own_split, reason = folders[file]
        if file in tables.labels:
            places[file] = Place(tables.labels[file], split or own_split)
        else:
            places[file] = Place(label_of.get(label, label), split, reason)
        if tables.labels.get(file) or split == "train":
            covered.add(rank(places[file].split))
    for file, (label, split, reason) in folders.items():
        is_omitted = rank(split) in covered and (label or reason == LOOSE)
        unlisted = Place(label_of.get(label, label), split, f"not listed in {used}" if is_omitted else reason)
        places.setdefault(file, unlisted)
    return places
