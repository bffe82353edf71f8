"""Every figure and table, drawn from stored results alone."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from fslib.core import store
from fslib.errors import InputError, unknown
from fslib.report import claims, plots, scuttle, tables
from fslib.report.markup import Table
from fslib.report.style import STYLES, theme
from fslib.report.verdicts import verdict
from fslib.results import Results, file_name
from fslib.results.table import Excerpt

__all__ = ["draw", "redraw", "show", "verdict"]

FIGURES: dict[str, Callable[[Results, str], Figure | None]] = {
    "training": plots.training,
    "edges": plots.edges,
    "comparison": plots.comparison,
    "ablation": plots.ablation,
    "attention": plots.attention,
    "layers": plots.layers,
    "scuttle": scuttle.accuracy,
    "neighbours": scuttle.neighbours,
}
TABLES: dict[str, Callable[[Results, str], list[Table]]] = {
    "search": tables.search,
    "comparison": tables.comparison,
    "ablation": tables.ablation,
    "layers": tables.layers,
    "scuttle": scuttle.tables,
    "self-training": scuttle.self_training,
}
PAPER_DATASETS = ("mini-imagenet", "tiered-imagenet")  # Tables 1 and 2, which say "not run" until they are


def _save_tables(found: list[Table], folder: Path, stem: str, style: str) -> list[Path]:
    if not found:
        return []
    latex = [table.latex(f"tab:{stem}-{number}", style == "paper") for number, table in enumerate(found, 1)]
    for suffix, parts in {"md": [table.markdown() for table in found], "tex": latex}.items():
        with store.atomic(folder / f"{stem}.{suffix}") as temporary:
            temporary.write_text("\n".join(parts), encoding="utf-8")
    return [folder / f"{stem}.md", folder / f"{stem}.tex"]


def _save_figure(figure: Figure, folder: Path, stem: str) -> list[Path]:
    for suffix, undated in {"png": {"Software": None}, "pdf": {"CreationDate": None}}.items():
        with store.atomic(folder / f"{stem}.{suffix}") as temporary:
            figure.savefig(temporary, format=suffix, metadata=undated)
    return [folder / f"{stem}.png", folder / f"{stem}.pdf"]


def draw(results: Results, name: str, dataset: str, folder: str | Path, style: str = "screen") -> list[Path]:
    """Write the tables and the figure of one name, as far as there are results for them."""
    folder = Path(folder).expanduser()
    if style not in STYLES:
        raise unknown("style", style, STYLES)
    if name == "claims":
        return _save_tables(claims.tables(results, dataset), folder, name, style)
    if name not in FIGURES | TABLES:
        raise unknown("figure", name, [*FIGURES, *TABLES, "claims"])
    stem = file_name(name, dataset)
    paths = _save_tables(TABLES[name](results, dataset), folder, stem, style) if name in TABLES else []
    with theme(style):
        if name in FIGURES and (figure := FIGURES[name](results, dataset)):
            paths += _save_figure(figure, folder, stem)
    return paths


def show(results: Results, name: str, dataset: str, rows: pd.DataFrame | None = None, save: bool = True) -> None:
    """In a notebook: display one figure or table, and save it beside the results.

    Given `rows`, it displays those alone. The saved files always cover the whole folder.
    """
    with TemporaryDirectory() as scratch:
        paths = draw(results, name, dataset, results.folder if save else scratch)
        if rows is not None and len(rows) < len(results.select(name, dataset)):
            paths = draw(Excerpt(results, rows), name, dataset, scratch)
        for path in paths:
            if path.suffix == ".md":
                display(Markdown(path.read_text(encoding="utf-8")))
            elif path.suffix == ".png":
                display(Image(path.read_bytes(), retina=True, alt=f"The figure of {name} on {dataset}"))


def redraw(results: Results, folder: str | Path, style: str = "screen") -> list[Path]:
    """Write every figure and table."""
    datasets = list(dict.fromkeys(results.table["dataset"]))
    if not datasets:
        raise InputError(f"{results.folder} holds no results.csv with rows. `fslib run --out DIR` makes one.")
    jobs = [(name, dataset) for dataset in datasets for name in FIGURES | TABLES]
    jobs += [("comparison", dataset) for dataset in PAPER_DATASETS if dataset not in datasets]
    jobs += [("scuttle", dataset) for dataset in scuttle.DATASETS if dataset not in datasets]
    jobs += [("claims", claims.subject(results))]
    return [path for name, dataset in jobs for path in draw(results, name, dataset, folder, style)]
