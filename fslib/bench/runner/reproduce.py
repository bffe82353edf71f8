"""Rerun studies through their notebooks, gather their rows, and check them against a reference."""

import shutil
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fslib.bench import report, store
from fslib.bench.datasets import known, prepared
from fslib.bench.notebook.plans import Planned
from fslib.bench.report import page
from fslib.bench.report.markup import Table
from fslib.bench.results import Results, as_cell
from fslib.bench.results.merging import copy_arrays
from fslib.bench.results.rows import STUDY
from fslib.bench.results.table import copy_rows
from fslib.bench.runner import agreement, dry_run, kernel
from fslib.bench.runner.studies import Run
from fslib.bench.shipped import SHIPPED
from fslib.errors import InputError, notice

UNFINISHED = "unfinished.txt"  # names a reproduction until it ends, so that the same command resumes it


def reproduce(
    runs: Sequence[Run], depth: str, seeds: int, folder: Path, reference: Results
) -> tuple[pd.DataFrame, int]:
    """Write results.csv, check.csv, the tables and report.html. Gives the check, and the number of runs that failed."""
    if folder.resolve() in (reference.folder.resolve(), (SHIPPED / "figures").resolve()):
        raise InputError(f"{folder} holds the reference, which a rerun never writes over. Name another with --out.")
    if reference.table.empty:
        raise InputError(f"{reference.folder} holds no results.csv with rows, so it can't be the reference.")
    expected = reference.table[reference.table[STUDY].isin([run.study for run in runs])]
    results = Results(folder)
    results.table  # noqa: B018  (someone else's results.csv is refused before any work)

    needs = {run: need for run in runs if (need := _need(run, depth))}
    errors = _execute([run for run in runs if run not in needs], depth, seeds, folder)
    rerun = _gather([run for run in runs if run not in needs and run not in errors], folder)
    lines = agreement.check(expected, rerun, depth, needs, errors)

    with store.atomic(folder / "check.csv") as temporary:
        texts = {column: lines[column].map(as_cell) for column in ("study", "row", "note")}
        lines.assign(**texts).to_csv(temporary, index=False, lineterminator="\n")
    if len(results.table):
        report.redraw(results, folder)
    _write_page(lines, list(rerun[STUDY].unique()), depth, folder, reference)
    if not errors:
        (folder / UNFINISHED).unlink(missing_ok=True)
    return lines, len(errors)


def rehearse(runs: Sequence[Run], depth: str, seeds: int, folder: Path) -> str:
    """The text of `--dry-run`."""
    name = _run_name(folder) if (folder / UNFINISHED).exists() else uuid.uuid4().hex
    plans: dict[str, list[Planned]] = {}
    skipped = []
    for run in runs:
        if need := _need(run, depth):
            skipped.append(f"{run} is not rerun: {need}.")
        else:
            planned = dry_run.planned_by(run.notebook, _parameters(run, depth, seeds, folder), name)
            plans.setdefault(run.study, []).extend(planned)
    return "\n".join([*dict.fromkeys(skipped), dry_run.report(plans)])


def _need(run: Run, depth: str) -> str:
    """What a run lacks to start at this depth. It is empty if it can."""
    if depth not in run.depths:
        return f"it needs the images of {run.dataset}, and --from {' or '.join(run.depths)}"
    if depth != "features" and run.dataset in known.KNOWN and run.dataset not in prepared.ready():
        return f"it needs the images: fslib prepare PATH --name {run.dataset}"
    return ""


def _folder(run: Run, folder: Path) -> Path:
    return folder / "studies" / run.name


def _run_name(folder: Path) -> str:
    """Under one name, each stage is trained once. After an edit of fslib's code, nothing is resumed."""
    path = folder / UNFINISHED
    if not path.exists():
        path.write_text(uuid.uuid4().hex, encoding="utf-8")
    source = b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[2].rglob("*.py")))
    return store.digest(path.read_bytes() + source)


