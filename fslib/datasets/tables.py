"""Label tables: any CSV, TSV or text list with a column of image files, and a label or a split for them."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fslib.datasets.files import fitted, read_rows, tidy
from fslib.datasets.folders import Place
from fslib.datasets.source import SPLITS, part_of, rank, words_of
from fslib.datasets.tree import IMAGES, Folder
from fslib.errors import InputError, listed

# Headers without their case and punctuation, the likeliest first.
FILE_HEADERS = ["filename", "imagename", "filepath", "imagepath", "imgpath", "path", "file", "image", "img"]
FILE_HEADERS += ["filenames", "filepaths", "imageid", "imgid", "photo", "id"]
LABEL_HEADERS = ["label", "labels", "classname", "class", "category", "species", "breed", "target", "classid"]
SPLIT_HEADERS = ["split", "partition", "istrain", "istraining", "isval", "isvalid", "istest"]


@dataclass(frozen=True, slots=True)
class Row:
    """What a line of a table says of an image. An empty label or part says nothing."""

    label: str
    part: str
    table: Path
    line: int


class Tables:
    """The rows of all label tables under a folder, by image file."""

    def __init__(self, root: Folder, places: dict[str, Place]) -> None:
        self.rows: dict[str, Row] = {}
        self.used: list[Path] = []
        self.passed_over: dict[Path, str] = {}  # tables of images that give no label, and why
        self._root, self._places = root, places
        self._folder_names = {_key(folder.name) for folder in root.walk()}

    def read(self, path: Path) -> None:
        """Take in a file's rows, if it is a label table."""
        rows = read_rows(path)
        header, rows = _split_header(rows)
        names = ["".join(words_of(cell)) for cell in header]
        if "probability" in names or "submission" in path.name.lower():  # answers, and not labels
            return
        if header and not rows and part_of(path.stem):
            raise InputError(f"{path} has a header but no rows.")
        width = len(header) or max(map(len, rows.values()), default=0)
        columns = [[row[n] if n < len(row) else "" for row in rows.values()] for n in range(width)]
        files = _file_column(names, columns)
        if files is None:
            return

        others = [n for n in range(width) if n != files and any(columns[n]) and (not header or header[n])]
        label = _named(names, LABEL_HEADERS, path)
        split = _named(names, SPLIT_HEADERS, path)
        if split is None:
            split = next((n for n in others if n != label and all(map(part_of, set(columns[n]) - {""}))), None)
        others = [n for n in others if n != split]
        if label is None and self._lie_in_one_folder(columns[files], path):
            label = _only_candidate(others, columns, bool(header))
        if label is None and header and others:
            self.passed_over[path] = f"none of its columns ({listed(header, 6)}) is called label"
        if label is None and split is None and not part_of(path.stem):
            return

        found, missing = {}, []
        for line, cells in rows.items():
            if label == width - 1:  # a label with a separator in it must not be cut short
                fitted(cells, width, path, line)
            cells = cells + [""] * width
            if not cells[files] or (label is not None and not cells[label]):
                raise InputError(f"{path}, line {line}, has an empty cell: {','.join(cells[:width])}")
            part = part_of(path.stem) if split is None else _part(cells[split], path, line)
            row = Row("" if label is None else tidy(cells[label]), part, path, line)
            if file := self._find(cells[files], row):
                found[row] = file
            else:
                missing.append(f"{cells[files]} (line {line})")
        if missing and (found or split is not None or part_of(path.stem)):
            raise InputError(f"{path} lists images that are not under {self._root.path}: {listed(missing, 5)}.")
        if missing:
            self.passed_over[path] = f"none of the images that it lists is here, such as {missing[0]}"
            return
        self.used.append(path)
        for row, file in found.items():
            self._merge(file, row)

    def _merge(self, file: str, row: Row) -> None:
        """Tables may complete each other, but not disagree, nor train on what a folder holds out."""
        earlier, place = self.rows.get(file, row), self._places[file]
        for old, new in ((earlier.label, row.label), (earlier.part, row.part)):
            if old and new and old != new:
                raise InputError(
                    f"{file} is {old!r} in {earlier.table}, line {earlier.line}, but {new!r} in {row.table}, "
                    f"line {row.line}. An image has one class and one split: remove a row, or move a table away."
                )
        if row.part == "train" and rank(place.part):
            raise InputError(f"{row.table}, line {row.line}, trains on {file}, which its folder holds out. Move it.")
        self.rows[file] = Row(earlier.label or row.label, earlier.part or row.part, earlier.table, earlier.line)

    def _lie_in_one_folder(self, cells: list[str], path: Path) -> bool:
        """Whether the listed images have no class folders. Only then may a column of any name be their label."""
        sample = cells[:: len(cells) // 20 + 1]
        labels = {self._places[file].label for cell in sample for file in self._matches(cell, "")}
        return len(labels) <= 1 and (labels == {""} or not any(labels & {step} for step in path.parts))

    @cached_property
    def _endings(self) -> dict[str, list[str]]:
        """The files by each ending of their path, such as `cat/1` and `1` for `cat/1.jpg`."""
        endings, start = defaultdict(list), len(str(self._root.path / "x")) - 1
        for file in self._places:
            steps = _key(file[start:]).split("/")
            for depth in range(len(steps)):
                endings["/".join(steps[depth:])].append(file)
        return endings

    def _matches(self, cell: str, label: str) -> list[str]:
        """The files that a cell may mean. Folders that are not here, as on another computer, are passed over."""
        steps = _key(cell).split("/")
        while len(steps) > 1 and (steps[0] not in self._folder_names or steps[0] == _key(self._root.name)):
            if "/".join(steps) in self._endings:
                break
            steps.pop(0)
        ending = "/".join(steps)
        files = self._endings.get(f"{_key(label)}/{ending}") or self._endings.get(ending, [])
        if cell.lower().endswith(IMAGES):
            return [file for file in files if file.lower().endswith("." + cell.lower().rpartition(".")[2])]
        return files

    def _find(self, cell: str, row: Row) -> str | None:
        """The one file that a row means, where several have its name."""
        files = self._matches(cell, row.label)
        if len(files) > 1:
            beside, typed = row.table.parent, cell.replace("\\", "/")
            exact = {str(folder / typed) for folder in (beside, beside / "images", self._root.path / "images")}
            for narrowed in (
                exact,
                {file for file in files if file.rpartition(".")[0] in exact},
                {file for file in files if file.startswith(f"{beside}{os.sep}")},
                {file for file in files if rank(self._places[file].part) == rank(row.part)},
            ):
                files = [file for file in files if file in narrowed] or files
        if len(files) > 1:
            raise InputError(
                f"{row.table}, line {row.line}: {cell} could be {listed(files, 2)}. Write its path from the table."
            )
        return files[0] if files else None


def _key(path: str) -> str:
    """A path as any system would type it, without the extension."""
    path = tidy(path).replace("\\", "/").lower()
    return path.rpartition(".")[0] if path.endswith(IMAGES) else path


def _split_header(rows: dict[int, list[str]]) -> tuple[list[str], dict[int, list[str]]]:
    """The header, if there is one, and the rows below it. Titles above it and repeats of it are dropped."""
    header: list[str] = []
    for line, row in list(rows.items())[:50]:
        if any(cell.lower().endswith(IMAGES) for cell in row):
            header = header if len(list(filter(None, header))) > 1 else []
            return header, {n: row for n, row in rows.items() if n >= line and row != header}
        header = row
        if any("".join(words_of(cell)) in FILE_HEADERS and not any(map(str.isdigit, cell)) for cell in row):
            return header, {n: row for n, row in rows.items() if n > line and row != header}
    return [], {}


def _file_column(names: list[str], columns: list[list[str]]) -> int | None:
    """The column of file names, or else of ids that leave out the extension."""
    by_header = [names.index(name) for name in FILE_HEADERS if name in names]
    candidates = [*by_header, *range(len(columns))]
    with_images = [n for n in candidates if any(cell.lower().endswith(IMAGES) for cell in columns[n][:50])]
    return next((n for n in (*with_images, *by_header) if columns[n]), None)


def _named(names: list[str], headers: list[str], path: Path) -> int | None:
    name = next((header for header in headers if header in names), None)
    if name and names.count(name) > 1:
        raise InputError(f"{path} has several columns called {name}. Keep one.")
    return names.index(name) if name else None


def _only_candidate(others: list[int], columns: list[list[str]], has_header: bool) -> int | None:
    """The only other column. Without a header, columns of numbers such as a box's corners yield to one of text."""
    if len(others) > 1 and not has_header:
        others = [n for n in others if any(map(str.isalpha, "".join(columns[n])))]
    return others[0] if len(others) == 1 else None


def _part(cell: str, path: Path, line: int) -> str:
    if not part_of(cell):
        raise InputError(f"{path}, line {line}: {cell!r} is no split. Use a column split with {listed(SPLITS)}.")
    return part_of(cell)
