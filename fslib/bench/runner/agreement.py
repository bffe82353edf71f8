"""The check of a rerun: each of its numbers beside that of the reference."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from fslib.bench.results.rows import STUDY, identity, settings_of
from fslib.bench.runner.studies import Run

COLUMNS = ["study", "row", "reference", "rerun", "tolerance", "agrees", "note"]
# In points. Another processor rounds otherwise, which matters more the more is trained again.
TOLERANCES = {"features": 1.0, "backbone": 1.5, "scratch": 2.5}
ANOTHER_COPY = "measured on another copy of the images"
# A row's label names these settings only where they have another value.
FEW_SHOT = {"variant": "full", "layers": 3, "words": "glove"}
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


def _accuracies(rows: pd.DataFrame) -> pd.Series:
    """By seed. A seed that stands twice counts once."""
    return rows.groupby("seed")["accuracy"].last()


def _compared(reference: pd.DataFrame, rerun: pd.DataFrame, tolerance: float) -> dict[str, Any]:
    before, now = _accuracies(reference).align(_accuracies(rerun), join="inner")
    if before.empty:
        return {"rerun": _accuracies(rerun).mean(), "note": "the reference has none of these seeds"}
    line = {"reference": before.mean(), "rerun": now.mean(), "tolerance": tolerance}
    agrees = bool(abs(now.mean() - before.mean()) <= tolerance)
    if identity(reference.iloc[0]).get("data") != identity(rerun.iloc[0]).get("data"):
        return line | {"agrees": agrees or None, "note": ANOTHER_COPY}
    return line | {"agrees": agrees}


def _missing(row: pd.Series, skipped: Mapping[Run, str], failed: Mapping[Run, str]) -> dict[str, Any]:
    needs, errors = ([why for run, why in each.items() if run.may_make(*source(row))] for each in (skipped, failed))
    if needs and not errors:
        return {"note": f"not rerun: {needs[0]}"}
    return {"agrees": False, "note": errors[0] if errors else "the study no longer makes this row"}


def check(
    reference: pd.DataFrame,
    rerun: pd.DataFrame,
    depth: str,
    skipped: Mapping[Run, str],
    failed: Mapping[Run, str],
) -> pd.DataFrame:
    """A line for each evaluation of either side. `skipped` and `failed` say why a run gave no rows."""
    before, now, lines = by_label(reference), by_label(rerun), []
    for key in {**before, **now}:
        if key not in before:
            line = {"rerun": _accuracies(now[key]).mean(), "note": "the reference has no such row"}
        elif key in now:
            line = _compared(before[key], now[key], TOLERANCES[depth])
        else:
            line = {"reference": _accuracies(before[key]).mean()} | _missing(before[key].iloc[0], skipped, failed)
        lines.append({"study": key[0], "row": key[1], "agrees": None, "note": ""} | line)
    return pd.DataFrame(lines, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[2:5], float)).round(3)


def disagreeing(lines: pd.DataFrame) -> pd.DataFrame:
    return lines[lines["agrees"].eq(False)]


def summary(lines: pd.DataFrame) -> str:
    """The outcome of a check in a few sentences."""
    rerun, compared = lines["rerun"].notna(), lines[lines["tolerance"].notna()]
    sentences = [f"{rerun.sum()} numbers were rerun." if rerun.any() else "No number was rerun."]
    if len(compared):
        largest = (compared["rerun"] - compared["reference"]).abs().max()
        sentences.append(
            f"{lines['agrees'].eq(True).sum()} agree with the reference within {compared['tolerance'].max()} points, "
            f"and the largest difference is {largest:.2f}."
        )
    counts = {
        "DISAGREE": len(disagreeing(lines)),
        f"were {ANOTHER_COPY}, where a difference is no failure": lines["note"].eq(ANOTHER_COPY).sum(),
        "have no reference": lines["reference"].isna().sum(),
        "were not rerun": (~rerun & lines["agrees"].isna()).sum(),
    }
    return " ".join(sentences + [f"{count} {text}." for text, count in counts.items() if count])
