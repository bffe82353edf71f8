"""Text and tables that users bring."""

import csv
import hashlib
import io
import re
import unicodedata
from pathlib import Path

import pandas as pd

from fslib.errors import InputError

FORMULA = r"(?='*[=+\-@\t\r])"  # how a cell starts that a spreadsheet would run


def tidy(text: str) -> str:
    """Text without the differences that nobody sees: composed accents, plain spaces, and none at the ends."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return re.sub(f"^{FORMULA}", "'", text)


def from_cell(cell: str) -> str:
    """The text that `as_cell` was given."""
    return re.sub(f"^'{FORMULA}", "", cell) if cell.startswith("'") else cell


def checksum(path: str | Path) -> str:
    """Of a file's bytes, in a form that no spreadsheet takes for a number. Empty if it can't be opened."""
    try:
        with Path(path).open("rb") as file:
            return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()[:20]
    except OSError:
        return ""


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
