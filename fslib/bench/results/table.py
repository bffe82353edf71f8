"""A folder of results: `results.csv`, each row's per-episode scores, and the arrays behind pictures.

A row's scores are a file named by their digest. So the name is a checksum, and git branches never disagree on a file.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fslib.bench import migrate, provenance, store
from fslib.bench.progress import notice
from fslib.bench.results import npz, pairing
from fslib.bench.results.estimates import Estimate
from fslib.bench.results.evaluation import Evaluation, paired
from fslib.bench.results.rows import (
    COLUMNS,
    FORMAT,
    STUDY,
    Score,
    identities,
    identity,
    read_table,
    records,
    typed,
    write_csv,
)
from fslib.errors import InputError, unknown


class Results:
    """The results in one `folder`, which is made when the first row is added."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self._cached: tuple[object, pd.DataFrame] | None = None
        self._scores: dict[str, np.ndarray] = {}

    @property
    def table(self) -> pd.DataFrame:
        """Every row, oldest first."""
        path = self.folder / "results.csv"
        stamp = (path.stat().st_mtime_ns, path.stat().st_ino, path.stat().st_size) if path.exists() else None
        if self._cached is None or self._cached[0] != stamp:
            self._cached = stamp, read_table(path)
        return self._cached[1].copy()

    def add(self, experiment: str, scores: Iterable[Score]) -> pd.DataFrame:
        """Store `scores` as rows of an `experiment`, such as `comparison`, and return those rows.

        A row replaces only one of this experiment with the same identity and seed, and never one of a study.
        The folder's `code/` gets the source of your own heads and backbones, and the versions of the libraries.
        """
        scores = [scores] if isinstance(scores, Score) else list(scores)
        if any(score.row["profile"] == "demo" for score in scores):
            check_demo_folder(self.folder)
        rows = pd.DataFrame([score.row for score in scores], columns=[*COLUMNS, STUDY])
        rows["settings"] = [json.dumps(score.row["settings"], sort_keys=True) for score in scores]
        rows["scores"] = [_name_of(score.scores) for score in scores]
        rows = typed(rows.assign(experiment=experiment, format=FORMAT, study=""))
        self._store(rows, [score.scores for score in scores])
        sources = {name: text for score in scores for name, text in score.sources.items()}
        for name, text in (sources | provenance.versions()).items():
            with store.atomic(self.folder / "code" / name) as temporary:
                temporary.write_text(text, encoding="utf-8")
        return rows

    def _store(self, new: pd.DataFrame, scores: Iterable[np.ndarray], outdated: Collection[int] = ()) -> None:
        """Append rows with their scores, and drop the `outdated` rows of the table."""
        with locked(self.folder):
            old = self.table.drop(index=list(outdated))
            for each in scores:  # these go first, so that no crash leaves a row without its own
                path, content = self._path(_name_of(each)), each.astype(np.float32)
                if not np.array_equal((npz.read(path) or {}).get("scores", ()), content):
                    npz.write(path, {"scores": content, "format": FORMAT})
            rivals, keys = old[old["method"].isin(new["method"]) & old["seed"].isin(new["seed"])], _keys(new)
            old = old.drop(index=rivals.index[_keys(rivals).isin(keys)])
            table = pd.concat([old, new[~keys.duplicated(keep="last")]])
            write_csv(table if table[STUDY].any() else table.drop(columns=STUDY), self.folder / "results.csv")
            if not (attributes := self.folder / ".gitattributes").exists():  # git then keeps both branches' rows
                attributes.write_text("results.csv merge=union\n", encoding="utf-8")

    def add_arrays(self, name: str, dataset: str, **arrays: Any) -> None:
        """Store the small arrays behind one picture."""
        path = self.folder / "arrays" / f"{name}-{dataset}.npz"
        npz.write(path, arrays | {"format": store.FORMAT, "commit": store.commit()})

    def arrays(self, name: str, dataset: str) -> dict[str, np.ndarray] | None:
        """What `add_arrays` stored, if anything."""
        path = self.folder / "arrays" / f"{name}-{dataset}.npz"
        if not path.exists():
            return None
        content = npz.read(path)
        if content is None or "format" not in content:
            raise InputError(f"{path} is damaged. Delete it, and run the notebook that drew it again.")
        store.check_format(int(content["format"]), path)
        return content

    def select(self, experiment: str, dataset: str, **where: Any) -> pd.DataFrame:
        """All of an experiment's rows that have these values in their columns."""
        return with_scores(matching(self.table, experiment=experiment, dataset=dataset, **where), self)

    def scores(self, rows: pd.DataFrame) -> np.ndarray:
        """(seeds, episodes) for the latest evaluation among some rows."""
        if rows.empty:
            raise InputError("There are no rows, and so no scores.")
        return evaluations_of(records(rows), self)[-1].scores

    def _path(self, name: str) -> Path:
        return self.folder / "scores" / f"{name}.npz"

    @cached_property
    def _archived(self) -> dict[str, np.ndarray]:
        return migrate.archived_scores(self.folder)

    def _read(self, name: str) -> np.ndarray:
        if name not in self._scores:
            content = npz.read(self._path(name)) or {}
            scores = content["scores"] if "scores" in content else self._archived.get(name)
            if scores is None or _name_of(scores) != name:
                raise InputError(f"{self._path(name)} is damaged or missing. Measure its row again.")
            store.check_format(int(content.get("format", FORMAT)), self._path(name), FORMAT)
            self._scores[name] = scores.astype(np.float64)
        return self._scores[name]

    def estimate(self, rows: pd.DataFrame) -> Estimate | None:
        """The accuracy of one evaluation over its seeds. None if there are no rows.

        Of several evaluations it takes the one stored last, with a notice.
        """
        return None if rows.empty else _latest(rows, self).accuracy

    def difference(self, *terms: tuple[float, pd.DataFrame], varies: Collection[str] | None = None) -> Estimate | None:
        """A signed sum of evaluations, such as `(1, ours), (-1, theirs)`, paired by episode and by seed.

        The terms may differ in the settings that `varies` names, or by default in one subject, such as the method.
        If it names `episodes`, they are paired on those that they share. The result is None if a term has no rows,
        or can't be paired.
        """
        if any(rows.empty for _, rows in terms):
            return None
        varies = [varies] if isinstance(varies, str) else varies
        latest = [(sign, _latest(rows, self)) for sign, rows in terms]
        if names := pairing.obstacles([(sign, each.identity) for sign, each in latest], varies):
            notice(f"These rows are not paired, since they differ in {', '.join(names)}.")
            return None
        if (total := paired(*latest)) is None:
            notice("These rows are not paired, since they have no seed in common, and a seed draws the labels.")
        return total


