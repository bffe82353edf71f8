"""Tables and pickles that users bring."""

import io
import pickle
from pathlib import Path
from typing import Any

import pandas as pd

from fslib.errors import InputError

NUMPY_PARTS = {"_reconstruct", "_frombuffer", "scalar", "ndarray", "dtype"}
CONTAINERS = {
    "collections": {"OrderedDict", "defaultdict"},
    "builtins": {"list", "dict", "set", "frozenset", "tuple", "bytearray"},
    "_codecs": {"encode"},  # how pickle protocol 2 writes bytes
}


def read_csv(path: Path) -> pd.DataFrame:
    """A CSV file's cells as trimmed text, under lower-case headers and without its empty rows."""
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
        separator = max(",;\t", key=text.partition("\n")[0].count)
        table = pd.read_csv(
            io.StringIO(text), sep=separator, header=None, dtype=str, keep_default_na=False, skipinitialspace=True
        )
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(
            f"{path} is not a CSV table with its header on the first line: {str(error).strip()}"
        ) from error
    table = table.fillna("").map(str.strip)
    table = table[(table != "").any(axis=1)]
    if table.empty:
        raise InputError(f"{path} is empty.")
    return table.iloc[1:].set_axis(list(table.iloc[0].str.lower()), axis=1)


def read_table(path: Path, *layouts: tuple[str, str]) -> pd.DataFrame:
    """Two full columns of a CSV file. Each layout is a pair of headers; the first pair names the result."""
    table = read_csv(path)
    for layout in layouts:
        if all(list(table.columns).count(header) == 1 for header in layout):
            table = table[list(layout)].set_axis(layouts[0], axis=1)
            if len(gaps := table[(table == "").any(axis=1)]):
                raise InputError(f"{path} has a row with an empty cell: {','.join(gaps.iloc[0])}")
            if table.empty:
                raise InputError(f"{path} has a header but no rows.")
            return table
    raise InputError(
        f"{path} needs the header {' or '.join(','.join(layout) for layout in layouts)} on its first line."
    )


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
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


def _text_keys(value: Any) -> Any:
    return {as_text(key): _text_keys(item) for key, item in value.items()} if isinstance(value, dict) else value
