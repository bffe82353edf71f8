"""SCUTTLE's tables and figures. Each is drawn from one group of comparable rows."""

from typing import get_args

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fslib.report.markup import Table
from fslib.report.plots import ACCURACY, points
from fslib.report.style import COLOURS, panels
from fslib.results import Estimate, Results, pairing
from fslib.results.pairing import Group
from fslib.results.rows import identity, settings_of
from fslib.results.table import matching
from fslib.semi.config import Method

METHODS = get_args(Method)
DATASETS = ("cifar10", "cifar100", "svhn")  # the paper's
SWEEPS = {"tap": "tap layer", "k": "neighbours k", "layers": "GCN layers", "shift": "shift operator"}
VARIES = ("method", "n_labels", "protocol", "graph", *SWEEPS)


def groups(results: Results, dataset: str, experiment: str = "scuttle") -> list[Group]:
    return pairing.groups(results.select(experiment, dataset), VARIES)


def labelled(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows in table order, with a `label` that says how each departs from its method's usual settings."""
    labels = []
    for _, row in rows.iterrows():
        depth = f"{row['layers']} GCN layers" if row["layers"] > 1 else ""
        graph = "whole pool" if identity(row).get("graph") == "pool" else ""
        labels.append(", ".join(filter(None, [row["method"], row["variant"], depth, graph])))
    rows = rows.assign(label=labels, rank=rows["method"].map(METHODS.index))
    return rows.sort_values(["n_labels", "rank", "label"], kind="stable")


def gain(results: Results, ours: pd.DataFrame, control: pd.DataFrame) -> Estimate | None:
    """One method minus another, paired by image over the seeds that both have."""
    return results.difference((1, ours), (-1, control), varies=["method", "protocol"])


def note(rows: pd.DataFrame) -> str:
    row = rows.iloc[-1]
    warning = " A demo is no verdict on the papers." if (rows["profile"] == "demo").any() else ""
    return (
        f"Measured: percent right on {row['episodes']} {row['split']} images, in batches of "
        f"{settings_of(row)['test_batch']}. Mean over seeds, with the 95% interval over images. "
        f"The intervals of differences cover the seeds too.{warning}"
    )


def _table(results: Results, group: Group, title: str) -> Table:
    lines, rows = [], labelled(group.rows)
    for (count, label), own in rows.groupby(["n_labels", "label"], sort=False):
        fair, method = matching(own, protocol="shuffled"), own["method"].iloc[0]
        accuracy = results.estimate(fair)
        line = {"labels": count, "method": label, "seeds": own["seed"].nunique(), "shuffled": f"{accuracy or ''}"}
        controls = {"cnn": method != "cnn", "pseudo-label": method == "scuttle+"}
        for control in (control for control, wanted in controls.items() if wanted):
            if gap := gain(results, fair, matching(rows, n_labels=count, method=control, protocol="shuffled")):
                line[f"minus {control}"] = f"{gap.with_seeds():+}"
        if leaky := results.estimate(matching(own, protocol="sorted")):
            line["sorted by class (leaks labels)"] = f"{leaky}"
        lines.append(line)
    cells = pd.DataFrame(lines).fillna("")
    cells = cells[sorted(cells.columns, key=lambda column: column.startswith("sorted"))]
    shared = group.shared
    others = [part for part in group.name.split(", ") if not part.startswith(("backbone=", "steps="))]
    subject = [shared["backbone"], f"{shared.get('steps')} steps", *others]
    return Table(f"{title}: {', '.join(filter(None, subject))}.", cells, note(rows))


def self_training(results: Results, dataset: str) -> list[Table]:
    found = groups(results, dataset, "self-training")
    return [_table(results, group, f"Longer training on {dataset}") for group in found]


def tables(results: Results, dataset: str) -> list[Table]:
    found = [_table(results, group, f"SCUTTLE on {dataset}") for group in groups(results, dataset)]
    if not found and dataset in DATASETS:
        command = f"fslib prepare {dataset}, then fslib run 06 --profile laptop -p dataset {dataset} --out figures"
        return [Table(f"SCUTTLE on {dataset}: not run.", pd.DataFrame(), f"To measure it: {command}")]
    return found


def _sweeps(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each setting that was varied alone, the first seed's rows with its `value`."""
    rows = matching(rows, method="scuttle", protocol="shuffled", seed=rows["seed"].min())
    found = {}
    for name in SWEEPS:
        sweeps = [group.rows for group in pairing.groups(rows, [name])]
        if sweeps and len(swept := max(sweeps, key=len)) > 1:
            found[name] = swept.assign(value=[identity(row)[name] for _, row in swept.iterrows()]).sort_values("value")
    return found


def accuracy(results: Results, dataset: str) -> Figure | None:
    """For the fullest group: accuracy against the label count, the order of the test images, and each swept setting."""
    if not (found := groups(results, dataset)):
        return None
    rows, sweeps, shared = labelled(found[0].rows), _sweeps(found[0].rows), found[0].shared
    usual = rows.groupby("method")["label"].agg(lambda labels: labels.value_counts(sort=False).idxmax())
    rows = rows[rows["label"].isin(usual)]
    title = f"SCUTTLE: {dataset}, {shared['backbone']}, {shared.get('steps')} steps, {shared['split']} images"
    figure, grid = panels(*((2, 3) if sweeps else (1, 2)), 3.6, 2.9, title)
    by_count, by_order, *others = grid.flat

    fair = matching(rows, protocol="shuffled")
    for series, method in enumerate(METHODS):
        if len(own := matching(fair, method=method)):
            points(by_count, results, dict(list(own.groupby("n_labels"))), series, usual[method], upright=True)
    counts = sorted(set(rows["n_labels"]))
    by_count.set(xscale="log", xlabel="labels", ylabel=ACCURACY)
    by_count.set_xticks(counts, counts)
    by_count.xaxis.set_minor_locator(NullLocator())
    by_count.legend(fontsize="x-small")

    block = matching(rows, n_labels=(count := rows["n_labels"].mode()[0]))
    for series, (protocol, chosen) in enumerate(block.groupby("protocol")):
        places = {y + 0.3 * (series - 0.5): matching(chosen, method=method) for y, method in enumerate(METHODS)}
        points(by_order, results, places, series, str(protocol), upright=False)
    by_order.set(title=f"{count} labels, by order of images", xlabel=ACCURACY, ylim=(len(METHODS) - 0.5, -0.5))
    by_order.set_yticks(range(len(METHODS)), METHODS)
    by_order.legend(fontsize="small", loc="lower left")

    for axes in others[len(sweeps) :]:
        axes.set_axis_off()
    for axes, (name, swept) in zip(others, sweeps.items(), strict=False):
        places = {x: swept.iloc[[x]] for x in range(len(swept))}
        points(axes, results, places, METHODS.index("scuttle"), "scuttle", upright=True)
        alone = matching(fair, method="cnn", **swept.iloc[0][["n_labels", "seed"]])["accuracy"]
        axes.hlines(alone, -0.3, len(swept) - 0.7, color=COLOURS[0], linestyle=":", label="cnn")
        axes.set(xlabel=SWEEPS[name], ylabel=ACCURACY)
        axes.set_xticks(range(len(swept)), swept["value"])
        axes.legend(fontsize="small")
    return figure


def neighbours(results: Results, dataset: str) -> Figure | None:
    """How often a neighbour is of the same class, and the graph of one shuffled batch."""
    arrays = results.arrays("neighbours", dataset)
    if arrays is None:
        return None
    figure, grid = panels(1, 2, 4.6, 3.8, f"SCUTTLE's graph: {dataset}, validation images")
    (by_layer, drawing), layers = grid[0], np.arange(1, arrays["purity"].shape[1] + 1)
    for name, purity, colour in zip(arrays["crowds"], arrays["purity"], COLOURS, strict=False):
        by_layer.plot(layers, purity, marker="o", color=colour, label=name)
    by_layer.set(xlabel="hidden layer", ylabel="neighbours of the same class (%)", ylim=(0, 102))
    by_layer.locator_params(axis="x", integer=True)
    by_layer.legend(fontsize="small")

    places, labels, pairs = arrays["places"], arrays["labels"], np.argwhere(np.triu(arrays["graph"]))
    same = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    for chosen, colour, name in ((~same, "0.85", "across classes"), (same, "0.2", "within a class")):
        drawing.add_collection(LineCollection(list(places[pairs[chosen]]), color=colour, linewidth=0.6, label=name))
    drawing.scatter(*places.T, c=[COLOURS[label % len(COLOURS)] for label in labels], s=22, zorder=3)
    drawing.set(title="one shuffled batch, coloured by class", xlabel="component 1", ylabel="component 2")
    drawing.grid(False)
    drawing.legend(fontsize="small")
    return figure