def _name_of(scores: np.ndarray) -> str:
    return f"s{store.digest(scores.astype(np.float32).tobytes())}"


def _keys(rows: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([rows[STUDY], rows["seed"], identities(rows)])


def evaluations_of(rows: Iterable[Mapping[str, Any]], results: Results) -> list[Evaluation]:
    """The one that was stored last comes last. A seed that stands twice, as after a merge, counts once."""
    found: dict[str, Evaluation] = {}
    for row in rows:
        key = json.dumps(own := identity(row), sort_keys=True)
        found[key] = found.pop(key, Evaluation(own, {}, results._read))
        found[key].rows[row["seed"]] = row
    return list(found.values())


def _latest(rows: pd.DataFrame, results: Results) -> Evaluation:
    found = evaluations_of(records(rows), results)
    if len(found) > 1 and (names := pairing.differing([each.identity for each in found])):
        notice(f"These rows differ in {', '.join(names)}. Only the evaluation that was stored last is used.")
    return found[-1]


def filled_table(results: Results) -> pd.DataFrame:
    """The rows of a folder that must have some."""
    if (table := results.table).empty:
        raise InputError(f"{results.folder} holds no results.csv with rows. `fslib run --out DIR` makes one.")
    return table


def locked(folder: Path) -> AbstractContextManager[object]:
    """Keep other writers out of a results folder."""
    return store.lock(folder / "results.lock")


def with_scores(rows: pd.DataFrame, results: Results) -> pd.DataFrame:
    """The rows whose scores can be read, with a notice if that is not all."""
    errors = {}
    for name in rows["scores"]:
        try:
            results._read(name)
        except InputError as error:
            errors[name] = error
    is_lost = rows["scores"].isin(errors)
    if errors:
        notice(f"{is_lost.sum()} rows are left out for lack of their scores. {next(iter(errors.values()))}")
    return rows[~is_lost]


def matching(rows: pd.DataFrame, **where: Any) -> pd.DataFrame:
    fits = np.ones(len(rows), bool)
    for column, value in where.items():
        if column not in rows:
            raise unknown("column", column, rows.columns)
        fits &= (rows[column] == value).to_numpy(bool, na_value=False)
    return rows[fits]


def check_demo_folder(folder: Path) -> None:
    if folder.resolve().name == "figures":
        raise InputError("figures/ holds the measured results, so a demo never writes there. Name another folder.")


def copy_rows(rows: pd.DataFrame, source: Results, target: Results, outdated: Collection[int] = ()) -> None:
    """Store rows of one folder in another, with their scores, in place of the `outdated` rows of its table."""
    rows = with_scores(rows, source)
    target._store(rows, map(source._read, rows["scores"]), outdated)
