"""How figures look: on a screen, or in a manuscript."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from fslib.bench.progress import notice
from fslib.errors import unknown

# Colour-blind readers can tell these apart.
COLOURS = ["#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc", "#ca9161", "#fbafe4", "#949494", "#ece133", "#56b4e9"]
MARKERS = "osD^vP"
STYLES = ("screen", "paper")
COLUMN, PAGE = 3.25, 6.75  # inches, as in most two-column templates
_style = ContextVar("style", default="screen")

SIZES = ("font.size", "axes.titlesize", "axes.labelsize", "xtick.labelsize", "ytick.labelsize", "legend.fontsize")
# A figure brings its own white ground, so it reads in a dark theme too. A name with a dollar sign is no formula.
SCREEN = {
    **dict.fromkeys(SIZES[:3], 10.5),
    **dict.fromkeys(SIZES[3:], 9.7),
    "legend.frameon": True,
    "text.parse_math": False,
    "figure.dpi": 160,
    "pdf.fonttype": 42,
    "font.family": "DejaVu Sans",
    "grid.color": "0.92",
    "savefig.facecolor": "white",
}
PAPER = SCREEN | dict.fromkeys(SIZES, 8) | {"font.family": "STIXGeneral", "figure.dpi": 300}


@contextmanager
def theme(style: str | None = None) -> Iterator[None]:
    """Draw and save figures inside this, by default in the style in force. Missing characters get one notice in all."""
    style = _style.get() if style is None else style
    if style not in STYLES:
        raise unknown("style", style, STYLES)
    settings: Any = ["seaborn-v0_8-whitegrid", "seaborn-v0_8-paper", PAPER if style == "paper" else SCREEN]
    token = _style.set(style)
    try:
        with matplotlib.style.context(settings), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    finally:
        _style.reset(token)
    others = [each for each in caught if "missing from" not in str(each.message)]
    if len(others) < len(caught):
        notice("The font lacks some characters of these names, which show as boxes.")
    for each in others:
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def shortened(name: object, most: int = 26) -> str:
    """A name that fits a label. Its middle goes, since long names often differ at their ends."""
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) + 1 :]}"


def panels(
    rows: int, columns: int, width: float, height: float, title: str, **shared: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and its (rows, columns) axes, each about `width` by `height` inches.

    In a manuscript the caption is the title. Up to three panels stand in one column there, and more span the page.
    """
    if _style.get() == "screen":
        figure = Figure((max(columns * width, 5.5), rows * height + 0.4), layout="constrained")
        figure.suptitle(title, wrap=True)
        return figure, figure.subplots(rows, columns, squeeze=False, **shared)
    if rows * columns <= 3:
        figure = Figure((COLUMN, rows * columns * height * 0.7), layout="constrained")
        return figure, figure.subplots(rows * columns, squeeze=False).reshape(rows, columns)
    figure = Figure((PAGE, min(rows * height * min(0.8, 1.2 * PAGE / (columns * width)), 8.5)), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def matrix(axes: Axes, values: np.ndarray, rows: Sequence[str], columns: Sequence[str], **colours: Any) -> AxesImage:
    """Draw values as colours, with the names of their rows and columns."""
    axes.set_xticks(range(len(columns)), [*map(shortened, columns)], rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(rows)), [*map(shortened, rows)])
    axes.grid(False)
    return axes.imshow(values, cmap="viridis", aspect="auto", **colours)
