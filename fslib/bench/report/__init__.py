"""Every figure and table, drawn from stored results alone."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from fslib.bench import store
from fslib.bench.report import arrays, claims, papers, plots, tables
from fslib.bench.report.markup import Table
from fslib.bench.report.names import published, title
from fslib.bench.report.pictures import Drawn, as_image
from fslib.bench.report.style import theme
from fslib.bench.report.tables import accuracy_table
from fslib.bench.report.verdicts import outcome, verdict, with_intervals
from fslib.bench.results import Results
from fslib.bench.results.rows import identities
from fslib.bench.results.table import filled_table, matching
from fslib.errors import unknown

__all__ = ["draw", "outcome", "redraw", "show", "study_tables", "verdict", "with_intervals"]
__all__ += ["accuracy_table", "published", "title"]  # for laying out a table

ARRAY_FIGURES = {each.__name__: each for each in (arrays.training, arrays.edges, arrays.attention, arrays.neighbours)}
OF_ARRAYS = (*ARRAY_FIGURES, "search")
EXTRA = "extra"  # the subfolder for all of the studies' output that is no table or figure of a paper


def _save(found: list[Table], figure: Figure | None, folder: Path, stem: str, style: str) -> list[Path]:
    """Write tables as Markdown and LaTeX, and a figure as PNG and PDF."""
    stem, paths = re.sub(r'[\\/:*?"<>|%\x00-\x1f]', lambda match: f"%{ord(match[0]):02X}", stem), []
    latex = [table.latex(f"tab:{stem}-{number}", style == "paper") for number, table in enumerate(found, 1)]
    for suffix, parts in {"md": [table.markdown() for table in found], "tex": latex}.items():
        if parts:
            paths.append(folder / f"{stem}.{suffix}")
            with store.atomic(paths[-1]) as temporary:
                temporary.write_text("\n".join(parts), encoding="utf-8")
    for suffix, undated in {"png": {"Software": None}, "pdf": {"CreationDate": None}}.items():
        if figure:
            paths.append(folder / f"{stem}.{suffix}")
            with store.atomic(paths[-1]) as temporary:
                figure.savefig(temporary, format=suffix, metadata=undated)
            figure.set_layout_engine(None)  # the layout is slow, and serves both files
    return paths


def _plot(results: Results, rows: pd.DataFrame, style: str) -> Figure:
    titles = style == "paper" or tables.is_study(rows)
    if rows["experiment"].iloc[0] == "layers" and rows["layers"].notna().all():
        return plots.by_layers(results, rows, titles)
    return plots.accuracies(results, rows, titles, style == "paper")


def _save_layout(results: Results, name: str, rows: pd.DataFrame, folder: Path, stem: str, style: str) -> list[Path]:
    shown = papers.laid_out(results, name, rows)
    figure = next((each.figure for each in shown if isinstance(each, Drawn)), None)
    return _save([each for each in shown if isinstance(each, Table)], figure, folder, stem, style)


def _draw_rows(results: Results, rows: pd.DataFrame, folder: Path, style: str) -> list[Path]:
    """The table and the plot of one experiment's rows on one data set."""
    if rows.empty:
        return []
    name, dataset = rows.iloc[0][["experiment", "dataset"]]
    stem = f"{name}-rows-{dataset}" if name in OF_ARRAYS else f"{name}-{dataset}"
    if name in papers.EXPERIMENTS:
        return _save_layout(results, name, rows, folder, stem, style)
    return _save(tables.tables(results, rows, style == "paper"), _plot(results, rows, style), folder, stem, style)


def _draw_arrays(results: Results, name: str, dataset: str, folder: Path, style: str) -> list[Path]:
    if name not in OF_ARRAYS or (stored := results.arrays(name, dataset)) is None:
        return []
    if name == "search":
        return _save([arrays.search(stored, dataset)], None, folder, f"{name}-{dataset}", style)
    return _save([], ARRAY_FIGURES[name](stored, dataset), folder, f"{name}-{dataset}", style)


