"""The papers' tables, with our measurements in them."""

from pathlib import Path
from typing import Any, get_args

import pandas as pd

from fslib.datasets.episodes import PROTOCOLS
from fslib.fewshot.config import Variant
from fslib.models import HEADS
from fslib.report.markup import Table
from fslib.results import Results

NUMBERS = {"mini-imagenet": "Table 1. ", "tiered-imagenet": "Table 2. "}
VARIANTS = get_args(Variant)


def published(dataset: str) -> pd.DataFrame:
    """Figures from the literature: quoted, or derived from margins that a paper states."""
    table = pd.read_csv(Path(__file__).with_name("published.csv"), dtype=str, keep_default_na=False)
    return table[table["dataset"] == dataset].drop(columns="dataset")


def latest_setup(results: Results, experiment: str, dataset: str) -> pd.DataFrame:
    """An experiment's rows that share the newest row's backbone and method, so that they can be compared."""
    rows = results.select(experiment, dataset)
    if rows.empty:
        return rows
    same = ["backbone", "image_size", "recipe", "method", "protocol", "variant" if experiment == "layers" else "layers"]
    return results.select(experiment, dataset, **rows.iloc[-1][same].to_dict())


def episode_note(rows: pd.DataFrame) -> str:
    row = rows.iloc[-1]
    warning = " A demo is no verdict on the papers." if (rows["profile"] == "demo").any() else ""
    return (
        f"Measured: percent right on {row['episodes']} {row['n_way']}-way episodes of the {row['split']} classes, "
        f"{row['n_way'] * row['n_query']} queries each. Mean over seeds, with the 95% interval over episodes.{warning}"
    )


def labelled(rows: pd.DataFrame) -> pd.DataFrame:
    """Comparison rows in table order, with a `label` for the method and a `setup` for its features."""
    details = [
        [
            text
            for text, usual in ((variant, ("", "full")), (f"{layers} layers", ("<NA> layers", "3 layers")))
            if text not in usual
        ]
        for variant, layers in zip(rows["variant"], rows["layers"], strict=True)
    ]
    rows = rows.assign(
        label=[", ".join([method, *more]) for method, more in zip(rows["method"], details, strict=True)],
        setup=rows["backbone"] + ", " + rows["image_size"].astype(str) + " px, " + rows["recipe"],
        rank=rows["method"].map({method: rank for rank, method in enumerate(HEADS)}),
    )
    return rows.sort_values(["recipe", "backbone", "image_size", "rank"], kind="stable")


def comparison(results: Results, dataset: str) -> list[Table]:
    """Tables 1 and 2: one table of measurements for each backbone and recipe, then the published figures."""
    rows, quoted, title = (
        results.select("comparison", dataset),
        published(dataset),
        NUMBERS.get(dataset, "") + dataset,
    )
    found = []
    for setup, block in labelled(rows).groupby("setup", sort=False) if len(rows) else []:
        lines = []
        for label, group in block.groupby("label", sort=False):
            head = HEADS.get(group["method"].iloc[0])
            uses = (
                [what for what, used in (("other queries", head.JOINT), ("names", head.NAMES)) if used] if head else []
            )
            line = {"method": label, "may use": ", ".join(uses), "seeds": group["seed"].nunique()}
            for shots in sorted(set(block["n_shot"])):
                for protocol in (protocol for protocol in PROTOCOLS if protocol in set(block["protocol"])):
                    cell = results.estimate(group[(group["n_shot"] == shots) & (group["protocol"] == protocol)])
                    line[f"{shots}-shot {protocol}"] = f"{cell}" if cell else "not run"
            lines.append(line)
        cells = pd.DataFrame(lines)
        for column in (f"{shots}-shot" for shots in sorted(set(rows["n_shot"]) - set(block["n_shot"]))):
            cells[column] = "not run"
        caption = f"{title}: {setup} recipe, pretraining {block['pretraining'].iloc[0]}."
        found.append(Table(caption, cells, episode_note(block)))
    if rows.empty and dataset in NUMBERS:
        command = f"fslib prepare {dataset}, then fslib run 03 --profile laptop -p dataset {dataset} --out figures"
        found.append(Table(f"{title}: not run.", pd.DataFrame(), f"To measure it: {command}"))
    if found and len(quoted):
        note = "Not measured here. Backbones, image sizes and training differ from ours."
        found.append(Table(f"{title}: published figures, 5-way.", quoted, note))
    return found


def search(results: Results, dataset: str) -> list[Table]:
    """What each baseline's search tried."""
    arrays = results.arrays("search", dataset)
    if arrays is None:
        return []
    columns = ["backbone", "n_shot", "method", "options", "accuracy"]
    cells = pd.DataFrame({column: arrays[column] for column in columns})
    best = cells.index.isin(cells.groupby(columns[:3])["accuracy"].idxmax())
    cells = cells.assign(accuracy=cells["accuracy"].map("{:.2f}".format), chosen=["yes" * int(flag) for flag in best])
    return [Table(f"{dataset}: the baselines' search.", cells, "Validation classes, balanced and unbalanced queries.")]


def _against(results: Results, rows: pd.DataFrame, column: str, values: list[Any], base: Any) -> pd.DataFrame:
    """For each value of a column and each shot: its accuracy, and its paired difference from `base`."""
    cells = pd.DataFrame({column: values})
    for shots, block in rows.groupby("n_shot"):
        groups = [block[block[column] == value] for value in values]
        gains = [results.difference((1, group), (-1, block[block[column] == base])) for group in groups]
        cells[f"{shots}-shot"] = [f"{results.estimate(group)}" if len(group) else "not run" for group in groups]
        cells[f"{shots}-shot, minus {base}"] = [
            f"{gain:+}" if gain and value != base else "" for gain, value in zip(gains, values, strict=True)
        ]
    return cells


def _subject(rows: pd.DataFrame) -> str:
    row = rows.iloc[-1]
    return f"{', '.join(row[['dataset', 'method', 'backbone', 'protocol']])} queries, seeds: {rows['seed'].nunique()}."


def ablation(results: Results, dataset: str) -> list[Table]:
    rows = latest_setup(results, "ablation", dataset)
    if rows.empty:
        return []
    cells = _against(results, rows, "variant", list(VARIANTS), "image")
    return [Table(f"Table 3. The semantic module: {_subject(rows)}", cells, episode_note(rows))]


def layers(results: Results, dataset: str) -> list[Table]:
    rows = latest_setup(results, "layers", dataset)
    if rows.empty:
        return []
    counts = sorted(set(rows["layers"]))
    cells = _against(results, rows, "layers", counts, counts[0])
    return [Table(f"The numbers of Figure 3: {_subject(rows)}", cells, episode_note(rows))]
