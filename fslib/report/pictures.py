"""Pictures that explain, as opposed to figures of results. They show in a notebook and are not stored."""

import io
import textwrap
from collections.abc import Sequence

import numpy as np
from IPython.display import Image
from matplotlib.figure import Figure

from fslib.report.style import COLOURS, panels, theme


def _shown(figure: Figure, title: str) -> Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return Image(buffer.getvalue(), retina=True, alt=title)


def image_grid(images: np.ndarray, captions: Sequence[str], title: str, columns: int = 8) -> Image:
    with theme():
        figure, grid = panels(-(-len(images) // columns), columns, 1.15, 1.4, title)
        for axes in grid.flat:
            axes.set_axis_off()
        for axes, image, caption in zip(grid.flat, images, captions, strict=False):
            axes.imshow(image)
            axes.set_title(textwrap.fill(caption, 18, max_lines=2, placeholder="…"), fontsize=7)
        return _shown(figure, title)


def flow_charts(charts: dict[str, dict[str, tuple[float, float, list[str]]]]) -> Image:
    """For each title, boxes as {text: (x, y, the boxes that it feeds)}."""
    with theme():
        figure, grid = panels(len(charts), 1, 10, 1.9, "")
        for axes, colour, (title, boxes) in zip(grid.flat, COLOURS, charts.items(), strict=False):
            frame = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": colour}
            texts = {
                name: axes.text(x, y, name, ha="center", va="center", bbox=frame) for name, (x, y, _) in boxes.items()
            }
            for name, (x, y, targets) in boxes.items():
                for target in targets:
                    ends = {"patchA": texts[name].get_bbox_patch(), "patchB": texts[target].get_bbox_patch()}
                    axes.annotate(
                        "", boxes[target][:2], (x, y), arrowprops={"arrowstyle": "->", "color": "0.3", **ends}
                    )
            axes.set(title=title, xlim=(-0.5, max(x for x, _, _ in boxes.values()) + 0.5), ylim=(-0.5, 1.5))
            axes.set_axis_off()
        return _shown(figure, "How the methods work")
