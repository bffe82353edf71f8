"""The reader of label tables: a CSV, TSV or text list with a column of images, and a label or a split for them."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from fslib.bench.datasets.files import fitted, from_cell, read_rows, tidy
from fslib.bench.datasets.lookup import Lookup
from fslib.bench.datasets.source import MISSING, SPLITS, Hints, Place, Source, is_unlabelled, part_of, words_of
from fslib.bench.datasets.tree import IMAGES
from fslib.errors import InputError, listed

# Headers without their case and punctuation, the likeliest first.
FILE_HEADERS = ["filename", "imagename", "filepath", "imagepath", "imgpath", "path", "file", "image", "img"]
FILE_HEADERS += ["filenames", "filepaths", "imageid", "imgid", "photo", "id"]
LABEL_HEADERS = ["label", "labels", "classname", "class", "category", "species", "breed", "target", "classid"]
FLAG_HEADERS = {"istrain": "train", "istraining": "train", "isval": "val", "isvalid": "val", "istest": "test"}
NO_LABELS = {"width", "height", "size", "date", "license", "licence", "source", "author", "caption", "text", "url"}
NO_LABELS |= {"x", "w", "h", "xmin", "ymin", "xmax", "ymax"}
IMAGE_NAME = "(?i)(?:" + "|".join(map(re.escape, IMAGES)) + r")(?=\s|$)"  # how it ends
Rows = list[tuple[str, Place]]


def read(path: Path, lookup: Lookup, hints: Hints, source: Source) -> Rows:
    """Each image that a table lists, with the label and the part that it gives. Empty if it is no label table."""
    table, has_header = _load(path, lookup, hints)
    files = _stated(table, hints.path_column) if hints.path_column else _file_column(table)
    is_guess = "probability" in map(_plain, table.columns)
    if files is None or (is_guess and not hints.labels and _lies_outside(table[files].iloc[0], lookup.root)):
        return []
    split = _split_column(table.drop(columns=files))
    parts = [part_of(path.stem)] * len(table) if split is None else _parts(table[split], path)
    rows = zip(table[files].map(from_cell), table.to_numpy().tolist(), parts, strict=True)
    found = pd.Series([lookup.find(cell, row, part, path) for cell, row, part in rows], table.index, object)
    missing = [f"{cell or 'an empty cell'} (line {line})" for line, cell in table[files][found.isna()].items()]
    if missing and (found.any() or any(parts) or hints.labels):
        advice = "" if found.any() else " If another column holds their paths, name it with --path-column."
        raise InputError(f"{path} lists images that are not under {lookup.root}: {listed(missing, 5)}.{advice}")
    if missing:
        source.warnings.append(f"{path} was not read, as none of its images is here, such as {missing[0]}.")
        return []

    folders = found.map(lambda file: lookup.places[file].label)
    others = table.drop(columns=[files, split] if split else files)
    stated = hints.label_column
    label = _stated(table, stated) if stated else _label_column(others, has_header, folders, path)
    are_boxes = not has_header and others.shape[1] == 4 and all(map(str.isdigit, others.iloc[0]))  # Tiny ImageNet's
    if label is None and (stated or (not are_boxes and _may_hold_labels(others, folders))):
        cause = f"{path} lists the images, but has no column {stated or 'label'}."
        advice = f"If one of {listed(others.columns)} holds the classes, name it with --label-column."
        source.doubts.append(f"{cause} {advice} To go by the folders, give --labels none.")
    if label is None and not has_header and others.shape[1] == 1 and is_renaming(others.iloc[:, 0], folders):
        source.numbering |= dict(zip(others.iloc[:, 0], folders, strict=True))
    if label is None:
        return [(file, Place("", part, "")) for file, part in zip(found, parts, strict=True) if part]
    if is_guess:
        source.warnings.append(f"{path} looks like fslib's own guesses. Every label in it is taken as right.")
    labels = table[label].map(tidy).map(from_cell)
    marks = {cell for cell in set(labels) - set(hints.classes) if cell in MISSING or is_unlabelled(cell)}
    marks |= {"-1"} & set(labels) if labels[~labels.isin(marks)].nunique() > 2 else set()  # -1 and 1 are two classes
    if words := sorted(mark for mark in marks if mark and not is_unlabelled(mark)):
        source.warnings.append(f"{path}: {listed(map(repr, words))} was read as no label. If it is a class, rename it.")
    return list(zip(found, map(Place, labels.mask(labels.isin(marks), ""), parts), strict=True))


def _plain(header: str) -> str:
    return "".join(words_of(header))


def _load(path: Path, lookup: Lookup, hints: Hints) -> tuple[pd.DataFrame, bool]:
    """The cells by line, and whether they have a header. Titles above it and repeats of it are dropped."""
    rows, header = read_rows(path), list[str]()
    for line, row in list(rows.items())[:50]:
        is_image = any(re.search(IMAGE_NAME, cell) for cell in row)
        is_header = hints.path_column in row or any(_plain(x) in FILE_HEADERS and not re.search(r"\d", x) for x in row)
        header = header if is_image else row
        if is_image or is_header:
            header = header if is_header or len(list(filter(None, header))) > 1 else []
            rows = {number: row for number, row in rows.items() if number >= line and row != header}
            break
    else:
        header = []
    if header and not rows and part_of(path.stem):
        raise InputError(f"{path} has a header but no rows.")
    if header and _plain(header[-1]) in LABEL_HEADERS:  # a label with a separator in it must not be cut short
        rows = {line: fitted(row, len(header), path, line) for line, row in rows.items()}
    if path.suffix.lower() == ".txt" and not header:
        rows = {line: _rejoined(row, lookup) for line, row in rows.items()}
    table = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
    table = table.reindex(columns=range(len(header) or table.shape[1])).astype(object).fillna("")
    table.columns = pd.Index(header or [str(number + 1) for number in range(table.shape[1])])
    if len(twice := table.columns[table.columns.duplicated() & (table.columns != "")]):
        raise InputError(f"{path} has several columns called {twice[0]}. Keep one, or ignore it with --labels none.")
    return table.loc[:, table.columns != ""], bool(header)


def _rejoined(words: list[str], lookup: Lookup) -> list[str]:
    """In a list such as `red fox/1.jpg Cessna 172`, spaces stand inside the cells too."""
    end = next((number + 1 for number, word in enumerate(words) if word.lower().endswith(IMAGES)), 1)
    start = next((number for number in range(end) if lookup.knows(" ".join(words[number:end]))), end - 1)
    rest = " ".join(words[end:])
    label = re.fullmatch(r"(.*?[^\W\d_].*?)(?: (train|val|test))?(?:(?: [\d.]+){4})?", rest)  # its split and box follow
    after = filter(None, label.groups()) if label else words[end:]
    return [*filter(None, [" ".join(words[:start])]), " ".join(words[start:end]), *after]


def _lies_outside(cell: str, root: Path) -> bool:
    """Whether a cell is the path of a file elsewhere, as in the answers for another folder."""
    return Path(cell).is_file() and not Path(cell).resolve().is_relative_to(root.resolve())


def _stated(table: pd.DataFrame, name: str) -> str | None:
    return next((column for column in table.columns if tidy(column).lower() == tidy(name).lower()), None)


def _named(table: pd.DataFrame, headers: list[str]) -> list[str]:
    return [name for header in headers for name in table.columns if _plain(name) == header]


def _file_column(table: pd.DataFrame) -> str | None:
    """The column of file names, or else of ids that leave out the extension."""
    named = _named(table, FILE_HEADERS)
    with_images = [name for name in (*named, *table.columns) if table[name][:50].str.contains(IMAGE_NAME).any()]
    return next(iter([*with_images, *named]), None) if len(table) else None


def _split_column(table: pd.DataFrame) -> str | None:
    unnamed = table.drop(columns=_named(table, LABEL_HEADERS))
    by_cells = [name for name, cells in unnamed.items() if cells.any() and all(map(part_of, set(cells) - {""}))]
    return next(iter([*_named(table, ["split", "partition", *FLAG_HEADERS]), *map(str, by_cells)]), None)


def _parts(column: pd.Series, path: Path) -> list[str]:
    flag, parts = FLAG_HEADERS.get(_plain(str(column.name))), {cell: part_of(cell) for cell in set(column)}
    if flag:
        answers = dict.fromkeys(["true", "yes", "1"], flag)
        answers |= dict.fromkeys(["false", "no", "0"], "test" if flag == "train" else "train")
        parts = {cell: answers.get(cell.lower(), part) for cell, part in parts.items()}
    for line, cell in column[column.map(parts) == ""].items():
        raise InputError(f"{path}, line {line}: {cell!r} is no split. Use a column split with {listed(SPLITS)}.")
    return list(column.map(parts))


def _label_column(table: pd.DataFrame, has_header: bool, folders: pd.Series, path: Path) -> str | None:
    """The one that its header calls so. Where the images have no class folders, the only other column will do."""
    filled = [name for name in table.columns if table[name].any()]
    worded = filled if has_header else [name for name in filled if table[name].str.contains(r"[^\W\d_]").any()]
    is_flat = folders.nunique() == 1 and folders.iloc[0] not in path.parts
    only = (worded or filled) if is_flat and 1 in (len(filled), len(worded)) else []
    return next(iter([*_named(table, LABEL_HEADERS), *only]), None)


def _may_hold_labels(table: pd.DataFrame, folders: pd.Series) -> bool:
    """Whether a column groups the images, and none groups them as their folders do."""
    columns = [table[name] for name in table.columns if _plain(name) not in NO_LABELS]
    groups = any(1 < cells.nunique() < len(cells) or not folders.any() for cells in columns)
    return groups and not any(is_renaming(cells, folders) for cells in columns)


def is_renaming(labels: Collection[str], folders: Collection[str]) -> bool:
    """Whether two lists of labels group the images alike."""
    return len(set(zip(labels, folders, strict=True))) == len(set(labels)) == len(set(folders) - {""})
