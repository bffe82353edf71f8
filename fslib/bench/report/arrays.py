"""The figures and the table of stored arrays."""

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from fslib.bench.report.markup import Table
from fslib.bench.report.style import COLOURS, matrix, panels
from fslib.bench.results.merging import ANY_PROTOCOL, SEARCH, trials_in

Arrays = dict[str, np.ndarray]


def training(arrays: Arrays, dataset: str) -> Figure | None:
    history = pd.DataFrame({name: arrays[name] for name in ("stage", "step", "loss", "accuracy")})
    if history.empty:  # nothing was trained
        return None
    curves = history.melt(["stage", "step"]).dropna().groupby(["stage", "variable"], sort=False)
    figure, grid = panels(1, len(curves), 3, 2.4, f"Training: {dataset}")
    for axes, ((stage, measure), curve) in zip(grid[0], curves, strict=True):
        axes.plot(curve["step"], curve["value"], marker=".", color=COLOURS[0])
        axes.set(title=stage, xlabel="step", ylabel="training loss" if measure == "loss" else "validation accuracy (%)")
    return figure


def edges(arrays: Arrays, dataset: str) -> Figure:
    """One episode's edge matrices, layer by layer, beside the truth."""
    titles = [*(f"layer {layer}" for layer in range(len(arrays["edges"]))), "same class"]
    labels, order = np.sort(arrays["labels"]), arrays["labels"].argsort(kind="stable")
    matrices = [*arrays["edges"][:, order][:, :, order], labels[:, None] == labels]
    heading = f"Edges of one {dataset} episode, with the nodes sorted by class"
    figure, grid = panels(1, len(titles), 2.1, 2.2, heading, sharey=True)
    for axes, title, values in zip(grid[0], titles, matrices, strict=True):
        picture = axes.imshow(values, vmin=0, vmax=1, cmap="viridis")
        axes.set(title=title, xlabel="node")
        axes.grid(False)
    grid[0, 0].set_ylabel("node")
    figure.colorbar(picture, ax=grid[0], label="edge weight", shrink=0.8)
    return figure


def attention(arrays: Arrays, dataset: str) -> Figure:
    """Which supplementary words each class name attends to: the favourites of each."""
    weights = arrays["weights"]
    shown = list(dict.fromkeys(np.argsort(-weights)[:, :2].flat))
    figure, grid = panels(1, 1, 2.8 + 0.24 * len(shown), 1.8 + 0.22 * len(weights), f"Attention (eq. 6): {dataset}")
    picture = matrix(grid[0, 0], weights[:, shown], list(arrays["labels"]), list(arrays["words"][shown]), vmin=0)
    figure.colorbar(picture, label="weight")
    grid[0, 0].set(xlabel="supplementary word", ylabel="validation class")
    return figure


def neighbours(arrays: Arrays, dataset: str) -> Figure:
    """How often a neighbour is of the same class, and the graph of one shuffled batch."""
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


def search(arrays: Arrays, dataset: str) -> Table:
    """What each baseline's search tried."""
    trials = trials_in(arrays).reindex(columns=[*SEARCH, "options", "accuracy", "edge"], fill_value="")
    is_best = trials.index.isin(trials.groupby(SEARCH)["accuracy"].idxmax())
    notes = [f", chosen, at the edge in {edge}" if edge else ", chosen" for edge in trials["edge"]]
    trials["cell"] = trials["accuracy"].map("{:.2f}".format) + pd.Series(notes).where(is_best, "")
    candidate = ["backbone", "n_shot", "method", "options"]
    cells = trials.pivot_table("cell", candidate, "protocol", "last", fill_value="", sort=False)
    cells = cells.reset_index().rename_axis(columns=None).sort_values(candidate[:3], kind="stable", ignore_index=True)
    note = (
        f'Accuracy (%) on validation classes, in each protocol. "{ANY_PROTOCOL}" is the mean of balanced and '
        "unbalanced queries, by which options are chosen for all protocols at once."
    )
    return Table(f"{dataset}: the baselines' search.", cells, note)
