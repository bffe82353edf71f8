"""Every figure and table, drawn from stored results alone."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from fslib.bench import store
from fslib.bench.report import arrays, claims, papers, plots, tables
from fslib.bench.report.markup import Table
from fslib.bench.report.style import STYLES, theme
from fslib.bench.report.verdicts import outcome, verdict, with_intervals
from fslib.bench.results import Results, file_name
from fslib.bench.results.rows import evaluations
from fslib.bench.results.table import matching
from fslib.errors import InputError, unknown

__all__ = ["draw", "outcome", "redraw", "show", "study_tables", "verdict", "with_intervals"]

ARRAY_FIGURES: dict[str, Callable[[Results, str], Figure | None]] = {
    "training": arrays.training,
    "edges": arrays.edges,
    "attention": arrays.attention,
    "neighbours": arrays.neighbours,
}
OF_ARRAYS = (*ARRAY_FIGURES, "search")
EXTRA = "extra"  # the subfolder for all of the studies' output that is no table or figure of a paper


def _save_tables(found: list[Table], folder: Path, stem: str, style: str) -> list[Path]:
    if not found:
        return []
    latex = [table.latex(f"tab:{stem}-{number}", style == "paper") for number, table in enumerate(found, 1)]
    for suffix, parts in {"md": [table.markdown() for table in found], "tex": latex}.items():
        with store.atomic(folder / f"{stem}.{suffix}") as temporary:
            temporary.write_text("\n".join(parts), encoding="utf-8")
    return [folder / f"{stem}.md", folder / f"{stem}.tex"]


def _save_figure(figure: Figure | None, folder: Path, stem: str) -> list[Path]:
    if figure is None:
        return []
    for suffix, undated in {"png": {"Software": None}, "pdf": {"CreationDate": None}}.items():
        with store.atomic(folder / f"{stem}.{suffix}") as temporary:
            figure.savefig(temporary, format=suffix, metadata=undated)
    return [folder / f"{stem}.png", folder / f"{stem}.pdf"]


def _draw_rows(results: Results, rows: pd.DataFrame, folder: Path, stem: str, style: str) -> list[Path]:
    """The table and the figure of one experiment's rows."""
    if rows.empty:
        return []
    plot = plots.by_layers if rows["experiment"].iloc[0] == "layers" else plots.accuracies
    paths = _save_tables(tables.tables(results, rows, style == "paper"), folder, stem, style)
    with theme(style):
        return paths + _save_figure(plot(results, rows, style == "paper"), folder, stem)


def _draw_study(results: Results, study: str, folder: Path, style: str) -> list[Path]:
    rows, paths = matching(results.table, study=study), []
    if rows.empty:
        return []
    if study in papers.TABLES:
        paths += _save_tables(papers.TABLES[study](results, rows), folder, study, style)
    if study in papers.FIGURES:
        with theme(style):
            paths += _save_figure(papers.FIGURES[study](results, rows), folder, study)
    if study not in papers.TABLES or study == "scuttle":  # whose own table leaves out its sweeps and extensions
        blocks = [block for _, block in rows.groupby(["dataset", "backbone"], sort=False)]
        found = [table for block in blocks for table in tables.tables(results, block, style == "paper", of_study=True)]
        paths += _save_tables(found, folder / EXTRA, study, style)
    return paths


def study_tables(results: Results, name: str) -> list[Table]:
    """The tables of one of the papers' studies, or of the `claims`, for a notebook to display."""
    if name == "claims":
        return claims.tables(results)
    if name not in papers.TABLES:
        raise unknown("study", name, ["claims", *papers.TABLES])
    rows = matching(results.table, study=name)
    return papers.TABLES[name](results, rows) if len(rows) else []


def draw(results: Results, name: str, dataset: str, folder: str | Path, style: str = "screen") -> list[Path]:
    """Write the tables and the figure of one name, as far as there are results for them.

    An experiment, such as `comparison`, is drawn with every row that it has on `dataset`. A study, such as
    `table1`, and the `claims` are drawn from the rows of their studies, and take "" as their `dataset`.
    """
    folder, stem = Path(folder).expanduser(), file_name(name, dataset)
    if style not in STYLES:
        raise unknown("style", style, STYLES)
    if name == "claims":
        return _save_tables(claims.tables(results), folder, name, style)
    if name == "search":
        return _save_tables(arrays.search(results, dataset), folder, stem, style)
    if name in ARRAY_FIGURES:
        with theme(style):
            return _save_figure(ARRAY_FIGURES[name](results, dataset), folder, stem)
    if name in tables.SUBJECTS and (dataset or name not in papers.TABLES):  # `scuttle` is a study too
        return _draw_rows(results, results.select(name, dataset), folder, stem, style)
    studies = {*papers.TABLES, *results.table["study"]} - {""}
    if name in studies:
        return _draw_study(results, name, folder, style)
    raise unknown("figure", name, {*OF_ARRAYS, *tables.SUBJECTS, *studies, "claims"})


def show(results: Results, name: str, dataset: str, rows: pd.DataFrame | None = None, save: bool = True) -> None:
    """In a notebook: display one figure or table, and save it beside the results.

    Given `rows`, it displays those alone. The saved files have them, and the folder's other rows too.
    """
    with TemporaryDirectory() as scratch:
        paths, others = draw(results, name, dataset, results.folder if save else scratch), 0
        if rows is not None:
            others = len(evaluations(results.select(name, dataset))) - len(evaluations(rows))
        if rows is not None and others > 0:
            paths = _draw_rows(results, rows, Path(scratch), name, "screen")
        for path in paths:
            if path.suffix == ".md":
                display(Markdown(path.read_text(encoding="utf-8")))
            elif path.suffix == ".png":
                display(Image(path.read_bytes(), retina=True, alt=f"The figure of {name} on {dataset}"))
        if save and others > 0:
            print(f"{file_name(name, dataset)}.md has these evaluations, beside {others} more that this folder holds.")


def redraw(results: Results, folder: str | Path, style: str = "screen") -> list[Path]:
    """Write every figure and table: each study's, and those of the rows that belong to no study."""
    table, folder = results.table, Path(folder).expanduser()
    if table.empty:
        raise InputError(f"{results.folder} holds no results.csv with rows. `fslib run --out DIR` makes one.")
    paths = draw(results, "claims", "", folder, style)
    studies = [study for study in table["study"].unique() if study]
    for study in studies:
        paths += _draw_study(results, study, folder, style)
    for dataset in table["dataset"].unique():
        for name in tables.SUBJECTS:
            paths += _draw_rows(
                results, results.select(name, dataset, study=""), folder, file_name(name, dataset), style
            )
        for name in OF_ARRAYS:
            paths += draw(results, name, dataset, folder / EXTRA if studies else folder, style)
    return paths
