"""Every figure and table, drawn from stored results alone."""

from collections.abc import Callable
from pathlib import Path

from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from fslib.core import store
from fslib.errors import InputError, unknown
from fslib.report import claims, plots, scuttle, tables
from fslib.report.markup import Table
from fslib.results import Results, file_name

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


def _save_tables(found: list[Table], folder: Path, stem: str) -> list[Path]:
    texts = {"md": [table.markdown() for table in found], "tex": [table.latex() for table in found]} if found else {}
    for suffix, parts in texts.items():
        with store.atomic(folder / f"{stem}.{suffix}") as temporary:
            temporary.write_text("\n".join(parts), encoding="utf-8")
    return [folder / f"{stem}.{suffix}" for suffix in texts]


def _save_figure(figure: Figure, folder: Path, stem: str) -> list[Path]:
    for suffix, undated in {"png": {"Software": None}, "pdf": {"CreationDate": None}}.items():
        with store.atomic(folder / f"{stem}.{suffix}") as temporary:
            figure.savefig(temporary, format=suffix, metadata=undated)
    return [folder / f"{stem}.png", folder / f"{stem}.pdf"]


def draw(results: Results, name: str, dataset: str, folder: Path) -> list[Path]:
    """Write the tables and the figure of one name, as far as there are results for them."""
    if name == "claims":
        return _save_tables(claims.tables(results, dataset), folder, name)
    if name not in FIGURES | TABLES:
        raise unknown("figure", name, [*FIGURES, *TABLES, "claims"])
    paths = _save_tables(TABLES[name](results, dataset) if name in TABLES else [], folder, file_name(name, dataset))
    with plots.theme():
        if name in FIGURES and (figure := FIGURES[name](results, dataset)):
            paths += _save_figure(figure, folder, file_name(name, dataset))
    return paths


def show(results: Results, name: str, dataset: str) -> None:
    """In a notebook: draw one figure or table, save it beside the results, and display it."""
    for path in draw(results, name, dataset, results.folder):
        if path.suffix == ".md":
            display(Markdown(path.read_text(encoding="utf-8")))
        elif path.suffix == ".png":
            display(Image(path.read_bytes(), retina=True, alt=name))


def redraw(results: Results, folder: Path) -> list[Path]:
    """Write every figure and table."""
    datasets = list(dict.fromkeys(results.table["dataset"]))
    if not datasets:
        raise InputError(f"{results.folder} holds no results.csv with rows. `fslib run --out DIR` makes one.")
    jobs = [(name, dataset) for dataset in datasets for name in FIGURES | TABLES]
    jobs += [("comparison", dataset) for dataset in PAPER_DATASETS if dataset not in datasets]
    jobs += [("scuttle", dataset) for dataset in scuttle.DATASETS if dataset not in datasets]
    jobs += [("claims", claims.subject(results))]
    return [path for name, dataset in jobs for path in draw(results, name, dataset, folder)]
