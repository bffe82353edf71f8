"""A row of results: its columns, and its identity."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fslib.bench import migrate
from fslib.bench.datasets.classes import benchmarks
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
REMARKS = ("uses", "overlap", "cnn", "gcn_layers", "setup", "start_from", "n_classes", "pretraining_declared")
FORMAT = 2  # of a row. One of format 1 has an incomplete identity


@dataclass(frozen=True, eq=False)
class Score:
    """One evaluation. `row` is its row of results.csv as a dict, and `scores` each episode's accuracy in percent."""

    row: dict[str, Any]
    scores: np.ndarray
    _predict: Callable[[], pd.DataFrame] | None = None
    code: str = ""  # a digest of the code behind the scores. It is not stored in the row

    @classmethod
    def of(
        cls,
        description: dict[str, Any],
        scores: np.ndarray,
        _predict: Callable[[], pd.DataFrame] | None = None,
        code: str = "",
    ) -> "Score":
        """What has no column of its own goes into `settings`."""
        row = {name: value for name, value in description.items() if name in COLUMNS}
        row["settings"] = {name: value for name, value in description.items() if name not in COLUMNS}
        interval = ci95(scores, RIGHT_OR_WRONG if "n_labels" in row else ())
        row |= {"episodes": len(scores), "accuracy": float(scores.mean()), "ci95": interval}
        return cls(row, scores, _predict, code)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each query: its `episode`, `image`, true `label`, `predicted` class, and the `probability` of that.

        `episode` is a position in `scores`, `image` a row of the set's `images`, and the classes are given by their
        ids. For SCUTTLE, each test image is an episode of its own. A score from `measure` runs its stored model again.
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
    if "n_shot" in found:  # so that even shots differ from uneven ones
        found.setdefault("shot_range", "")
    return migrate.upgraded_identity(found) if row["format"] == 1 else found


def identities(rows: pd.DataFrame) -> pd.Series:
    """Each row's identity as text, which can be compared and grouped."""
    texts = [json.dumps(identity(row), sort_keys=True) for row in rows.to_dict("records")]  # type: ignore[arg-type]
    return pd.Series(texts, rows.index, dtype=object)


def evaluations(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """The rows of each identity, by seed. A seed that stands twice, as after a merge, counts once."""
    groups = rows.groupby(identities(rows).to_numpy(), sort=False)
    return [group.drop_duplicates("seed", keep="last").sort_values("seed") for _, group in groups]


def latest(rows: pd.DataFrame) -> pd.DataFrame:
    """The seeds of the evaluation that was stored last."""
    found = identities(rows).to_numpy()
    return evaluations(rows[found == found[-1]])[0]


def class_count(row: pd.Series) -> int:
    """How many classes a few-shot row's episodes were drawn from. Older rows say so only by a benchmark's name."""
    if count := settings_of(row).get("n_classes"):
        return count
    classes = benchmarks()
    return int(((classes["dataset"] == row["dataset"]) & (classes["split"] == row["split"])).sum())


def typed(table: pd.DataFrame) -> pd.DataFrame:
    numbers = {column: pd.to_numeric(table[column].replace("", None)) for column in (*WHOLE, *FRACTIONAL)}
    table = table.drop(columns=list(numbers)).astype(object).fillna("").assign(**numbers)[list(table.columns)]
    return table.astype(dict.fromkeys(WHOLE, "Int64") | dict.fromkeys(FRACTIONAL, "float64")).round(FRACTIONAL)
