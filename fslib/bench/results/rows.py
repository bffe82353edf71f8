"""A row of results: its columns, its identity, and its place in results.csv."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fslib.bench import migrate, store
from fslib.bench.datasets.files import as_cell, from_cell, read_csv
from fslib.bench.results.estimates import RIGHT_OR_WRONG, ci95
from fslib.errors import InputError

KEY = [
    *("experiment", "dataset", "split", "image_size", "backbone", "pretraining", "recipe", "method", "variant"),
    *("layers", "n_way", "n_shot", "n_query", "protocol", "n_labels"),
]
COLUMNS = [
    *KEY,
    *("seed", "episodes", "accuracy", "ci95", "train_seconds", "device", "profile", "commit", "settings"),
    *("scores", "format"),
]
STUDY = "study"  # a further column, which a file has only if one of its rows belongs to a study
WHOLE = ["image_size", "layers", "n_way", "n_shot", "n_query", "n_labels", "seed", "episodes", "format"]
FRACTIONAL = {"accuracy": 3, "ci95": 3, "train_seconds": 1}  # with the decimals that are kept
# What `settings` holds for the reader, and is no part of an identity.
REMARKS = ("title", "uses", "overlap", "cnn", "gcn_layers", "setup", "start_from", "n_classes", "pretraining_declared")
FORMAT = 2  # of a row, and of its file of scores
# What a cell may hold. A comma is a decimal point, unless it could separate thousands, as in 10,000 or 10.000 episodes.
CELLS = dict.fromkeys(WHOLE, r"(-?\d+([.,]00?)?)?") | {"format": r"\d+([.,]00?)?", "scores": r"s[0-9a-f]+"}
CELLS |= {name: rf"(-?\d+(\.\d*|,\d{{1,{decimals}}}0?)?|inf)?" for name, decimals in FRACTIONAL.items()}


@dataclass(frozen=True, eq=False)
class Score:
    """One evaluation. `row` is its row of results.csv as a dict, and `scores` each episode's accuracy in percent."""

    row: dict[str, Any]
    scores: np.ndarray
    _predict: Callable[[], pd.DataFrame] | None = None
    code: str = ""  # a digest of the code behind the scores. It is not stored in the row
    sources: Mapping[str, str] = field(default_factory=dict)  # the text of a user's code, by its path in a run's folder

    @classmethod
    def of(
        cls,
        description: dict[str, Any],
        scores: np.ndarray,
        _predict: Callable[[], pd.DataFrame] | None = None,
        code: str = "",
        sources: Mapping[str, str] | None = None,
    ) -> "Score":
        """The score of an experiment of your own. What has no column in its `description` goes into `settings`."""
        row = {name: value for name, value in description.items() if name in COLUMNS}
        row["settings"] = {name: value for name, value in description.items() if name not in COLUMNS}
        interval = ci95(scores, RIGHT_OR_WRONG if "n_labels" in row else ())
        row |= {"episodes": len(scores), "accuracy": float(scores.mean()), "ci95": interval}
        return cls(row, scores, _predict, code, sources or {})

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each query: its `episode`, `image`, true `label`, `predicted` class, and the `probability` of that.

        `episode` is a position in `scores`, `image` a row of the set's `images`, and the classes are given by their
        ids. `file` follows where the set knows its files. For SCUTTLE, each test image is an episode of its own.
        A score from `measure` runs its stored model again.
        """
        if self._predict is None:
            raise InputError(
                "This score has no model behind it. Evaluate again, and read `predictions` before pickling."
            )
        return self._predict()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predict": None}  # it may hold a whole data set

    def __repr__(self) -> str:
        return f"{self.row['method']}: {self.row['accuracy']:.2f} ± {self.row['ci95']:.2f} ({self.row['protocol']})"


def settings_of(row: Mapping[str, Any] | pd.Series) -> dict[str, Any]:
    """The column `settings` of a stored row."""
    return json.loads(row["settings"])


def identity(row: Mapping[str, Any] | pd.Series) -> dict[str, Any]:
    """All that could change a stored row's number, but its seed. What a method doesn't read is left out."""
    columns = {name: row[name] for name in (*KEY, "episodes") if not pd.isna(row[name]) and row[name] != ""}
    columns = {name: int(value) if name in WHOLE else value for name, value in columns.items()}
    if "n_labels" in columns and not columns.get("layers"):  # a method without a GCN
        columns.pop("layers", None)
    found = {name: value for name, value in settings_of(row).items() if name not in REMARKS} | columns
    if "n_shot" in found:  # so that plain episodes differ from those that state one of these
        found = {"shot_range": "", "n_unlabelled": 0, "distractors": 0, "copies_left_out": 0} | found
    return migrate.upgraded_identity(found) if row["format"] == 1 else found


def records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """As `to_dict("records")`, which takes many times as long on a few rows."""
    columns = list(rows.columns)
    return [dict(zip(columns, values, strict=True)) for values in rows.to_numpy(object)]


def identities(rows: pd.DataFrame) -> np.ndarray:
    """Each row's identity as text, which can be compared and grouped."""
    return np.array([json.dumps(identity(row), sort_keys=True) for row in records(rows)], object)


def typed(table: pd.DataFrame) -> pd.DataFrame:
    numbers = {column: pd.to_numeric(table[column].replace("", None)) for column in (*WHOLE, *FRACTIONAL)}
    table = table.drop(columns=list(numbers)).astype(object).fillna("").assign(**numbers)[list(table.columns)]
    return table.astype(dict.fromkeys(WHOLE, "Int64") | dict.fromkeys(FRACTIONAL, "float64")).round(FRACTIONAL)


def read_table(path: Path) -> pd.DataFrame:
    """results.csv, also as a spreadsheet saves it. A cell that can't be read is named by its line and column."""
    if not path.exists():
        return typed(pd.DataFrame(columns=[*COLUMNS, STUDY]))
    table = read_csv(path).drop(columns="", errors="ignore").map(from_cell)
    if missing := [column for column in COLUMNS if column not in table]:
        raise InputError(f"{path} is no table of fslib results: it lacks {', '.join(missing)}.")
    table = table[table["scores"] != "scores"].assign(study=table.get(STUDY, ""))  # a merge may repeat the header
    for column in (*CELLS, "settings"):
        for line, cell in table[column].items():
            if not (_is_object(cell) if column == "settings" else re.fullmatch(CELLS[column], cell)):
                raise InputError(f"{path}, line {line}, column {column}: can't read {cell[:40]!r}. Mend that row.")
    table = typed(table.replace({column: {",": "."} for column in (*WHOLE, *FRACTIONAL)}, regex=True))
    store.check_format(max(table["format"], default=0), path, FORMAT)
    return table.drop_duplicates(
        [*KEY, "seed", "episodes", "settings", "format", STUDY], keep="last", ignore_index=True
    )


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table whole, with no text that a spreadsheet would run."""
    texts = table.select_dtypes(exclude="number").map(lambda cell: as_cell(cell) if isinstance(cell, str) else cell)
    with store.atomic(path) as temporary:
        table.assign(**texts).to_csv(temporary, index=False, lineterminator="\n")  # type: ignore[arg-type]
