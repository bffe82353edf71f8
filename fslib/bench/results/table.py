"""A folder of results: `results.csv`, each row's per-episode scores, and the arrays behind pictures."""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fslib.bench import store
from fslib.bench.datasets.files import as_cell, from_cell, read_csv
from fslib.bench.results import npz, pairing
from fslib.bench.results.estimates import GAINED_OR_LOST, RIGHT_OR_WRONG, Estimate, ci95_over_classes
from fslib.bench.results.rows import (
    COLUMNS,
    FORMAT,
    FRACTIONAL,
    KEY,
    STUDY,
    WHOLE,
    Score,
    class_count,
    evaluations,
    identities,
    identity,
    latest,
    typed,
)
from fslib.bench.results.scores import ScoreFiles, name_of
from fslib.errors import InputError, notice, unknown

ROW = [*KEY, "seed", "episodes", "settings", "format", STUDY]  # lines that agree in these are one row, stored twice
GIT_ATTRIBUTES = "results.csv merge=union\n"  # git then keeps the new rows of both branches


def file_name(name: str, dataset: str) -> str:
    return f"{name}-{dataset}"


class Results:
    """The results in one `folder`, which is made when the first row is added."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self._scores = ScoreFiles(self.folder)
        self._read: tuple[object, pd.DataFrame] | None = None

    @property
    def table(self) -> pd.DataFrame:
        """Every row, oldest first."""
        path = self.folder / "results.csv"
        stamp = (path.stat().st_mtime_ns, path.stat().st_ino, path.stat().st_size) if path.exists() else None
        if self._read is None or self._read[0] != stamp:
            self._read = stamp, _read_table(path)
        return self._read[1].copy()

    def add(self, experiment: str, scores: Iterable[Score]) -> pd.DataFrame:
        """Store `scores` as rows of an `experiment`, such as `comparison`, and return those rows.

        A row replaces only one of this experiment with the same identity and seed, and never one of a study.
        """
        scores = [scores] if isinstance(scores, Score) else list(scores)
        if any(score.row["profile"] == "demo" for score in scores):
            check_demo_folder(self.folder)
        new = typed(pd.DataFrame([_as_stored(experiment, score) for score in scores], columns=COLUMNS))
        new[STUDY] = ""
        self._store(new, [score.scores for score in scores])
        return new

    def _store(self, new: pd.DataFrame, scores: Iterable[np.ndarray], outdated: Collection[int] = ()) -> None:
        """Append rows with their scores, and drop the `outdated` rows of the table."""
        with locked(self.folder):
            old = self.table.drop(index=list(outdated))
            for each in scores:  # these go first, so that no crash leaves a row without its own
                self._scores.put(each)
            rivals = old[old["method"].isin(new["method"]) & old["seed"].isin(new["seed"])]
            keys = _keys(new)
            old = old.drop(index=rivals.index[_keys(rivals).isin(keys)])
            _write_table(pd.concat([old, new[~keys.duplicated(keep="last")]]), self.folder / "results.csv")
            if not (attributes := self.folder / ".gitattributes").exists():
                attributes.write_text(GIT_ATTRIBUTES, encoding="utf-8")

    def add_arrays(self, name: str, dataset: str, **arrays: Any) -> None:
        """Store the small arrays behind one picture."""
        path = self.folder / "arrays" / f"{file_name(name, dataset)}.npz"
        if path.exists() and npz.read(path) is None:
            store.set_aside(path)
        npz.write(path, arrays | {"format": store.FORMAT, "commit": store.commit()})

    def arrays(self, name: str, dataset: str) -> dict[str, np.ndarray] | None:
        """What `add_arrays` stored, if anything."""
        path = self.folder / "arrays" / f"{file_name(name, dataset)}.npz"
        if not path.exists():
            return None
        content = npz.read(path)
        if content is None or "format" not in content:
            raise InputError(f"{path} is damaged. Delete it, and run the notebook that drew it again.")
        store.check_format(int(content["format"]), path)
        return content

    def select(self, experiment: str, dataset: str, **where: Any) -> pd.DataFrame:
        """All of an experiment's rows that have these values in their columns."""
        rows = matching(self.table, experiment=experiment, dataset=dataset, **where)
        return with_scores(rows, self)

    def scores(self, rows: pd.DataFrame) -> np.ndarray:
        """(seeds, episodes) for the latest evaluation among some rows."""
        return self._stack(latest(rows)["scores"])

    def _stack(self, names: Iterable[str]) -> np.ndarray:
        found = []
        for name in names:
            if (scores := self._scores.get(name)) is None:
                raise InputError(f"{self._scores.path(name)} is damaged or missing. Measure its row again.")
            found.append(scores)
        return np.stack(found).astype(np.float64)

    def estimate(self, rows: pd.DataFrame) -> Estimate | None:
        """The accuracy of one evaluation over its seeds. None if there are no rows.

        Of several evaluations it takes the one stored last, with a notice.
        """
        if rows.empty:
            return None
        _tell_of_several(rows)
        return _estimate(self.scores(rows), rows, RIGHT_OR_WRONG)

    def difference(self, *terms: tuple[float, pd.DataFrame], varies: Collection[str] | None = None) -> Estimate | None:
        """A signed sum of evaluations, such as `(1, ours), (-1, theirs)`, paired by episode and by seed.

        The terms may differ in the settings that `varies` names, or by default in one subject, such as the method.
        If it names `episodes`, they are paired on those that they share. The result is None if a term has no rows,
        or can't be paired.
        """
        if any(rows.empty for _, rows in terms):
            return None
        varies = [varies] if isinstance(varies, str) else varies
        if names := pairing.obstacles([(sign, identity(rows.iloc[-1])) for sign, rows in terms], varies):
            notice(f"These rows are not paired, since they differ in {', '.join(names)}.")
            return None
        for _, rows in terms:
            _tell_of_several(rows)
        count = min(rows["episodes"].iloc[-1] for _, rows in terms)  # all meet the same first episodes
        seeded = [(sign, list(latest(rows)["seed"]), self.scores(rows)[:, :count]) for sign, rows in terms]
        if (total := paired(seeded, _is_by_image(terms[0][1]))) is None:
            notice("These rows are not paired, since they have no seed in common, and a seed draws the labels.")
            return None
        return _estimate(total, terms[0][1], GAINED_OR_LOST)


