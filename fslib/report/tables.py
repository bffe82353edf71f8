"""The papers' tables, with our measurements in them. Each table is drawn from one group of comparable rows."""

from pathlib import Path
from typing import Any, get_args

import pandas as pd

from fslib.datasets.episodes import PROTOCOLS
from fslib.fewshot.config import Variant
from fslib.models.heads import HEADS
from fslib.report.markup import Table
from fslib.results import Results, pairing
from fslib.results.pairing import Group
from fslib.results.rows import identities, settings_of
from fslib.results.table import matching

NUMBERS = {"mini-imagenet": "Table 1. ", "tiered-imagenet": "Table 2. "}
VARIANTS = get_args(Variant)
# What each experiment varies. Rows that differ in anything else never share a table.
VARIES = {
    "comparison": ("method", "variant", "layers", "supplementary", "words", "n_shot", "protocol"),
    "ablation": ("variant", "n_shot"),
    "layers": ("layers", "n_shot"),
}
USUAL = {"variant": "full", "layers": 3, "supplementary": "training", "words": "glove"}
USES = {"queries": "other queries", "names": "names"}
OVERLAP = {
    "yes": " It was trained on these very classes.",
    "likely": " Its pretraining most likely included these classes.",
    "unknown": " Its pretraining may have included these classes.",
}


def published(dataset: str) -> pd.DataFrame:
    """Figures from the literature: quoted, or derived from margins that a paper states."""
    table = pd.read_csv(Path(__file__).with_name("published.csv"), dtype=str, keep_default_na=False)
    return table[table["dataset"] == dataset].drop(columns="dataset")


def groups(results: Results, experiment: str, dataset: str) -> list[Group]:
    return pairing.groups(results.select(experiment, dataset), VARIES[experiment])


def episode_note(rows: pd.DataFrame) -> str:
    row = rows.iloc[-1]
    note = (
        f"Measured: percent right on {row['episodes']} {row['n_way']}-way episodes of the {row['split']} classes, "
        f"{row['n_way'] * row['n_query']} queries each. Mean over seeds, with the 95% interval over episodes."
    )
    return note + (" A demo is no verdict on the papers." if (rows["profile"] == "demo").any() else "")


def _details(row: pd.Series) -> dict[str, Any]:
    """How a row departs from its method as published."""
    found = settings_of(row) | row[["variant", "layers"]].dropna().to_dict()
    if "names" not in _uses(row):
        found.pop("words", None)
    return {name: found[name] for name, usual in USUAL.items() if found.get(name, "") not in ("", usual)}


def _uses(row: pd.Series) -> list[str]:
    """Older rows don't say what their method may use."""
    head = HEADS.get(row["method"])
    flags = {"queries": head.JOINT, "names": head.NAMES} if head else {}
    return settings_of(row).get("uses", [what for what, used in flags.items() if used])


def labelled(rows: pd.DataFrame) -> pd.DataFrame:
    """Comparison rows with a `label`, ordered by what their methods may use."""
    labels, uses = [], []
    for _, row in rows.iterrows():
        details = [f"{value} layers" if name == "layers" else str(value) for name, value in _details(row).items()]
        labels.append(", ".join([row["method"], *details]))
        uses.append(_uses(row))
    rank = [2 * ("queries" in used) + ("names" in used) for used in uses]
    may_use = [", ".join(USES[what] for what in used) for used in uses]
    return rows.assign(label=labels, may_use=may_use, rank=rank).sort_values(["rank", "label"], kind="stable")


def setups(results: Results, dataset: str) -> dict[str, pd.DataFrame]:
    """The comparison's groups by their titles. Those that saw outside images come last."""
    found = groups(results, "comparison", dataset)

    def kind(group: Group) -> tuple[Any, ...]:
        shared = group.shared
        return shared["pretraining"] == "external", shared["recipe"], shared["backbone"], shared.get("image_size", 0)

    titled = {}
    for group in sorted(found, key=kind):
        _, recipe, backbone, size = kind(group)
        alike = [other for other in found if kind(other)[1:] == (recipe, backbone, size)]
        transfer = group.shared["transfer"] and f"trained for {group.shared['transfer']}"
        parts = [backbone, size and f"{size} px", f"{recipe} recipe", transfer]
        parts.append(pairing.name_among(group, alike, known=["transfer"]))
        titled[", ".join(filter(None, parts))] = labelled(group.rows)
    return titled


