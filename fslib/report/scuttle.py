"""SCUTTLE's tables and figures."""

import json
from typing import get_args

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fslib.report.markup import Table
from fslib.report.plots import ACCURACY, COLOURS, panels, points
from fslib.results import Estimate, Results
from fslib.semi.config import Method

METHODS = get_args(Method)
DATASETS = ("cifar10", "cifar100", "svhn")  # the paper's
SWEEPS = {"tap": "tap layer", "k": "neighbours k", "layers": "GCN layers", "shift": "shift operator"}


def usual(results: Results, dataset: str, experiment: str = "scuttle", **where: object) -> pd.DataFrame:
    """The rows that are no part of a sweep."""
    return results.select(experiment, dataset, variant="", **where).query("layers <= 1")


def gain(results: Results, rows: pd.DataFrame, method: str, control: str) -> Estimate | None:
    """One method minus another, paired by image over the seeds that both have."""
    first, second = (rows[rows["method"] == name] for name in (method, control))
    seeds = set(first["seed"]) & set(second["seed"])
    return results.difference((1, first[first["seed"].isin(seeds)]), (-1, second[second["seed"].isin(seeds)]))


def note(rows: pd.DataFrame) -> str:
    row = rows.iloc[-1]
    warning = " A demo is no verdict on the papers." if (rows["profile"] == "demo").any() else ""
    return (
        f"Measured: percent right on the {row['split']} images, in batches of "
        f"{json.loads(row['settings'])['test_batch']}. Mean over seeds, with the 95% interval over images.{warning}"
    )


def _sweeps(results: Results, dataset: str) -> dict[str, pd.DataFrame]:
    """For each setting that was varied, one seed's rows with its `value`, the usual one among them."""
    rows = results.select("scuttle", dataset, method="scuttle", protocol="shuffled")
    varied = rows.query("variant != '' or layers > 1")
    if varied.empty:
        return {}
    same = varied.iloc[-1][["backbone", "n_labels", "seed"]].to_dict()
    rows = results.select("scuttle", dataset, method="scuttle", protocol="shuffled", **same)
    rows = rows.join(pd.DataFrame(map(json.loads, rows["settings"]), rows.index)[["tap", "k", "shift"]])
    changed = rows["variant"].str.replace("=[^,]*", "", regex=True) + np.where(rows["layers"] > 1, "layers", "")
    found = {name: rows[changed.isin(["", name])] for name in SWEEPS if (changed == name).any()}
    return {name: block.assign(value=block[name]).sort_values("value") for name, block in found.items()}


def _methods(results: Results, rows: pd.DataFrame, caption: str) -> Table:
    lines = []
    for (backbone, count), block in rows.groupby(["backbone", "n_labels"]):
        fair, leaky = (block[block["protocol"] == protocol] for protocol in ("shuffled", "sorted"))
        for method in (method for method in METHODS if method in set(fair["method"])):
            own = fair[fair["method"] == method]
            steps = json.loads(own["settings"].iloc[-1])["steps"]
            line = {"CNN": backbone, "labels": count, "steps": steps, "method": method, "seeds": len(own)}
            line["shuffled"] = f"{results.estimate(own)}"
            for control in ("cnn", "pseudo-label"):
                wanted = method != "cnn" if control == "cnn" else method == "scuttle+"
                line[f"minus {control}"] = (
                    f"{gap:+}" if wanted and (gap := gain(results, fair, method, control)) else ""
                )
            if len(leaky):
                line["sorted by class (leaks labels)"] = f"{results.estimate(leaky[leaky['method'] == method]) or ''}"
            lines.append(line)
    return Table(caption, pd.DataFrame(lines).fillna(""), note(rows))


def self_training(results: Results, dataset: str) -> list[Table]:
    rows = usual(results, dataset, "self-training")
    return [_methods(results, rows, f"Longer training on {dataset}.")] if len(rows) else []


def tables(results: Results, dataset: str) -> list[Table]:
    rows = usual(results, dataset)
    if rows.empty:
        command = f"fslib prepare {dataset}, then fslib run 06 --profile laptop -p dataset {dataset} --out figures"
        missing = Table(f"SCUTTLE on {dataset}: not run.", pd.DataFrame(), f"To measure it: {command}")
        return [missing] if dataset in DATASETS else []
    found = [_methods(results, rows, f"SCUTTLE on {dataset}.")]
    if sweeps := _sweeps(results, dataset):
        swept = pd.concat([block.assign(setting=SWEEPS[name]) for name, block in sweeps.items()])
        cells = swept.assign(shuffled=swept["accuracy"].map("{:.2f} ± ".format) + swept["ci95"].map("{:.2f}".format))
        caption = f"scuttle on {dataset} with {swept['n_labels'].iloc[0]} labels: one setting at a time, one seed."
        found.append(Table(caption, cells[["setting", "value", "shuffled"]]))
    return found


def accuracy(results: Results, dataset: str) -> Figure | None:
    """Accuracy against the label count, the order of the test images, and each swept setting."""
    rows, sweeps = usual(results, dataset), _sweeps(results, dataset)
    if rows.empty:
        return None
    rows = rows[rows["backbone"] == (backbone := rows["backbone"].min())]  # cnn3, if it is there
    shape = (2, 3) if sweeps else (1, 2)
    figure, grid = panels(*shape, 3.6, 2.9, f"SCUTTLE: {dataset}, {backbone}, {rows['split'].iloc[0]} images")
    by_count, by_order, *others = grid.flat
    fair = rows[rows["protocol"] == "shuffled"]
    for series, method in enumerate(METHODS):
        if len(own := fair[fair["method"] == method]):
            points(by_count, results, dict(list(own.groupby("n_labels"))), series, method, upright=True)
    counts = sorted(set(fair["n_labels"]))
    by_count.set(xscale="log", xlabel="labels", ylabel=ACCURACY)
    by_count.set_xticks(counts, counts)
    by_count.xaxis.set_minor_locator(NullLocator())
    by_count.legend(fontsize="x-small")

    block = rows[rows["n_labels"] == (count := rows["n_labels"].mode()[0])]
    for series, (protocol, chosen) in enumerate(block.groupby("protocol")):
        groups = {y + 0.3 * (series - 0.5): chosen[chosen["method"] == method] for y, method in enumerate(METHODS)}
        points(by_order, results, groups, series, str(protocol), upright=False)
    by_order.set(title=f"{count} labels, by order of images", xlabel=ACCURACY, ylim=(len(METHODS) - 0.5, -0.5))
    by_order.set_yticks(range(len(METHODS)), METHODS)
    by_order.legend(fontsize="small", loc="lower left")

    for axes in others[len(sweeps) :]:
        axes.set_axis_off()
    for axes, (name, swept) in zip(others, sweeps.items(), strict=False):
        groups = {x: swept.iloc[[x]] for x in range(len(swept))}
        points(axes, results, groups, METHODS.index("scuttle"), "scuttle", upright=True)
        alone = fair.merge(swept[["n_labels", "seed"]].head(1)).query("method == 'cnn'")["accuracy"]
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
