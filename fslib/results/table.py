"""Stored results: `results.csv`, each row's per-episode scores, and the arrays behind pictures."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from fslib.core import store
from fslib.datasets.files import read_csv
from fslib.errors import InputError
from fslib.fewshot.evaluation import ci95

KEY = [
    *("experiment", "dataset", "split", "image_size", "backbone", "pretraining", "recipe", "method", "variant"),
    *("layers", "n_way", "n_shot", "n_query", "protocol", "n_labels"),
]
COLUMNS = [
    *KEY,
    *("seed", "episodes", "accuracy", "ci95", "train_seconds", "device", "profile", "commit", "settings"),
    *("scores", "format"),
]
WHOLE = ["image_size", "layers", "n_way", "n_shot", "n_query", "n_labels", "seed", "episodes", "format"]
FRACTIONAL = {"accuracy": 3, "ci95": 3, "train_seconds": 1}  # with the decimals that are kept
FORMULA = r"(?='*[=+\-@\t\r])"  # how a cell starts that a spreadsheet would run
DRAWN = (".png", ".pdf", ".md", ".tex")


@dataclass(frozen=True, eq=False)
class Score:
    """One evaluation: its row of results.csv, and each episode's accuracy in percent."""

    row: dict[str, Any]
    scores: np.ndarray

    def __repr__(self) -> str:
        return f"{self.row['method']}: {self.row['accuracy']:.2f} ± {self.row['ci95']:.2f} ({self.row['protocol']})"


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds and episodes with its 95% interval over episodes, and the mean of each seed."""

    mean: float
    ci95: float
    seeds: tuple[float, ...]

    @classmethod
    def of(cls, scores: np.ndarray) -> "Estimate":
        """From (seeds, episodes)."""
        return cls(float(scores.mean()), ci95(scores.mean(0)), tuple(scores.mean(1).tolist()))

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}.2f} ± {self.ci95:.2f}"


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return re.sub(f"^{FORMULA}", "'", text)


def file_name(name: str, dataset: str) -> str:
    return f"{name}-{dataset}"


class Results:
    """The results in one folder."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self._cached: tuple[object, pd.DataFrame, dict[str, np.ndarray]] | None = None

    def _read(self) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        path = self.folder / "results.csv"
        if not path.exists():
            return _typed(pd.DataFrame(columns=COLUMNS)), {}
        stamp = (path.stat().st_mtime_ns, path.stat().st_ino)
        if self._cached is None or self._cached[0] != stamp:
            table = read_csv(path).replace(f"^'{FORMULA}", "", regex=True)
            if missing := [column for column in COLUMNS if column not in table]:
                raise InputError(f"{path} is no table of fslib results: it lacks {', '.join(missing)}.")
            try:
                table = _typed(table)
            except (ValueError, TypeError) as error:
                raise InputError(f"{path} has something else where a number belongs: {error}") from error
            store.check_format(max(table["format"], default=0), path)
            if not (self.folder / "scores.npz").exists():
                raise InputError(f"{path} needs the scores.npz that was written with it.")
            with np.load(self.folder / "scores.npz") as content:
                self._cached = stamp, table, dict(content)
        return self._cached[1:]

    @property
    def table(self) -> pd.DataFrame:
        """Every row, oldest first."""
        return self._read()[0].copy()

    def add(self, experiment: str, scores: Iterable[Score]) -> None:
        """Store rows. They replace all older rows, of any seed, that describe the same evaluation."""
        rows, arrays = [], {}
        for score in scores:
            if score.row["profile"] == "demo":
                check_demo_folder(self.folder)
            array = score.scores.astype(np.float32)
            arrays[id_ := f"s{store.digest(array.tobytes())}"] = array
            stored = {"settings": json.dumps(score.row["settings"], sort_keys=True), "scores": id_}
            rows.append(score.row | stored | {"experiment": experiment, "format": store.FORMAT})
        new = _typed(pd.DataFrame(rows, columns=COLUMNS))
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "results.lock"):
            old, known = self._read()
            for dataset in set(new["dataset"]):
                self._drop_drawn(file_name(experiment, dataset), "claims")
            # The scores of both tables go first, so whichever table a crash leaves finds its own.
            _save_arrays(self.folder / "scores.npz", {id_: known[id_] for id_ in old["scores"]} | arrays)
            replaced = old[KEY].merge(new[KEY].drop_duplicates(), how="left", indicator=True)["_merge"] == "both"
            table = pd.concat([old[~replaced.to_numpy()], new])
            texts = table.columns.difference([*WHOLE, *FRACTIONAL])
            table[texts] = table[texts].fillna("").map(as_cell)
            with store.atomic(self.folder / "results.csv") as temporary:
                table.to_csv(temporary, index=False, lineterminator="\n")

    def add_arrays(self, name: str, dataset: str, **arrays: Any) -> None:
        """Store the small arrays behind one picture."""
        self._drop_drawn(file_name(name, dataset))
        path = self.folder / "arrays" / f"{file_name(name, dataset)}.npz"
        _save_arrays(path, arrays | {"format": store.FORMAT, "commit": store.commit()})

    def arrays(self, name: str, dataset: str) -> dict[str, np.ndarray] | None:
        path = self.folder / "arrays" / f"{file_name(name, dataset)}.npz"
        if not path.exists():
            return None
        with np.load(path) as content:
            store.check_format(int(content["format"]), path)
            return dict(content)

    def _drop_drawn(self, *names: str) -> None:
        """A figure whose results are about to change must not outlive them."""
        for name in names:
            for suffix in DRAWN:
                (self.folder / f"{name}{suffix}").unlink(missing_ok=True)

    def select(self, experiment: str, dataset: str, **where: Any) -> pd.DataFrame:
        """An experiment's rows that match. Of rows from different episodes, only the latest kind is kept."""
        rows = self._read()[0]
        rows = _matching(rows, {"experiment": experiment, "dataset": dataset})
        if len(rows):
            rows = _matching(rows, rows.iloc[-1][["split", "n_way", "n_query", "episodes"]].dropna().to_dict())
        return _matching(rows, where)

    def scores(self, rows: pd.DataFrame) -> np.ndarray:
        """(seeds, episodes) for the latest evaluation among some rows."""
        rows = _matching(rows, rows.iloc[-1][KEY].dropna().to_dict()).sort_values("seed")
        known = self._read()[1]
        return np.stack([known[id_] for id_ in rows["scores"]]).astype(np.float64)

    def estimate(self, rows: pd.DataFrame) -> Estimate | None:
        return Estimate.of(self.scores(rows)) if len(rows) else None

    def difference(self, *terms: tuple[float, pd.DataFrame]) -> Estimate | None:
        """A signed sum of evaluations, paired by episode and by seed. None if one is missing or can't be paired."""
        if any(rows.empty for _, rows in terms):
            return None
        arrays = [sign * self.scores(rows) for sign, rows in terms]
        if len({array.shape[1] for array in arrays}) > 1:
            return None
        seeds = min((len(array) for array in arrays if len(array) > 1), default=1)
        return Estimate.of(np.sum(np.broadcast_arrays(*(array[:seeds] for array in arrays)), 0))


def check_demo_folder(folder: Path) -> None:
    if folder.resolve().name == "figures":
        raise InputError("figures/ holds the measured results, so a demo never writes there. Name another folder.")


def _save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with store.atomic(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **dict(sorted(arrays.items())))


def _matching(rows: pd.DataFrame, where: dict[str, Any]) -> pd.DataFrame:
    keep = np.ones(len(rows), bool)
    for column, value in where.items():
        keep &= (rows[column] == value).fillna(False).to_numpy(bool)
    return rows[keep]


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    numbers = {column: pd.to_numeric(table[column].replace("", None)) for column in (*WHOLE, *FRACTIONAL)}
    table = table.drop(columns=list(numbers)).astype(object).fillna("").assign(**numbers)[list(table.columns)]
    return table.astype(dict.fromkeys(WHOLE, "Int64") | dict.fromkeys(FRACTIONAL, "float64")).round(FRACTIONAL)
