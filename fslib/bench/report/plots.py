"""A figure of whatever rows it is handed."""

import textwrap
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fslib.bench.report import lines, tables
from fslib.bench.report.lines import Line
from fslib.bench.report.style import COLOURS, MARKERS, panels, shortened
from fslib.bench.results import Results

ACCURACY = "accuracy (%), 95% interval"
SELF_EXPLAINING = ("dataset", "setup", "backbone", "method", "variant", "words", "options")


def points(
    axes: Axes, results: Results, groups: Mapping[float, pd.DataFrame], series: int, label: str, upright: bool = False
) -> None:
    """One series of means with their intervals: a line over x if upright, or else dots beside names."""
    found = {place: estimate for place, rows in groups.items() if (estimate := results.estimate(rows))}
    means, errors = [e.mean for e in found.values()], [e.ci95 for e in found.values()]
    look: dict[str, Any] = {"color": COLOURS[series % len(COLOURS)], "marker": MARKERS[series % len(MARKERS)]}
    look |= {"markersize": 3.5, "capsize": 1.5, "linewidth": 1, "label": label}
    if upright:
        axes.errorbar(list(found), means, yerr=errors, **look)
    else:
        axes.errorbar(means, list(found), xerr=errors, linestyle="", **look)


def _within_percent(limits: tuple[float, float]) -> tuple[float, float]:
    """The interval of a few images can pass 100%."""
    return max(limits[0], -1), min(limits[1], 101)


def _labels(found: list[Line], manuscript: bool) -> list[str]:
    cells = lines.differences(found)
    cells = lines.with_published_names(cells) if manuscript else cells
    labels = []
    for line, (_, texts) in zip(found, cells.iterrows(), strict=True):
        parts = [text if name in SELF_EXPLAINING else f"{name}={text}" for name, text in texts.items() if text]
        if line.row["pretraining"] == "external":
            parts.append("outside images")
        labels.append(", ".join(shortened(part, 40) for part in parts) or line.settings["method"])
    return labels


def accuracies(results: Results, rows: pd.DataFrame, manuscript: bool = False, of_study: bool = False) -> Figure:
    """A dot for each evaluation, with a panel for each number of shots and a series for each protocol."""
    hidden, named = ["options"] if of_study else [], manuscript or of_study
    protocols = [name for name in tables.PROTOCOLS if name in set(rows["protocol"])]
    blocks = {
        shots: lines.lines_of(block, ["protocol"], hidden) for shots, block in rows.groupby("n_shot", dropna=False)
    }
    labels = {shots: [textwrap.fill(text, 44) for text in _labels(found, named)] for shots, found in blocks.items()}
    texts = [text.splitlines() for each in labels.values() for text in each]
    line_height = 0.06 + 0.12 * max(len(protocols), *map(len, texts))
    width = 3.2 + 0.07 * max(len(part) for text in texts for part in text)
    height = min(1 + line_height * max(map(len, blocks.values())), 100)
    subject = tables.SUBJECTS.get(rows["experiment"].iloc[0], "")
    title = f"{subject}: {lines.shared([line for found in blocks.values() for line in found], named)}"
    figure, grid = panels(1, len(blocks), width, height, title)

    for axes, (shots, found) in zip(grid.flat, blocks.items(), strict=True):
        for series, protocol in enumerate(protocols):
            offset = 0.27 * (series - (len(protocols) - 1) / 2)
            groups = {y + offset: line.cells.get((protocol,), rows[:0]) for y, line in enumerate(found)}
            points(axes, results, groups, series, protocol)
        axes.set(title="" if pd.isna(shots) else f"{shots}-shot", xlabel=ACCURACY, ylim=(len(found) - 0.5, -0.5))
        axes.set_yticks(range(len(found)), labels[shots])
        axes.set_xlim(_within_percent(axes.get_xlim()))
    if len(protocols) > 1:
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def by_layers(results: Results, rows: pd.DataFrame, manuscript: bool = False, of_study: bool = False) -> Figure:
    """Accuracy against the number of layers: a curve for each model, with a small dot for each seed."""
    if rows["layers"].isna().any():  # a method without layers has no place on that axis
        return accuracies(results, rows, manuscript, of_study)
    found, named = lines.lines_of(rows, ["layers"]), manuscript or of_study
    labels = _labels(found, named) if len(found) > 1 else ["mean"]
    height = 2.8 + 0.2 * len(found)
    figure, grid = panels(1, 1, 5, height, f"{tables.SUBJECTS['layers']}: {lines.shared(found, named)}")
    axes = grid[0, 0]
    for series, (line, label) in enumerate(zip(found, labels, strict=True)):
        groups = {count: line.cells[count,] for (count,) in sorted(line.cells)}
        points(axes, results, groups, series, textwrap.fill(label, 44), upright=True)
    if rows["seed"].nunique() > 1:
        beside = rows["layers"].astype(float) + 0.12
        axes.plot(beside, rows["accuracy"], ".", color="0.45", markersize=3, label="one seed")
    axes.set(xlabel="layers L", ylabel=ACCURACY, xticks=sorted(set(rows["layers"])))
    axes.set_ylim(_within_percent(axes.get_ylim()))
    figure.legend(loc="outside lower center", ncols=2 if len(found) == 1 else 1, frameon=False)
    return figure