def locked(folder: Path) -> AbstractContextManager[object]:
    """Keep other writers out of a results folder."""
    return store.lock(folder / "results.lock")


def _keys(rows: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([rows[STUDY], rows["seed"], identities(rows)])


def with_scores(rows: pd.DataFrame, results: Results) -> pd.DataFrame:
    """The rows whose scores are there, with a notice if that is not all."""
    lost = [name for name in rows["scores"] if results._scores.get(name) is None]
    if lost:
        first = results._scores.path(lost[0])
        notice(f"{len(lost)} rows are left out, since their scores are damaged or missing, such as {first}.")
    return rows[~rows["scores"].isin(lost)]


def _tell_of_several(rows: pd.DataFrame) -> None:
    if names := pairing.differing([identity(each.iloc[0]) for each in evaluations(rows)]):
        notice(f"These rows differ in {', '.join(names)}. Only the evaluation that was stored last is used.")


def _estimate(scores: np.ndarray, rows: pd.DataFrame, imagined: tuple[int, ...]) -> Estimate:
    if _is_by_image(rows):
        return Estimate.of(scores, imagined, class_ci95=0)
    row = rows.iloc[-1]
    return Estimate.of(scores, class_ci95=ci95_over_classes(scores.mean(0), class_count(row), row["n_way"]))


def paired(terms: Sequence[tuple[float, list[int], np.ndarray]], by_image: bool) -> np.ndarray | None:
    """The (seeds, episodes) sum of terms, from the sign, the seeds and the scores of each.

    Seeds pair by number, and a few-shot row with one seed serves all. Where rows are `by_image`, a seed draws the
    labels, so only equal seeds compare, and there may be none.
    """
    seeded = [set(seeds) for _, seeds, _ in terms if len(seeds) > 1 or by_image]
    common = set.intersection(*seeded) if seeded else set()
    if by_image and not common:
        return None
    fewest = min(map(len, seeded), default=1)
    total = np.zeros(1)
    for sign, seeds, scores in terms:
        is_common = [seed in common for seed in seeds]
        total = total + sign * (scores[is_common] if common and len(seeds) > 1 else scores[:fewest])
    return total


def _is_by_image(rows: pd.DataFrame) -> bool:
    return not pd.isna(rows["n_labels"].iloc[-1])


def matching(rows: pd.DataFrame, **where: Any) -> pd.DataFrame:
    keep = np.ones(len(rows), bool)
    for column, value in where.items():
        if column not in rows:
            raise unknown("column", column, rows.columns)
        keep &= (rows[column] == value).fillna(False).to_numpy(bool)
    return rows[keep]


def check_demo_folder(folder: Path) -> None:
    if folder.resolve().name == "figures":
        raise InputError("figures/ holds the measured results, so a demo never writes there. Name another folder.")


def _as_stored(experiment: str, score: Score) -> dict[str, Any]:
    stored = {"settings": json.dumps(score.row["settings"], sort_keys=True), "scores": name_of(score.scores)}
    return score.row | stored | {"experiment": experiment, "format": FORMAT}


def _read_table(path: Path) -> pd.DataFrame:
    if not path.exists():
        return typed(pd.DataFrame(columns=[*COLUMNS, STUDY]))
    table = read_csv(path)
    table = table.loc[:, table.columns != ""]  # a spreadsheet may add blank columns
    if missing := [column for column in COLUMNS if column not in table]:
        raise InputError(f"{path} is no table of fslib results: it lacks {', '.join(missing)}.")
    if STUDY not in table:
        table[STUDY] = ""
    table = table[table["scores"] != "scores"]  # a merge may repeat the header, and rows too
    try:
        table = typed(table.map(from_cell)).drop_duplicates(ROW, keep="last").reset_index(drop=True)
        is_cut = table["format"].isna()
        identities(table[~is_cut])
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: a row has something else where a number or settings belong.") from error
    if is_cut.any():
        raise InputError(f"{path} is damaged: a row is cut short. Delete that row.")
    store.check_format(max(table["format"], default=0), path, FORMAT)
    return table


def _write_table(table: pd.DataFrame, path: Path) -> None:
    if not table[STUDY].any():
        table = table.drop(columns=STUDY)
    texts = table.columns.difference([*WHOLE, *FRACTIONAL])
    cells = table.assign(**{column: table[column].fillna("").map(as_cell) for column in texts})
    with store.atomic(path) as temporary:
        cells.to_csv(temporary, index=False, lineterminator="\n")


def copy_rows(rows: pd.DataFrame, source: Results, target: Results, outdated: Collection[int] = ()) -> None:
    """Store rows of one folder in another, with their scores, in place of the `outdated` rows of its table."""
    rows = with_scores(rows, source)
    target._store(rows, [source._stack([name])[0] for name in rows["scores"]], outdated)
