"""The reader of a DataFrame, by which any layout can come in."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fslib.bench import store
from fslib.bench.datasets.files import tidy
from fslib.bench.datasets.source import Source, is_unlabelled, stated_split, table_of
from fslib.errors import InputError, listed


def read(frame: pd.DataFrame) -> Source:
    """Its columns are `path` or `image`, `label`, and optionally `split`."""
    frame = frame.rename(columns=lambda name: str(name).strip().lower()).reset_index(drop=True)
    column = "path" if "path" in frame else "image"
    if column not in frame or "label" not in frame or frame.columns.has_duplicates or frame.empty:
        found = f"{len(frame)} rows of {listed(frame.columns)}"
        raise InputError(f"A table needs rows, the column path or image, and the column label. This has {found}.")
    if len(gaps := np.flatnonzero(frame[column].isna())):
        raise InputError(f"The column {column} is empty in the rows {listed(gaps, 5)}, counted from 0.")
    images = [os.path.abspath(Path(x).expanduser()) if isinstance(x, str | os.PathLike) else x for x in frame[column]]
    labels = ["" if is_unlabelled(text) else text for text in map(_text, frame["label"])]
    splits = [stated_split(_text(cell), "The column split") for cell in frame.get("split", [None] * len(frame))]

    source = Source("a table", table_of(zip(images, labels, splits, strict=True)))
    if len(source.files) == len(frame):
        source.table = source.table.drop_duplicates()
        if twice := listed(source.table["image"][source.table["image"].duplicated()], 3):
            raise InputError(f"An image has one class and one split, but the table gives several to {twice}.")
    elif count := labels.count(""):
        source.table = source.table[source.table["label"] != ""]
        source.warnings.append(f"Left out {count} rows without a label. Only files can be unlabelled images.")
    return source


def name_of(source: Source) -> str:
    """A name that no other table gets."""
    images = [x if isinstance(x, str) else store.digest(np.asarray(x).tobytes()) for x in source.table["image"]]
    return f"table-{store.digest([images, source.ids, list(source.table['split'])])}"


def _text(cell: Any) -> str:
    if not pd.api.types.is_scalar(cell):
        raise InputError(f"An image has one class and one split, so a cell can't be {cell!r}.")
    if pd.isna(cell):
        return ""
    return tidy(str(int(cell) if isinstance(cell, float | np.floating) and cell.is_integer() else cell))
