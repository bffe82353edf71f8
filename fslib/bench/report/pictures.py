"""Pictures that a notebook shows. Only those of a `layout` cell are stored."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from IPython.display import Image
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from fslib.bench.report.style import COLOURS, matrix, panels, shortened, theme


class Drawn(Image):
    figure: Figure  # from which a report saves it


def as_image(figure: Figure, title: str) -> Image:
    figure.savefig(buffer := io.BytesIO(), format="png")
    image = Drawn(buffer.getvalue(), retina=True, alt=title)
    image.figure = figure
    return image


@theme()
def image_grid(images: np.ndarray, captions: Sequence[str], title: str, columns: int = 8) -> Image:
    """Show (N, H, W, 3) images under their captions. Each line of a caption is shortened to fit."""
    figure, grid = panels(-(-len(images) // columns), columns, 1.2, 1.5, title)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, image, caption in zip(grid.flat, images, captions, strict=False):
        axes.imshow(image)
        axes.set_title("\n".join(shortened(line, 18) for line in caption.splitlines()), fontsize=8)
    return as_image(figure, title)


@dataclass(frozen=True)
class Graph:
    """Points in the plane, for `graphs`. Each field may be a tensor or an array.

    `places` is (N, 2), and `labels` (N,) gives the colours, with -1 for grey. `starred` lists the points whose labels
    are given, and `edges` (N, N) has weights from 0 to 1. A point whose label is not its `truth` is crossed.
    """

    places: Any
    labels: Any
    starred: Any = ()
    edges: Any = None
    truth: Any = None


@theme()
def graphs(shown: Mapping[str, Graph], title: str) -> Image:
    """A panel for each graph, all on one scale."""
    figure, grid = panels(1, len(shown), 2.7, 2.7, title, sharex=True, sharey=True)
    for axes, (heading, graph) in zip(grid.flat, shown.items(), strict=True):
        places, labels, starred = np.asarray(graph.places), np.asarray(graph.labels), list(graph.starred)
        if graph.edges is not None:
            pairs = np.argwhere(np.triu(np.asarray(graph.edges), 1) > 0.05)
            strength = np.asarray(graph.edges)[pairs[:, 0], pairs[:, 1]].clip(0, 1)
            axes.add_collection(
                LineCollection(list(places[pairs]), colors=[(0, 0, 0, s / 2) for s in strength], lw=0.6)
            )
        colours = np.array([COLOURS[label % len(COLOURS)] if label >= 0 else (0.7, 0.7, 0.7) for label in labels])
        axes.scatter(*places.T, c=colours, s=26, zorder=2)
        axes.scatter(*places[starred].T, c=colours[starred], marker="*", s=220, edgecolors="black", zorder=3)
        if graph.truth is not None:
            axes.scatter(*places[labels != np.asarray(graph.truth)].T, c="black", marker="x", s=40, lw=1, zorder=4)
        axes.set(title=heading, xticks=[], yticks=[])
    return as_image(figure, title)


@theme()
def heat_map(values: Any, rows: Sequence[str], columns: Sequence[str], title: str) -> Image:
    """Show a small matrix of `values`, with the names of its `rows` and `columns`."""
    figure, grid = panels(1, 1, 1.6 + 0.55 * len(columns), 0.9 + 0.35 * len(rows), title)
    picture = matrix(grid[0, 0], np.asarray(values), rows, columns)
    for (row, column), value in np.ndenumerate(np.asarray(values)):
        colour = "black" if np.asarray(picture.norm(value)) > 0.6 else "white"
        grid[0, 0].text(column, row, f"{value:z.2f}", color=colour, ha="center", va="center")
    return as_image(figure, title)


@theme()
def curves(x: Sequence[float], lines: Mapping[str, Sequence[float]], labels: tuple[str, str], title: str) -> Image:
    """Plot named `lines` over `x`. `labels` name the two axes."""
    figure, grid = panels(1, 1, 5, 2.2 + 0.2 * len(lines), title)
    for (name, values), colour in zip(lines.items(), COLOURS, strict=False):
        grid[0, 0].plot(x, values, marker="o", color=colour, label=name)
    grid[0, 0].set(xlabel=labels[0], ylabel=labels[1], xticks=x)
    grid[0, 0].legend()
    return as_image(figure, title)


@theme()
def bars(values: Any, names: Sequence[str], label: str, title: str, errors: Any = None) -> Image:
    """A horizontal bar for each of the `values`, beside its name. `label` names the axis."""
    figure, grid = panels(1, 1, 5.5, 0.7 + 0.2 * len(names), title)
    colours = [COLOURS[0] if value >= 0 else COLOURS[3] for value in values]
    grid[0, 0].barh(range(len(names)), values, xerr=errors, color=colours, error_kw={"linewidth": 0.8})
    grid[0, 0].set_yticks(range(len(names)), [shortened(name, 48) for name in names])
    grid[0, 0].set(xlabel=label, ylim=(len(names) - 0.4, -0.6))
    grid[0, 0].grid(False, axis="y")
    return as_image(figure, title)


@theme()
def flow_charts(charts: dict[str, dict[str, tuple[float, float, list[str]]]]) -> Image:
    """Draw a flow chart for each title, from boxes as `{text: (x, y, the boxes that it feeds)}`."""
    figure, grid = panels(len(charts), 1, 10, 1.9, "")
    for axes, colour, (title, boxes) in zip(grid.flat, COLOURS, charts.items(), strict=False):
        frame = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": colour}
        texts = {name: axes.text(x, y, name, ha="center", va="center", bbox=frame) for name, (x, y, _) in boxes.items()}
        for name, (x, y, targets) in boxes.items():
            for target in targets:
                ends = {"patchA": texts[name].get_bbox_patch(), "patchB": texts[target].get_bbox_patch()}
                axes.annotate("", boxes[target][:2], (x, y), arrowprops={"arrowstyle": "->", "color": "0.3", **ends})
        axes.set(title=title, xlim=(-0.5, max(x for x, _, _ in boxes.values()) + 0.5), ylim=(-0.5, 1.5))
        axes.set_axis_off()
    return as_image(figure, "How the methods work")
