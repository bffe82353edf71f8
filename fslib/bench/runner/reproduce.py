"""Rerun studies through their notebooks, gather their rows, and check them against a reference."""

import shutil
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from fslib.bench import report, store
from fslib.bench.datasets import known, prepared
from fslib.bench.progress import notice
from fslib.bench.report import page
from fslib.bench.results import Results
from fslib.bench.results.merging import copy_arrays
from fslib.bench.results.rows import STUDY, write_csv
from fslib.bench.results.table import copy_rows, filled_table
from fslib.bench.runner import agreement, dry_run, jobs, kernel
from fslib.bench.runner.studies import Run
from fslib.bench.shipped import SHIPPED
from fslib.errors import InputError


class Reproduction:
    """The rerun of some studies' `runs` from a `depth`, with at most `seeds` seeds, into a `folder`."""

    def __init__(self, runs: Sequence[Run], depth: str, seeds: int, folder: Path) -> None:
        self.depth, self.seeds, self.folder = depth, seeds, folder
        self.skipped = {run: need for run in runs if (need := _need(run, depth))}
        self.runs = [run for run in runs if run not in self.skipped]
        self.unfinished = folder / "unfinished.txt"  # names the reproduction until it ends, so that it can resume

    def run(self, reference: Results) -> tuple[pd.DataFrame, int]:
        """Write results.csv, check.csv, the tables and report.html. Returns the check, and how many runs failed."""
        folder, results = self.folder, Results(self.folder)
        if folder.resolve() in (reference.folder.resolve(), (SHIPPED / "figures").resolve()):
            raise InputError(f"{folder} holds the reference, which a rerun never writes over. Name another with --out.")
        filled_table(reference)
        rerun = results.table[:0]  # someone else's results.csv is refused before any work

        failed = self._execute()
        sources = [(Results(self._folder(run)), run.study) for run in self.runs if run not in failed]
        found = [(source, source.table.assign(**{STUDY: study})) for source, study in sources]
        rerun = pd.concat([rerun, *(rows for _, rows in found)], ignore_index=True)
        for number, (source, rows) in enumerate(found):
            copy_rows(rows, source, results, [] if number else outdated_by(rerun, results))
            copy_arrays(source, results)

        lines = agreement.check(reference, rerun, self.depth, self.runs, self.skipped, failed)
        write_csv(lines, folder / "check.csv")
        if len(results.table):
            report.redraw(results, folder)
        sections = {
            "Findings": page.findings(reference),
            "The check": page.of_tables(agreement.tables(lines)),
            "The rerun": page.of_studies(results, list(rerun[STUDY].unique())),
        }
        page.write_sections(sections, f"From {self.depth}: {agreement.summary(lines)}", folder / "report.html")
        if not failed:
            self.unfinished.unlink(missing_ok=True)
        return lines, len(failed)

    def rehearse(self) -> str:
        """The text of `--dry-run`."""
        name = self._name() if self.unfinished.exists() else None
        plans: dict[str, list[Any]] = {run.study: [] for run in self.runs}
        for run in self.runs:
            plans[run.study] += dry_run.planned_by(run.notebook, self._parameters(run), name)
        skipped = dict.fromkeys(f"{run} is not rerun: {need}." for run, need in self.skipped.items())
        return "\n".join([*skipped, *(f"Cost of {run}: {run.cost}." for run in self.runs), dry_run.report(plans)])

    def _folder(self, run: Run) -> Path:
        return self.folder.absolute() / "studies" / f"{run.study}-{run.number}"

    def _name(self) -> str:
        """Under one name, each stage is trained once. After an edit of fslib's code, nothing is resumed."""
        source = b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[2].rglob("*.py")))
        return store.digest(self.unfinished.read_bytes() + source)

    def _parameters(self, run: Run) -> dict[str, Any]:
        changes = {"out": str(self._folder(run)), "seeds": min(self.seeds, run.settings.seeds), "retrain": True}
        return run.parameters | changes | ({} if self.depth == "scratch" else {"start_from": self.depth})

    def _execute(self) -> dict[Run, str]:
        """Run the notebooks, and return the error of each that failed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.unfinished.exists():
            self.unfinished.write_text(uuid.uuid4().hex, encoding="utf-8")
        work, failed = [], {}
        for run in self.runs:
            shutil.rmtree(self._folder(run), ignore_errors=True)
            work.append(partial(kernel.execute, run.notebook, self._folder(run), self._parameters(run), str(run)))
        workers = torch.get_num_threads() if self.depth == "features" else 1  # only a backbone can use several cores
        for index, error in jobs.run_all(work, workers, self._name(), [kernel.__name__]):
            if error:
                notice(f"{self.runs[index]} failed: {error}")
                failed[self.runs[index]] = f"its notebook failed: {error}"
        return failed


def _need(run: Run, depth: str) -> str:
    """What a run lacks to start at this depth, if anything."""
    if depth not in run.depths:
        return f"it needs the images of {run.dataset}, and --from {' or '.join(run.depths)}"
    if depth != "features" and run.dataset in known.KNOWN and run.dataset not in prepared.ready():
        return f"it needs the images: fslib prepare PATH --name {run.dataset}"
    return ""


def outdated_by(rows: pd.DataFrame, results: Results) -> list[int]:
    """The rows of a folder that these measure again."""
    new = agreement.by_label(rows)
    return [index for key, old in agreement.by_label(results.table).items() if key in new for index in old.index]
