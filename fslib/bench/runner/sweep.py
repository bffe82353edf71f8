"""Measuring the configurations of a sweep, in any order and from any number of processes that share a folder."""

import os
import uuid
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from fslib.bench import hardware, pipeline, semi, store
from fslib.bench.config import in_one_run
from fslib.bench.experiment import resolve
from fslib.bench.notebook.plans import check
from fslib.bench.progress import notice
from fslib.bench.report.markup import Table
from fslib.bench.results import Results
from fslib.bench.results.compare import QUESTION, key_of, minus
from fslib.bench.results.evaluation import Evaluation
from fslib.bench.results.rows import write_csv
from fslib.bench.results.table import evaluations_of, locked
from fslib.bench.runner import dry_run, jobs
from fslib.bench.runner.grid import Configuration
from fslib.bench.semi.pipeline import code_of
from fslib.bench.semi.training import new_network
from fslib.errors import InputError

NOTE = (
    "Accuracy in percent, with its 95% interval. Each difference is paired with the best configuration that "
    "met the same episodes, and its interval covers the seeds too. The best of many is flattered by its luck."
)


def _outcome_file(configuration: Configuration, folder: Path) -> Path:
    """Named by the settings, so that an edited grid finds what it shares with the last one."""
    name = store.digest([configuration.kind, sorted(map(repr, configuration.values.items()))])
    return folder / "sweep" / f"{name}.json"


def _code(configuration: Configuration) -> str:
    """The digest of the code that a configuration would run now. It is empty if that code fails."""
    s: Any = configuration.settings()
    with suppress(InputError), redirect_stderr(StringIO()):  # its notices were given when it ran
        if configuration.kind == "semi":
            return code_of(s, new_network(s, 2))
        return resolve(s).code("scores")
    return ""


def _measure(configuration: Configuration, folder: Path) -> None:
    hardware.keep_pages()
    s: Any = in_one_run(configuration.settings(), os.environ.get("FSLIB_RUN"))
    is_semi = configuration.kind == "semi"
    scores = (semi.measure if is_semi else pipeline.measure)(s, configuration.protocols())
    rows = Results(folder).add("scuttle" if is_semi else "comparison", scores)
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    store.write_record(_outcome_file(configuration, folder), {"rows": records, "code": scores[0].code})


def _measure_in_worker(configuration: Configuration, folder: Path) -> None:
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))  # torch was imported before that was set
    _measure(configuration, folder)


def run(configurations: Sequence[Configuration], folder: Path, workers: int, index: int | None) -> int:
    """Measure all configurations, or that of one `index` in this process. Returns how many failed."""
    Results(folder).table  # noqa: B018  (someone else's results.csv is refused before any work)
    faults = [jobs.attempt(each.settings) for each in configurations if index in (None, each.index)]
    if index is None:
        if all(faults):
            raise InputError(faults[0])
        work = [partial(_measure_in_worker, each, folder) for each in configurations]
        outcomes: Any = jobs.run_all(work, workers, uuid.uuid4().hex, [__name__, "torch._dynamo"])
    elif not faults[0] and configurations[index].settings().retrain:
        raise InputError("With retrain, every index would train the shared backbone again. Use an empty FSLIB_HOME.")
    else:
        outcomes = [(index, jobs.attempt(partial(_measure, configurations[index], folder)))]
    failures = 0
    for number, error in outcomes:
        notice(f"{configurations[number]} {f'failed: {error}' if error else 'is done.'}")
        if error:
            store.write_record(_outcome_file(configurations[number], folder), {"error": error})
            failures += 1
    return failures


def rehearse(configurations: Sequence[Configuration], name: str) -> str:
    """The text of `--dry-run`."""
    planned = []
    for each in configurations:
        try:
            planned += check(in_one_run(each.settings()), protocols=each.protocols())
        except InputError as error:
            notice(f"{each} would fail: {error}")
    if not planned:
        raise InputError("No configuration could run.")
    return dry_run.report({name: planned})


def _evaluations(configuration: Configuration, results: Results, codes: dict[str, str]) -> list[Evaluation] | str:
    """A configuration's evaluations, or why it has none. `codes` remembers the digests of the current code."""
    with suppress(FileNotFoundError, ValueError, KeyError):  # running it again mends its record
        outcome = store.read_record(_outcome_file(configuration, results.folder))
        if "error" in outcome:
            return f"failed: {outcome['error']}"
        if code := outcome.get("code"):
            if (key := repr([code, *map(configuration.values.get, ("method", "backbone"))])) not in codes:
                codes[key] = _code(configuration)
            if code != codes[key]:
                return "not run since its code changed"
        evaluations = evaluations_of(outcome["rows"], results)
        if all(each.scores.size for each in evaluations):
            return evaluations
    return "not finished"


def _table(configurations: Sequence[Configuration], results: Results) -> Table:
    codes: dict[str, str] = {}
    found = [_evaluations(each, results, codes) for each in configurations]
    measured = [(index, each) for index, some in enumerate(found) if isinstance(some, list) for each in some]
    by_accuracy = sorted(measured, key=lambda pair: (pair[1].scores.mean(), -pair[0]))  # the first wins a tie
    best = {key_of(each, QUESTION): (index, each) for index, each in by_accuracy}

    lines = []
    for configuration, some in zip(configurations, found, strict=True):
        line = {"index": str(configuration.index)} | configuration.cells
        if isinstance(some, str):
            lines.append(line | {"note": some})
            continue
        for each in some:
            index, leader = best[key_of(each, QUESTION)]
            numbers = {"protocol": each.identity["protocol"], "seeds": len(each.rows), "accuracy": each.accuracy}
            numbers |= {"best": index, "minus best": "" if each is leader else minus(each, leader), "note": ""}
            lines.append(line | {name: str(value) for name, value in numbers.items()})
    cells = pd.DataFrame(lines).fillna("")
    splits = " and ".join(sorted({each.identity["split"] for _, each in measured})) or "no"
    caption = f"{len(dict(measured))} of {len(found)} configurations, measured on {splits} data."
    return Table(caption, cells[[*cells.columns.drop("note"), "note"]], NOTE)


def write_table(configurations: Sequence[Configuration], folder: Path) -> Table:
    """Write sweep.md and sweep.csv. Under the lock, the last process to end sees every row."""
    with locked(folder):
        table = _table(configurations, Results(folder))
        with store.atomic(folder / "sweep.md") as temporary:
            temporary.write_text(table.markdown(), encoding="utf-8")
        write_csv(table.cells, folder / "sweep.csv")
    return table