def _parameters(run: Run, depth: str, seeds: int, folder: Path) -> dict[str, Any]:
    changes = {"out": str(_folder(run, folder).absolute()), "seeds": min(seeds, run.settings.seeds), "retrain": True}
    return run.parameters | changes | ({} if depth == "scratch" else {"start_from": depth})


def _execute(runs: list[Run], depth: str, seeds: int, folder: Path) -> dict[Run, str]:
    """Run the notebooks, and give the error of each that failed. Only a backbone can use several cores at once."""
    folder.mkdir(parents=True, exist_ok=True)
    jobs = []
    for run in runs:
        own = _folder(run, folder).absolute()
        shutil.rmtree(own, ignore_errors=True)
        (own / "notebooks").mkdir(parents=True)
        jobs.append(kernel.Job(str(run), run.notebook, own, _parameters(run, depth, seeds, folder)))
    errors = kernel.execute_all(jobs, _run_name(folder), side_by_side=depth == "features") if jobs else []
    for job, error in zip(jobs, errors, strict=True):
        if error:
            notice(f"{job.label} failed: {error}")
    return {run: f"its notebook failed: {error}" for run, error in zip(runs, errors, strict=True) if error}


def _gather(runs: list[Run], folder: Path) -> pd.DataFrame:
    """Mark the runs' rows with their study, and put them in place of earlier reruns of them. Gives those rows."""
    results = Results(folder)
    found = [(Results(_folder(run, folder)), run.study) for run in runs]
    tables = [source.table.assign(**{STUDY: study}) for source, study in found]
    rerun = pd.concat([results.table[:0], *tables], ignore_index=True)
    outdated = outdated_by(rerun, results)
    for (source, _), rows in zip(found, tables, strict=True):
        copy_rows(rows, source, results, outdated)
        copy_arrays(source, results)
        outdated = []
    return rerun


def outdated_by(rows: pd.DataFrame, results: Results) -> list[int]:
    """The rows of a folder that these measure again."""
    new = agreement.by_label(rows)
    return [index for key, old in agreement.by_label(results.table).items() if key in new for index in old.index]


def _check_tables(lines: pd.DataFrame) -> list[Table]:
    """The numbers that were rerun, with those that disagree first. Then the others, counted by what they need."""
    is_skipped = lines["rerun"].isna() & lines["agrees"].isna()
    shown = lines[~is_skipped].sort_values("agrees", key=lambda agrees: agrees.ne(False), kind="stable")
    numbers = {name: shown[name].map("{:.2f}".format, na_action="ignore") for name in ("reference", "rerun")}
    cells = shown.assign(**numbers, agrees=shown["agrees"].map({True: "yes", False: "NO"})).astype(object).fillna("")
    skipped = lines[is_skipped].groupby(["study", "note"], sort=False).size().reset_index(name="rows")
    found = [
        Table("Rerun.", cells.loc[:, cells.ne("").any()], "Percent right, as the mean over the same seeds."),
        Table("Not rerun.", skipped, "check.csv lists each row. fslib reproduce --list gives the costs."),
    ]
    return [table for table in found if len(table.cells)]


def _write_page(lines: pd.DataFrame, studies: list[str], depth: str, folder: Path, reference: Results) -> None:
    outcome = f"From {depth}: {agreement.summary(lines)}"
    sections = {
        "Findings": page.findings(reference),
        "The check": page.of_tables(_check_tables(lines)),
        "The rerun": page.of_studies(Results(folder), studies),
    }
    page.write_sections(sections, outcome, folder / "report.html")


def tell(lines: pd.DataFrame) -> None:
    """Print the outcome, each row that disagrees, and what the others need."""
    print(agreement.summary(lines))
    if len(wrong := agreement.disagreeing(lines)):
        print(wrong.drop(columns="agrees").to_string(index=False, na_rep=""))
    skipped = lines[lines["note"].str.startswith("not rerun")]
    for (study, note), rows in skipped.groupby(["study", "note"], sort=False):
        print(f"{study}: {len(rows)} rows {note}", file=sys.stderr)
