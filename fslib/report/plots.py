"""The figures. Each function returns None where its results are missing."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fslib.datasets.episodes import PROTOCOLS
from fslib.report.tables import VARIANTS, labelled, latest_setup
from fslib.results import Results

COLOURS = seaborn.color_palette("colorblind")
MARKERS = "osD^vP"
ACCURACY = "accuracy (%), 95% interval"


def theme() -> AbstractContextManager[Any]:
    """One look for every figure. A name with a dollar sign is no formula."""
    style: Any = seaborn.axes_style("whitegrid") | seaborn.plotting_context("paper", font_scale=1.1)
    ours: Any = {"text.parse_math": False, "figure.dpi": 160, "pdf.fonttype": 42, "font.family": "DejaVu Sans"}
    return matplotlib.rc_context(style | ours | {"grid.color": "0.92"})


def panels(
    rows: int, columns: int, width: float, height: float, title: str, **shared: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and its (rows, columns) axes, each about `width` by `height` inches."""
    figure = Figure((max(columns * width, 5.5), rows * height + 0.4), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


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


def _title(rows: pd.DataFrame) -> str:
    row = rows.iloc[-1]
    return f"{row['dataset']}, {row['n_way']}-way, {row['split']} classes"


def comparison(results: Results, dataset: str) -> Figure | None:
    """Accuracy by query protocol: a row of panels for each backbone, a column for each shot."""
    rows = results.select("comparison", dataset)
    if (rows["recipe"] == "fast").any():
        rows = rows[rows["recipe"] == "fast"]
    if rows.empty:
        return None
    rows = labelled(rows)
    setups, labels, shots = rows["setup"].unique(), list(rows["label"].unique()), sorted(set(rows["n_shot"]))
    figure, grid = panels(len(setups), len(shots), 4, 0.9 + 0.24 * len(labels), _title(rows), sharey=True, sharex="col")
    for (i, j), axes in np.ndenumerate(grid):
        block = rows[(rows["setup"] == setups[i]) & (rows["n_shot"] == shots[j])]
        for series, protocol in enumerate(PROTOCOLS):
            chosen = block[block["protocol"] == protocol]
            groups = {y + 0.22 * (series - 1): chosen[chosen["label"] == label] for y, label in enumerate(labels)}
            points(axes, results, groups, series, protocol, upright=False)
        axes.set(title=f"{setups[i]}: {shots[j]}-shot", ylim=(len(labels) - 0.5, -0.5))
        axes.set_yticks(range(len(labels)), labels)
        grid[-1, j].set_xlabel(ACCURACY)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def ablation(results: Results, dataset: str) -> Figure | None:
    rows = latest_setup(results, "ablation", dataset)
    if rows.empty:
        return None
    figure, grid = panels(1, rows["n_shot"].nunique(), 4, 2.4, f"The semantic module: {_title(rows)}", sharey=True)
    for axes, (shots, block) in zip(grid[0], rows.groupby("n_shot"), strict=True):
        points(axes, results, {y: block[block["variant"] == name] for y, name in enumerate(VARIANTS)}, 0, "", False)
        if image := results.estimate(block[block["variant"] == "image"]):
            axes.axvline(image.mean, color="0.5", linestyle=":")
        axes.set(title=f"{shots}-shot", xlabel=ACCURACY, ylim=(len(VARIANTS) - 0.5, -0.5))
        axes.set_yticks(range(len(VARIANTS)), VARIANTS)
    return figure


def layers(results: Results, dataset: str) -> Figure | None:
    """The paper's Figure 3."""
    rows = latest_setup(results, "layers", dataset)
    if rows.empty:
        return None
    counts = sorted(set(rows["layers"]))
    figure, grid = panels(1, rows["n_shot"].nunique(), 4, 3, f"Propagation layers: {_title(rows)}")
    for axes, (shots, block) in zip(grid[0], rows.groupby("n_shot"), strict=True):
        points(axes, results, {count: block[block["layers"] == count] for count in counts}, 0, "mean", True)
        axes.plot(block["layers"].astype(int), block["accuracy"], ".", color=COLOURS[1], label="one seed", zorder=3)
        axes.set(title=f"{shots}-shot", xlabel="layers L", ylabel=ACCURACY, xticks=counts)
        axes.legend(loc="lower right")
    return figure


def training(results: Results, dataset: str) -> Figure | None:
    arrays = results.arrays("training", dataset)
    if arrays is None:
        return None
    history = pd.DataFrame({name: arrays[name] for name in ("stage", "step", "loss", "accuracy")})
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
    table = pd.DataFrame(weights[:, shown], arrays["labels"], arrays["words"][shown])
    seaborn.heatmap(
        table, ax=grid[0, 0], vmin=0, cmap="viridis", xticklabels=1, yticklabels=1, cbar_kws={"label": "weight"}
    )
    grid[0, 0].set(xlabel="supplementary word", ylabel="validation class")
    grid[0, 0].tick_params(axis="y", rotation=0)
    return figure
