"""The check of a rerun: each of its numbers beside that of the reference."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from fslib.bench.report.markup import Table
from fslib.bench.results import Results
from fslib.bench.results.rows import STUDY, identity, records, settings_of
from fslib.bench.runner.studies import Run

COLUMNS = ["study", "row", "reference", "rerun", "tolerance", "agrees", "note"]
# In points. Another processor rounds otherwise, which matters more the more is trained again.
TOLERANCES = {"features": 0.1, "backbone": 1.5, "scratch": 2.5}
ON_ANOTHER_DEVICE, FOR_ANOTHER_COPY = 1.0, 3.0  # the least between a CPU and a GPU; added for other image files
LONG_TRAINING = 1000  # steps of a head, past which rounding has grown as it does with a backbone
# A rerun may differ in these, and still repeats the same experiment.
MAY_DIFFER = ("experiment", "data", "revisions", "method_revision", "backbone_revision")
# A row's label names these settings only where they have another value.
FEW_SHOT = {"variant": "full", "layers": 3, "words": "glove", "n_way": 5, "n_query": 15, "train_queries": 15}
FEW_SHOT |= {"n_unlabelled": 0, "distractors": 0}
SEMI = {"variant": "", "layers": 1, "optimiser": "auto", "stem": "imagenet", "graph": "sample"}
SWEPT = {"ablation": "variant", "layers": "layers"}


def source(row: pd.Series) -> tuple[str, str, str, str]:
    """What tells which of a study's runs make this row: the arguments of `Run.may_make`."""
    return row[STUDY], row["dataset"], settings_of(row).get("setup", ""), row["method"]


def label(row: pd.Series) -> str:
    """What a row is within its study, such as `mini-imagenet, conv4-long, tpn, 1-shot, balanced`."""
    found = identity(row)
    if "n_labels" in found:
        size, usual = f"{found['n_labels']} labels, {found['steps']} steps", SEMI
    else:
        size, usual = f"{found['n_shot']}-shot", FEW_SHOT
    swept = SWEPT.get(row["experiment"])
    named = [name for name, value in usual.items() if name in found and (found[name] != value or name == swept)]
    details = [found[name] if name == "variant" else f"{name}={found[name]}" for name in named]
    network = settings_of(row).get("setup", row["backbone"])
    return ", ".join([row["dataset"], network, row["method"], *details, size, row["protocol"]])


def by_label(rows: pd.DataFrame) -> dict[tuple[str, str], pd.DataFrame]:
    """Rows by their study and their label."""
    indices: dict[tuple[str, str], list[Any]] = {}
    for index, row in rows.iterrows():
        indices.setdefault((row[STUDY], label(row)), []).append(index)
    return {key: rows.loc[found] for key, found in indices.items()}


def _experiment(row: Any) -> str:
    return json.dumps({name: x for name, x in identity(row).items() if name not in MAY_DIFFER}, sort_keys=True)


def _accuracies(rows: pd.DataFrame) -> pd.Series:
    """By seed. A seed that stands twice counts once."""
    return rows.groupby("seed")["accuracy"].last()


def _compared(expected: pd.DataFrame, rerun: pd.DataFrame, tolerance: float) -> dict[str, Any]:
    before, now = _accuracies(expected).align(_accuracies(rerun), join="inner")
    if before.empty:
        return {"rerun": _accuracies(rerun).mean(), "note": "the reference has no such row"}
    old, new, note = expected.iloc[-1], rerun.iloc[-1], ""
    if settings_of(new).get("head_steps", 0) > LONG_TRAINING:
        tolerance = max(tolerance, TOLERANCES["backbone"])
    if old["device"].startswith("cpu") != new["device"].startswith("cpu"):  # their random numbers differ
        tolerance, note = max(tolerance, ON_ANOTHER_DEVICE), "measured on another kind of device"
    if identity(old).get("data") != identity(new).get("data"):
        tolerance, note = tolerance + FOR_ANOTHER_COPY, "measured on another copy of the images"
    agrees = bool(round(abs(now.mean() - before.mean()), 3) <= tolerance)
    return {"reference": before.mean(), "rerun": now.mean(), "tolerance": tolerance, "agrees": agrees, "note": note}


def _not_rerun(row: pd.Series, skipped: Mapping[Run, str], failed: Mapping[Run, str]) -> dict[str, Any]:
    needs, errors = ([why for run, why in each.items() if run.may_make(*source(row))] for each in (skipped, failed))
    if needs and not errors:
        return {"note": f"not rerun: {needs[0]}"}
    return {"agrees": False, "note": errors[0] if errors else "the study no longer makes this row"}


