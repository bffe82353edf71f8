"""Users' data, for `prepare`, `predict` and semi-supervised runs alike.

Three readers are tried in order: archives, label tables and class folders. The last two give each image file its
`Place`, and `validation.check` then judges the result, whichever gave it.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from fslib.bench.datasets import archives, names, tables, validation
from fslib.bench.datasets.files import tidy
from fslib.bench.datasets.folders import Layout
from fslib.bench.datasets.lookup import Lookup
from fslib.bench.datasets.source import LOOSE, NO_HINTS, Hints, Place, Source, rank
from fslib.bench.datasets.tables import Rows
from fslib.bench.datasets.tree import IMAGES, TABLES, Folder, scan
from fslib.errors import InputError, listed


def read(path: Path, hints: Hints = NO_HINTS, files_only: bool = False) -> Source:
    """The images in a folder, whichever layout it has, or the ready features in an .npz file."""
    if path.is_file():
        return archives.ready_features(path)
    root = scan(path)
    source = (None if files_only else archives.read(root)) or _from_files(root, hints)
    names.apply(source, root.all_others(), hints.classes)
    validation.check_labels(source)
    return source


def _from_files(root: Folder, hints: Hints) -> Source:
    layout, source = Layout(root), Source("class folders")
    others = [path for path in map(Path, root.all_others()) if not hints.output or path.resolve() != hints.output]
    paths = _table_files(others, root, hints)
    lookup = Lookup(root.path, layout.places if paths else {})
    listings = {path: found for path in paths if (found := tables.read(path, lookup, hints, source))}
    rows = merged(listings, layout.places, source)
    is_stated = hints.labels or (paths and (hints.label_column or hints.path_column))
    if not rows and hints.labels != "none" and is_stated:
        where = hints.labels or f"any table under {root.path}"
        raise InputError(f"No image has a label in {where}. Check --path-column and --label-column.")
    used = listed((os.path.relpath(path, root.path) for path in listings), 5)
    places = _from_tables(rows, used, layout.places, source) or layout.places
    source.place(places)
    by_folders = any(place.label and not (file in rows and rows[file].label) for file, place in places.items())
    unread = [path for path in others if path not in listings]
    validation.check(source, root, layout if by_folders or places is layout.places else None, unread, hints)
    return source


def _table_files(others: list[Path], root: Folder, hints: Hints) -> list[Path]:
    if hints.labels is None:
        return list(filter(_may_list_images, validation.of_the_set(others, root, TABLES)))
    if hints.labels == "none":
        return []
    paths = [path for path in (root.path / hints.labels, Path(hints.labels).expanduser().resolve()) if path.is_file()]
    if not paths or paths[0].suffix.lower() not in TABLES:
        raise InputError(f"--labels {hints.labels} names no .csv, .tsv or .txt file, here or in {root.path}.")
    return paths[:1]


def _may_list_images(path: Path) -> bool:
    """Any CSV may. A text file is as often prose, so it must name an image."""
    start = path.read_bytes()[:4096].replace(b"\0", b"").lower()
    return bool(start.strip()) and (path.suffix.lower() != ".txt" or any(end.encode() in start for end in IMAGES))


def merged(listings: Mapping[Path, Rows], folders: Mapping[str, Place], source: Source) -> dict[str, Place]:
    """Tables may complete each other, but not disagree, nor train on what a folder holds out."""
    rows, origins = dict[str, Place](), dict[str, Path]()
    for path, file, new in [(table, *row) for table in listings for row in listings[table]]:
        new = new._replace(label=source.numbering.get(new.label, new.label))
        old, first = rows.get(file, new), origins.setdefault(file, path)
        for earlier, later in ((old.label, new.label), (old.part, new.part)):
            if earlier and later and earlier != later:
                raise InputError(
                    f"{file} is {earlier!r} in {first}, but {later!r} in {path}. An image has one class and one "
                    "split: remove a row, or name the one table to read with --labels."
                )
        if new.part == "train" and rank(folders[file].part):
            raise InputError(f"{path} trains on {file}, which its folder holds out. Move it, or give --labels none.")
        rows[file] = Place(old.label or new.label, old.part or new.part, old.reason or new.reason)
    if source.doubts and not any(row.label for row in rows.values()):
        raise InputError(source.doubts[0])
    source.warnings += source.doubts[:3]
    return rows


def _from_tables(rows: dict[str, Place], used: str, folders: dict[str, Place], source: Source) -> dict[str, Place]:
    """What the tables say, with the folders filling in the rest. Empty if they say no more than the folders."""
    pairs = {(row.label, folders[file].label) for file, row in rows.items() if row.label}
    same_classes = tables.is_renaming([label for label, _ in pairs], [folder for _, folder in pairs])
    is_news = any(not label.isdigit() and label != tidy(folder) for label, folder in pairs) or any(
        row.part not in ("", folders[file].part) or (row.reason and not row.label) for file, row in rows.items()
    )
    if same_classes and not is_news:
        source.notes += [f"{used}: the same classes and splits as the folders give."] if rows else []
        return {}
    source.layout = f"the table{'s' if ', ' in used else ''} {used}"
    label_of = {folder: label for label, folder in pairs} if same_classes else {}
    source.names = {label: folder for folder, label in label_of.items() if label.isdigit()}
    if not same_classes and len({folder for _, folder in pairs if folder}) > 1:
        source.warnings.append(f"The folders group the images otherwise than {used}, which gives the classes.")

    # A table that lists images of a part lists all that belong in it.
    covered = {rank(row.part or folders[file].part) for file, row in rows.items() if row.label or row.part == "train"}
    places = {}
    for file in (*rows, *(file for file in folders if file not in rows)):
        (label, part, reason), row = folders[file], rows.get(file)
        if row is None and rank(part) in covered and (label or reason == LOOSE):
            places[file] = Place("", part, f"not listed in {used}")
        elif row and row.reason:  # its table has a column of labels
            places[file] = row._replace(part=row.part or part)
        else:
            places[file] = Place(label_of.get(label, label), row.part if row else part, reason)
    return places
