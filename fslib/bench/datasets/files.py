"""Tables and pickles that users bring."""

import csv
import io
import pickle
import re
import unicodedata
from pathlib import Path
from typing import Any

import pandas as pd

from fslib.errors import InputError

FORMULA = r"(?='*[=+\-@\t\r])"  # how a cell starts that a spreadsheet would run
NUMPY_PARTS = {"_reconstruct", "_frombuffer", "scalar", "ndarray", "dtype"}
CONTAINERS = {
    "collections": {"OrderedDict", "defaultdict"},
    "builtins": {"list", "dict", "set", "frozenset", "tuple", "bytearray"},
    "_codecs": {"encode"},  # how pickle protocol 2 writes bytes
}


def tidy(text: str) -> str:
    """Text without the differences that nobody sees: composed accents, plain spaces, and none at the ends."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return re.sub(f"^{FORMULA}", "'", text)


def from_cell(cell: str) -> str:
    """The text that `as_cell` was given."""
    return re.sub(f"^'{FORMULA}", "", cell) if cell.startswith("'") else cell


def read_rows(path: Path) -> dict[int, list[str]]:
    """A table's trimmed cells by line number, without empty rows. A `.txt` file may be separated by spaces."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        sample = [line for line in text[:100_000].splitlines() if line.strip()][:50]
        lines_with = {mark: sum(len(row) > 1 for row in csv.reader(sample, delimiter=mark)) for mark in "\t;,|"}
        separator = max(lines_with, key=lines_with.__getitem__)
        if path.suffix.lower() == ".txt" and not lines_with[separator]:
            separator = " "
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}") from error
    return {line: row for line, row in rows if any(row) and not row[0].startswith("sep=")}


def read_csv(path: Path, *headers: str) -> pd.DataFrame:
    """A table as text, indexed by line number, under lower-case headers. Its header is the first row with `headers`."""
    rows = read_rows(path)
    if not rows:
        raise InputError(f"{path} is empty.")
    start = next((line for line, row in rows.items() if set(headers) <= {cell.lower() for cell in row}), None)
    if start is None:
        raise InputError(f"{path} needs the header {','.join(headers)}.")
    header = [cell.lower() for cell in rows[start]]
    body = {line: fitted(row, len(header), path, line) for line, row in rows.items() if line > start}
    return pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=str)


def fitted(row: list[str], width: int, path: Path, line: int) -> list[str]:
    """A row with as many cells as the header."""
    if any(row[width:]):
        raise InputError(f"{path}, line {line}, has more cells than the header. Quote a cell that holds a separator.")
    return row[:width] + [""] * (width - len(row))


def refuse_placeholder(path: Path, origin: str = "") -> None:
    """Refuse a file that is not the data that its name promises."""
    with path.open("rb") as file:
        start = file.read(200).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for opening, what in {b"<": "an HTML page", b"version https://git-lfs": "a Git LFS pointer"}.items():
        if start.startswith(opening):
            advice = "" if origin else " Fetch the real file by hand and put it at that path."
            raise InputError(f"{origin or path} is {what}, not the data.{advice}")


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = "builtins" if module == "__builtin__" else module
        from_numpy = package.replace("._core", ".core") in ("numpy", "numpy.core.multiarray", "numpy.core.numeric")
        if name not in (NUMPY_PARTS if from_numpy else CONTAINERS.get(package, ())):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only arrays and containers are loaded")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def read_pickle(path: Path) -> Any:
    """A pickle of arrays and containers, with text keys. Anything else is refused, not executed."""
    refuse_placeholder(path)
    try:
        with path.open("rb") as file:
            return _text_keys(_DataUnpickler(file, encoding="latin1").load())
    except (pickle.UnpicklingError, EOFError, ValueError) as error:
        raise InputError(f"Can't load {path}: {error}") from error


def as_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _text_keys(value: Any) -> Any:
    return {as_text(key): _text_keys(item) for key, item in value.items()} if isinstance(value, dict) else value
