"""The few-shot figures. Each function returns None where its results are missing."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fslib.datasets.episodes import PROTOCOLS
from fslib.report import tables
from fslib.report.style import COLOURS, MARKERS, panels, shortened
from fslib.results import Results
from fslib.results.table import matching

ACCURACY = "accuracy (%), 95% interval"
MOST_GROUPS = 4  # in one figure. The tables have them all


def points(
    axes: Axes, results: Results, groups: dict[float, pd.DataFrame], series: int, label: str, upright: bool
) -> None:
    """One series of means with their intervals: a line over x if upright, or else dots beside names."""
    found = {place: estimate for place, rows in groups.items() if (estimate := results.estimate(rows))}
    means, errors = [e.mean for e in found.values()], [e.ci95 for e in found.values()]
    look: dict[str, Any] = {
        "color": COLOURS[series],
        "marker": MARKERS[series],
        "markersize": 4,
        "capsize": 2,
        "label": label,
    }
    if upright:
        axes.errorbar(list(found), means, yerr=errors, **look)
    else:
        axes.errorbar(means, list(found), xerr=errors, linestyle="", **look)


def _heading(*parts: str) -> str:
    return textwrap.fill(", ".join(filter(None, parts)), 44, max_lines=3, placeholder="…")


def comparison(results: Results, dataset: str) -> Figure | None:
    """Accuracy by query protocol: a row of panels for each of the fullest setups, a column for each shot."""
    setups = tables.setups(results, dataset)
    if not setups:
        return None
    methods = pd.Series({setup: rows["label"].nunique() for setup, rows in setups.items()})
    most, fullest = methods.max(), methods.nlargest(MOST_GROUPS)
    setups = {setup: rows for setup, rows in setups.items() if setup in fullest and 2 * methods[setup] >= most}
    drawn = pd.concat(setups.values())
    shots, protocols = sorted(set(drawn["n_shot"])), [name for name in PROTOCOLS if name in set(drawn["protocol"])]
    figure, grid = panels(len(setups), len(shots), 4, 1 + 0.22 * most, dataset, sharey="row", sharex="col")
    for row_of_axes, (setup, rows) in zip(grid, setups.items(), strict=True):
        labels = list(rows["label"].unique())
        for axes, count in zip(row_of_axes, shots, strict=True):
            for place, protocol in enumerate(protocols):
                chosen, offset = (
                    matching(rows, n_shot=count, protocol=protocol),
                    0.22 * place - 0.11 * (len(protocols) - 1),
                )
                groups = {y + offset: matching(chosen, label=label) for y, label in enumerate(labels)}
                points(axes, results, groups, PROTOCOLS.index(protocol), protocol, upright=False)
            axes.set(title=_heading(f"{rows['n_way'].iloc[0]}-way {count}-shot", setup), ylim=(len(labels) - 0.5, -0.5))
            axes.set_yticks(range(len(labels)), [shortened(label) for label in labels])
    for axes in grid[-1]:
        axes.set_xlabel(ACCURACY)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _sweep_panels(results: Results, experiment: str, dataset: str, title: str) -> dict[Axes, pd.DataFrame]:
    """A titled panel for each group and shot, with its rows."""
    groups = tables.groups(results, experiment, dataset)[:MOST_GROUPS]
    blocks = [(group, count, rows) for group in groups for count, rows in group.rows.groupby("n_shot")]
    if not blocks:
        return {}
    columns = min(len(blocks), 2)
    _, grid = panels(-(-len(blocks) // columns), columns, 4, 2.8, f"{title}: {dataset}")
    for axes in grid.flat[len(blocks) :]:
        axes.set_axis_off()
    for axes, (group, count, _) in zip(grid.flat, blocks, strict=False):
        shape = f"{group.shared['n_way']}-way {count}-shot"
        axes.set_title(_heading(shape, f"{group.shared['split']} classes", group.name))
    return {axes: rows for axes, (_, _, rows) in zip(grid.flat, blocks, strict=False)}


def ablation(results: Results, dataset: str) -> Figure | None:
    figure: Any = None
    for axes, rows in _sweep_panels(results, "ablation", dataset, "The semantic module").items():
        groups: dict[float, pd.DataFrame] = {y: matching(rows, variant=name) for y, name in enumerate(tables.VARIANTS)}
        points(axes, results, groups, 0, "", upright=False)
        if image := results.estimate(matching(rows, variant="image")):
            axes.axvline(image.mean, color="0.5", linestyle=":")
        axes.set(xlabel=ACCURACY, ylim=(len(groups) - 0.5, -0.5))
        axes.set_yticks(range(len(groups)), tables.VARIANTS)
        figure = axes.figure
    return figure


def layers(results: Results, dataset: str) -> Figure | None:
    """The paper's Figure 3."""
    figure: Any = None
    for axes, rows in _sweep_panels(results, "layers", dataset, "Propagation layers").items():
        rows = rows.dropna(subset="layers")
        counts = sorted(set(rows["layers"]))
        points(axes, results, {count: matching(rows, layers=count) for count in counts}, 0, "mean", upright=True)
        axes.plot(rows["layers"].astype(int), rows["accuracy"], ".", color=COLOURS[1], label="one seed", zorder=3)
        axes.set(xlabel="layers L", ylabel=ACCURACY, xticks=counts)
        axes.legend(loc="lower right")
        figure = axes.figure
    return figure