def _draw_study(results: Results, study: str, folder: Path, style: str) -> list[Path]:
    rows, paths = matching(results.table, study=study), []
    if len(rows) and (name := rows["experiment"].iloc[0]) in papers.EXPERIMENTS:
        return _save_layout(results, name, rows, folder / EXTRA, study, style)
    if study == "table1" and len(rows):
        paths += _save_layout(results, "gap", rows, folder / EXTRA, "gap", style)
    if study in ("claims", *papers.STUDIES):
        figure = _plot(results, rows, style) if study in ("table3", "figure3") and len(rows) else None
        if study == "table1":
            figure = plots.beside_published(results, rows, style == "paper")
        paths += _save(study_tables(results, study), figure, folder, study, style)
    if study not in papers.STUDIES or study == "scuttle":  # whose own table leaves out its sweeps and extensions
        blocks = [block for _, block in rows.groupby(["dataset", "backbone"], sort=False)]
        paths += _save(
            [x for block in blocks for x in tables.tables(results, block)], None, folder / EXTRA, study, style
        )
    return paths


def study_tables(results: Results, name: str) -> list[Table]:
    """The tables of one of the papers' studies, or of the `claims`, for a notebook to display."""
    if name == "claims":
        return claims.tables(results)
    if name not in papers.STUDIES:
        raise unknown("study", name, ["claims", *papers.STUDIES])
    rows = matching(results.table, study=name)
    found = [papers.laid_out(results, name, rows)] if len(rows) else []
    return [table for table in found if len(table.cells)]


def draw(results: Results, name: str, dataset: str, folder: str | Path, style: str = "screen") -> list[Path]:
    """Write the tables and the figure of one name, as far as there are results for them.

    An experiment, such as `comparison`, is drawn with every row that it has on `dataset`. A study, such as
    `table1`, and the `claims` are drawn from the rows of their studies, and take "" as their `dataset`.
    """
    folder, table = Path(folder).expanduser(), results.table
    experiments = {*OF_ARRAYS, *tables.SUBJECTS, *table["experiment"]}
    studies = {"claims", *papers.STUDIES, *table["study"]} - {""}
    with theme(style):
        if name in studies and not (dataset and name in experiments):  # `scuttle` is both
            return _draw_study(results, name, folder, style)
        if name in experiments:
            paths = _draw_arrays(results, name, dataset, folder, style)
            return paths + _draw_rows(results, results.select(name, dataset), folder, style)
    raise unknown("figure", name, experiments | studies)


def show(results: Results, name: str, dataset: str, rows: pd.DataFrame | None = None, save: bool = True) -> None:
    """In a notebook: display one figure or table, and save it beside the results.

    Given `rows`, it displays those alone. The saved files have them, and the folder's other rows too.
    """
    alt = f"The figure of {name} on {dataset}"
    others = set() if rows is None else {*identities(results.select(name, dataset))} - {*identities(rows)}
    if rows is None or not others:
        with TemporaryDirectory() as scratch:
            for path in draw(results, name, dataset, results.folder if save else scratch):
                if path.suffix == ".md":
                    display(Markdown(path.read_text(encoding="utf-8")))
                elif path.suffix == ".png":
                    display(Image(path.read_bytes(), retina=True, alt=alt))
        return
    if len(rows):
        with theme():
            display(*tables.tables(results, rows), as_image(_plot(results, rows, "screen"), alt))
    if save:
        draw(results, name, dataset, results.folder)
        print(f"{name}-{dataset}.md has these evaluations, beside {len(others)} more that this folder holds.")


def redraw(results: Results, folder: str | Path, style: str = "screen") -> list[Path]:
    """Write every figure and table: each study's, and those of the rows that belong to no study."""
    table, folder, paths = filled_table(results), Path(folder).expanduser(), []
    studies = [study for study in table["study"].unique() if study]
    with theme(style):
        for study in ("claims", *studies):
            paths += _draw_study(results, study, folder, style)
        for dataset in table["dataset"].unique():
            for name in matching(table, dataset=dataset, study="")["experiment"].unique():
                paths += _draw_rows(results, results.select(name, dataset, study=""), folder, style)
            for name in OF_ARRAYS:
                paths += _draw_arrays(results, name, dataset, folder / EXTRA if studies else folder, style)
    return paths
