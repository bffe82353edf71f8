"""A table of whatever rows it is handed. It leaves none out, and judges no claim."""

from collections.abc import Sequence

import pandas as pd

from fslib.bench.report import lines
from fslib.bench.report.lines import Line
from fslib.bench.report.markup import Table, best_cells
from fslib.bench.report.verdicts import INTERVALS, with_intervals
from fslib.bench.results import Results, pairing
from fslib.bench.results.rows import identity, settings_of

SUBJECTS = {
    "comparison": "Methods compared",
    "ablation": "The semantic module",
    "layers": "Propagation layers",
    "scuttle": "SCUTTLE",
    "self-training": "SCUTTLE, trained longer",
}
PROTOCOLS = ("balanced", "unbalanced", "inductive", "shuffled", "sorted")
USES = {"queries": "other queries", "names": "names"}
OVERLAP = {
    "yes": " It was trained on these very classes.",
    "likely": " Its pretraining most likely included these classes.",
    "unknown": " Its pretraining may have included these classes.",
}


def caveat(row: pd.Series) -> str:
    """Why a row can't be set beside the papers' figures. It is empty if it can."""
    overlap = OVERLAP.get(settings_of(row).get("overlap", "no"), "")
    if row["pretraining"] != "external" and not overlap:
        return ""
    return f"Not comparable with the paper, and in no verdict: this backbone saw outside images.{overlap}"


def measurement_note(rows: pd.DataFrame) -> str:
    def values(column: str) -> str:
        return " or ".join(map(str, rows[column].drop_duplicates()))

    if rows["n_labels"].isna().all():
        note = (
            f"Measured: percent right on {values('episodes')} {values('n_way')}-way episodes of the {values('split')} "
            f"classes, with {values('n_query')} queries a class. Mean over seeds, with the 95% interval over episodes."
        )
    else:
        note = (
            f"Measured: percent right on {values('episodes')} {values('split')} images. "
            "Mean over seeds, with the 95% interval over images."
        )
    if any(settings_of(row).get("pretraining_declared") for _, row in rows.iterrows()):
        note += " That the backbone saw only the training classes was declared by its user."
    return note + (" A demo is no verdict on the papers." if (rows["profile"] == "demo").any() else "")


def seed_counts(evaluations: Sequence[pd.DataFrame]) -> str:
    counts = [len(rows) for rows in evaluations]
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def tables(results: Results, rows: pd.DataFrame, manuscript: bool = False, of_study: bool = False) -> list[Table]:
    """A table for each experiment, and another for its rows whose backbone saw outside images.

    Each line has one set of options, or names one for each protocol.
    A study's file states those, so its lines can span the shots.
    """
    if rows.empty:
        return []
    kinds = [rows["experiment"].to_numpy(), [caveat(row) for _, row in rows.iterrows()]]
    return [_table(results, block, manuscript, of_study) for _, block in rows.groupby(kinds)]


def _table(results: Results, rows: pd.DataFrame, manuscript: bool, of_study: bool) -> Table:
    experiment, is_few_shot = rows["experiment"].iloc[0], rows["n_labels"].isna().all()
    across = ["n_shot", "protocol"] if is_few_shot and (of_study or rows["n_shot"].nunique() == 1) else ["protocol"]
    found = lines.lines_of(rows, across, hidden=["options"] if of_study else [])

    cells = lines.differences(found)
    if "method" not in cells and experiment not in ("ablation", "layers"):
        cells.insert(0, "method", found[0].settings["method"])
    if manuscript or of_study:
        cells = lines.with_published_names(cells)
    blocks = [name for name in ("dataset", "setup", "shots", "labels") if name in cells]
    if experiment == "comparison":
        cells["may use"] = [", ".join(USES[what] for what in line.uses) for line in found]
    cells["seeds"] = [seed_counts(list(line.cells.values())) for line in found]

    keys = sorted({key for line in found for key in line.cells}, key=lambda key: (key[:-1], PROTOCOLS.index(key[-1])))
    for key in keys:
        estimates = [results.estimate(line.cells.get(key, rows[:0])) for line in found]
        cells[_heading(key)] = [f"{estimate or 'not run'}" for estimate in estimates]
    gains = _gains(results, found, keys[0], experiment)
    if manuscript:
        gains = {heading.replace("cnn", "CNN"): column for heading, column in gains.items()}

    subject = SUBJECTS.get(experiment, experiment)
    caption = f"{subject}: {lines.shared(found, manuscript or of_study)}. {caveat(rows.iloc[0])}".strip()
    intervals = INTERVALS if is_few_shot else "The interval of a difference covers the seeds too."
    note = f"{measurement_note(rows)} {intervals if gains else ''}".strip()
    fair = [_heading(key) for key in keys if key[-1] != "sorted"]
    bold = best_cells(cells, fair, blocks) if manuscript or of_study else frozenset()
    return Table(caption, cells.assign(**gains), note, bold=bold)


def _heading(key: tuple) -> str:
    *shots, protocol = key
    if protocol == "sorted":
        return "sorted by class (leaks labels)"
    return f"{shots[0]}-shot {protocol}" if shots else protocol


def _gains(results: Results, found: list[Line], key: tuple, experiment: str) -> dict[str, list[str]]:
    """The columns of paired differences, between each line and a control that differs from it in one setting."""
    fewest = min(line.settings.get("layers", 0) for line in found)
    controls = {
        "ablation": {"minus image": ("variant", "image", 1), "full minus this": ("variant", "full", -1)},
        "layers": {f"minus {fewest} layers": ("layers", fewest, 1)},
        "scuttle": {"minus cnn": ("method", "cnn", 1), "minus pseudo-label": ("method", "pseudo-label", 1)},
    }.get("scuttle" if experiment == "self-training" else experiment, {})
    columns = {}
    for heading, (name, value, sign) in controls.items():
        candidates = [line.cells[key] for line in found if line.settings.get(name) == value and key in line.cells]
        column = []
        for line in found:
            is_wanted = line.settings.get(name) != value and key in line.cells
            if value == "pseudo-label":  # the control of our extension alone
                is_wanted &= line.settings["method"] == "scuttle+"
            control = _control(line.cells[key], candidates, name) if is_wanted else None
            gain = (
                None if control is None else results.difference((sign, line.cells[key]), (-sign, control), varies=name)
            )
            column.append(with_intervals(gain))
        if any(column):
            columns[heading] = column
    return columns


def _control(rows: pd.DataFrame, candidates: list[pd.DataFrame], varies: str) -> pd.DataFrame | None:
    """The one candidate that differs from an evaluation in that setting alone."""
    own = identity(rows.iloc[0])
    fitting = [each for each in candidates if not pairing.obstacles([(1, own), (-1, identity(each.iloc[0]))], [varies])]
    return fitting[0] if len(fitting) == 1 else None