def training(results: Results, dataset: str) -> Figure | None:
    arrays = results.arrays("training", dataset)
    if arrays is None:
        return None
    history = pd.DataFrame({name: arrays[name] for name in ("stage", "step", "loss", "accuracy")})
    if history.empty:  # nothing was trained
        return None
    curves = history.melt(["stage", "step"]).dropna().groupby(["stage", "variable"], sort=False)
    figure, grid = panels(1, len(curves), 3, 2.4, f"Training: {dataset}")
    for axes, ((stage, measure), curve) in zip(grid[0], curves, strict=True):
        axes.plot(curve["step"], curve["value"], marker=".", color=COLOURS[0])
        axes.set(title=stage, xlabel="step", ylabel="training loss" if measure == "loss" else "validation accuracy (%)")
    return figure


def edges(results: Results, dataset: str) -> Figure | None:
    """One episode's edge matrices, layer by layer, beside the truth."""
    arrays = results.arrays("edges", dataset)
    if arrays is None:
        return None
    titles = [*(f"layer {layer}" for layer in range(len(arrays["edges"]))), "same class"]
    matrices = [*arrays["edges"], arrays["labels"][:, None] == arrays["labels"]]
    heading = f"Edges of one {dataset} episode: supports first, then queries sorted by class"
    figure, grid = panels(1, len(titles), 2.1, 2.2, heading, sharey=True)
    for axes, title, matrix in zip(grid[0], titles, matrices, strict=True):
        picture = axes.imshow(matrix, vmin=0, vmax=1, cmap="viridis")
        axes.set(title=title, xlabel="node")
        axes.grid(False)
    grid[0, 0].set_ylabel("node")
    figure.colorbar(picture, ax=grid[0], label="edge weight", shrink=0.8)
    return figure


def attention(results: Results, dataset: str) -> Figure | None:
    """Which supplementary words each class name attends to: the favourites of each."""
    arrays = results.arrays("attention", dataset)
    if arrays is None:
        return None
    weights = arrays["weights"]
    shown = list(dict.fromkeys(np.argsort(-weights)[:, :2].flat))
    figure, grid = panels(1, 1, 2.8 + 0.24 * len(shown), 1.8 + 0.22 * len(weights), f"Attention (eq. 6): {dataset}")
    labels, words = ([shortened(name) for name in names] for names in (arrays["labels"], arrays["words"][shown]))
    table = pd.DataFrame(weights[:, shown], labels, words)
    seaborn.heatmap(
        table, ax=grid[0, 0], vmin=0, cmap="viridis", xticklabels=1, yticklabels=1, cbar_kws={"label": "weight"}
    )
    grid[0, 0].set(xlabel="supplementary word", ylabel="validation class")
    grid[0, 0].tick_params(axis="y", rotation=0)
    return figure