def _accuracies(results: Results, rows: pd.DataFrame, shots: list[int]) -> pd.DataFrame:
    protocols = [protocol for protocol in PROTOCOLS if protocol in set(rows["protocol"])]
    lines = []
    for label, own in rows.groupby("label", sort=False):
        line = {"method": label, "may use": own["may_use"].iloc[-1]}
        seeds = set()
        for count in shots:
            for protocol in protocols:
                cell = results.estimate(matching(own, n_shot=count, protocol=protocol))
                line[f"{count}-shot {protocol}"] = f"{cell}" if cell else "not run"
                seeds |= {len(cell.seeds)} if cell else set()
        lines.append(line | {"seeds": " to ".join(map(str, sorted({min(seeds), max(seeds)})))})
    cells = pd.DataFrame(lines)
    return cells[["method", "may use", "seeds", *cells.columns[2:-1]]]


def _set_aside(rows: pd.DataFrame, cell: list[str]) -> str:
    older = identities(rows).nunique() - len(rows.drop_duplicates(cell))
    return f" Earlier evaluations, with other options or code, are set aside: {older}." if older else ""


def comparison(results: Results, dataset: str) -> list[Table]:
    """Tables 1 and 2: one table of measurements for each backbone and recipe, then the published figures."""
    quoted, title = published(dataset), NUMBERS.get(dataset, "") + dataset
    found = []
    for setup, rows in setups(results, dataset).items():
        pretraining, overlap = rows["pretraining"].iloc[0], settings_of(rows.iloc[0]).get("overlap", "no")
        caption = f"{title}: {setup}, pretraining {pretraining}."
        if pretraining == "external":
            caption += " Not comparable with the paper: this backbone saw outside images."
        note = episode_note(rows) + _set_aside(rows, ["label", "n_shot", "protocol"])
        cells = _accuracies(results, rows, sorted(set(rows["n_shot"])))
        found.append(Table(caption + OVERLAP.get(overlap, ""), cells, note))
    if not found and dataset in NUMBERS:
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
    edges = arrays.get("edge", [""] * len(cells))
    verdicts = [f"yes, at the edge in {edge}" if edge else "yes" for edge in edges]
    cells = cells.assign(accuracy=cells["accuracy"].map("{:.2f}".format), chosen=pd.Series(verdicts).where(best, ""))
    return [Table(f"{dataset}: the baselines' search.", cells, "Validation classes, balanced and unbalanced queries.")]


def _against(results: Results, rows: pd.DataFrame, column: str, values: list[Any], base: Any) -> pd.DataFrame:
    """For each value of a column and each shot: its accuracy, and its paired difference from `base`."""
    cells = pd.DataFrame({column: values})
    for shots, block in rows.groupby("n_shot"):
        accuracies, gains = [], []
        for value in values:
            own = block[block[column] == value]
            gain = results.difference((1, own), (-1, block[block[column] == base]))
            accuracies.append(f"{results.estimate(own) or 'not run'}")
            gains.append(f"{gain.with_seeds():+}" if gain and value != base else "")
        cells[f"{shots}-shot"], cells[f"{shots}-shot, minus {base}"] = accuracies, gains
    return cells


def _sweep_table(title: str, group: Group, cells: pd.DataFrame) -> Table:
    row, seeds = group.rows.iloc[-1], group.rows["seed"].nunique()
    subject = [row["dataset"], row["method"], row["backbone"], f"{row['protocol']} queries", group.name]
    note = episode_note(group.rows) + " The intervals of differences cover the seeds too."
    return Table(f"{title}: {', '.join(filter(None, subject))}, seeds: {seeds}.", cells, note)


def ablation(results: Results, dataset: str) -> list[Table]:
    return [
        _sweep_table(
            "Table 3. The semantic module", group, _against(results, group.rows, "variant", [*VARIANTS], "image")
        )
        for group in groups(results, "ablation", dataset)
    ]


def layers(results: Results, dataset: str) -> list[Table]:
    found = []
    for group in groups(results, "layers", dataset):
        if counts := sorted(set(group.rows["layers"].dropna())):
            cells = _against(results, group.rows.dropna(subset="layers"), "layers", counts, counts[0])
            found.append(_sweep_table("The numbers of Figure 3", group, cells))
    return found