def _contradiction(rows: pd.DataFrame, reference: Results) -> dict[str, Any]:
    """results.csv is text that anyone can edit, while the scores behind it have checksums."""
    for place, stated in enumerate(rows["accuracy"]):
        if not abs(stated - (scored := reference.scores(rows.iloc[[place]]).mean())) < 0.002:
            note = f"the reference's results.csv says {stated:.2f}, but its checksummed scores give {scored:.2f}"
            return {"agrees": False, "note": note}
    return {}


def check(
    reference: Results,
    rerun: pd.DataFrame,
    depth: str,
    runs: Sequence[Run],
    skipped: Mapping[Run, str],
    failed: Mapping[Run, str],
) -> pd.DataFrame:
    """A line for each evaluation of either side. `skipped` and `failed` say why a run gave no rows."""
    table, lines = reference.table, []
    before, now = by_label(table[table[STUDY].isin([run.study for run in (*runs, *skipped)])]), by_label(rerun)
    if now.keys() - before.keys():  # the reference may hold the same experiment under another study's name
        experiments = pd.Series([_experiment(row) for row in records(table)], table.index)
        before |= {key: table[experiments == _experiment(now[key].iloc[0])] for key in now if key not in before}
    for key, expected in before.items():
        if key in now:
            line = _compared(expected, now[key], TOLERANCES[depth])
        else:
            line = {"reference": _accuracies(expected).mean()} | _not_rerun(expected.iloc[0], skipped, failed)
        lines.append({"study": key[0], "row": key[1], "agrees": None} | line | _contradiction(expected, reference))
    return pd.DataFrame(lines, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[2:5], float)).round(3)


def holds(lines: pd.DataFrame) -> bool:
    """Whether some number agrees, and none disagrees."""
    return set(lines["agrees"].dropna()) == {True}


def summary(lines: pd.DataFrame) -> str:
    """The outcome of a check in a few sentences."""
    rerun, differences = lines["rerun"].notna(), (lines["rerun"] - lines["reference"]).abs()
    sentences = [f"{rerun.sum()} numbers were rerun." if rerun.any() else "No number was rerun."]
    if differences.notna().any():
        sentences.append(
            f"{lines['agrees'].eq(True).sum()} agree with the reference within {lines['tolerance'].max()} points, "
            f"and the largest difference is {differences.max():.2f}."
        )
    counts = {
        "DISAGREE": lines["agrees"].eq(False).sum(),
        "have no reference": lines["reference"].isna().sum(),
        "were not rerun": (~rerun & lines["agrees"].isna()).sum(),
    }
    return " ".join(sentences + [f"{count} {text}." for text, count in counts.items() if count])


def tables(lines: pd.DataFrame) -> list[Table]:
    """The numbers that were rerun, with those that disagree first. Then the others, counted by what they need."""
    is_skipped = lines["rerun"].isna() & lines["agrees"].isna()
    shown = lines[~is_skipped].sort_values("agrees", key=lambda agrees: agrees.ne(False), kind="stable")
    numbers = {name: shown[name].map("{:.2f}".format, na_action="ignore") for name in ("reference", "rerun")}
    cells = shown.assign(**numbers, agrees=shown["agrees"].map({True: "yes", False: "NO"})).astype(object).fillna("")
    skipped = lines[is_skipped].groupby(["study", "note"], sort=False).size().reset_index(name="rows")
    found = [
        Table("Rerun.", cells.loc[:, cells.ne("").any()], "Accuracy in percent, as the mean over the same seeds."),
        Table("Not rerun.", skipped, "check.csv lists each row. fslib reproduce --list gives the costs."),
    ]
    return [table for table in found if len(table.cells)]


def details(lines: pd.DataFrame) -> str:
    """For a terminal: the summary, each row that disagrees, and what the skipped ones need."""
    wrong = lines[lines["agrees"].eq(False)].drop(columns="agrees")
    skipped = lines[lines["note"].str.startswith("not rerun")].groupby(["study", "note"], sort=False)
    needs = [f"{study}: {len(rows)} rows {note}" for (study, note), rows in skipped]
    return "\n".join([*needs, summary(lines), *([wrong.to_string(index=False, na_rep="")] if len(wrong) else [])])
