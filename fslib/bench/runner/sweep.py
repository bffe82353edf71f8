"""Measuring the configurations of a sweep, in any order and from any number of processes that share a folder."""

import multiprocessing
import os
import sys
import uuid
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from fslib.bench import pipeline, progress, semi, store
from fslib.bench.config import in_one_run
from fslib.bench.report.markup import Table
from fslib.bench.results import Results, as_cell
from fslib.bench.results.compare import Evaluation, evaluations_of
from fslib.bench.results.table import locked
from fslib.bench.runner import kernel
from fslib.bench.runner.grid import Configuration
from fslib.bench.settings import Settings
from fslib.errors import InputError, notice

NOTE = (
    "Percent right, with the 95% interval over episodes. Each difference is paired with the best configuration that "
    "met the same episodes, and its interval covers the seeds too. The best of many is flattered by its luck."
)


def _outcome_file(configuration: Configuration, folder: Path) -> Path:
    """Named by the settings, so that an edited grid finds what it shares with the last one."""
    return (
        folder / "sweep" / f"{store.digest([configuration.kind, sorted(map(repr, configuration.values.items()))])}.json"
    )


def _measure(configuration: Configuration, folder: Path, run: str) -> dict[str, Any]:
    s = in_one_run(configuration.settings, run)
    if isinstance(s, Settings):
        rows = Results(folder).add("comparison", pipeline.measure(s, configuration.protocols))
    else:
        assert isinstance(s, semi.Settings)
        rows = Results(folder).add("scuttle", semi.measure(s, configuration.protocols))
    return {"rows": rows.astype(object).where(rows.notna(), None).to_dict("records")}


def _attempt(configuration: Configuration, folder: Path, run: str) -> dict[str, Any]:
    try:
        return _measure(configuration, folder, run)
    except Exception as error:  # the other configurations go on
        return {"error": str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"}


def _record(configuration: Configuration, folder: Path, outcome: dict[str, Any]) -> bool:
    store.write_record(_outcome_file(configuration, folder), outcome)
    notice(f"{configuration} failed: {outcome['error']}" if "error" in outcome else f"{configuration} is done.")
    return "error" not in outcome


def run_one(configuration: Configuration, folder: Path) -> bool:
    """One index of a job array, in this process. Says whether it succeeded."""
    return _record(configuration, folder, _attempt(configuration, folder, uuid.uuid4().hex))


def _start_worker(environment: dict[str, str], threads: int) -> None:
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(threads)


def run_all(configurations: Sequence[Configuration], folder: Path, jobs: int) -> bool:
    """Each configuration has a process of its own, so that a crash costs no other. Says whether all succeeded."""
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload([__name__, "torch._dynamo"])  # imported once. Every optimiser needs the second
    environment = os.environ | ({progress.LOGGING: "1"} if jobs > 1 else {})
    run, threads = uuid.uuid4().hex, max(1, torch.get_num_threads() // jobs)

    def in_process(configuration: Configuration) -> bool:
        try:
            with ProcessPoolExecutor(1, context, _start_worker, (environment, threads)) as process:
                outcome = process.submit(_attempt, configuration, folder, run).result()
        except BrokenProcessPool:
            outcome = {"error": "Its process died, perhaps for lack of memory."}
        return _record(configuration, folder, outcome)

    with ThreadPoolExecutor(jobs) as pool:
        try:
            return all(list(pool.map(in_process, configurations)))
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            kernel.stop_workers()
            raise


def _found(configuration: Configuration, results: Results) -> list[Evaluation] | str:
    """A configuration's evaluations, or why it has none."""
    with suppress(FileNotFoundError, ValueError, KeyError):  # running it again mends its record
        outcome = store.read_record(_outcome_file(configuration, results.folder))
        if "error" in outcome:
            return f"failed: {outcome['error']}"
        evaluations = evaluations_of(outcome["rows"], results)
        if all(each.scores.size for each in evaluations):
            return evaluations
    return "not finished"


def table(configurations: Sequence[Configuration], folder: Path) -> Table:
    results = Results(folder)
    found = [_found(each, results) for each in configurations]
    measured = [(index, each) for index, some in enumerate(found) if isinstance(some, list) for each in some]
    by_accuracy = sorted(measured, key=lambda pair: (pair[1].scores.mean(), -pair[0]))  # the first wins a tie
    best = {each.question: (index, each) for index, each in by_accuracy}

    lines = []
    for configuration, some in zip(configurations, found, strict=True):
        line = {"index": str(configuration.index)} | configuration.cells
        if isinstance(some, str):
            lines.append(line | {"note": some})
            continue
        for each in some:
            index, leader = best[each.question]
            numbers = {"protocol": each.identity["protocol"], "seeds": len(each.names), "accuracy": each.accuracy}
            numbers |= {"best": index, "minus best": "" if each is leader else each.minus(leader), "note": ""}
            lines.append(line | {name: str(value) for name, value in numbers.items()})
    cells = pd.DataFrame(lines).fillna("")
    cells = cells[[*cells.columns.drop("note"), "note"]]
    splits = " and ".join(sorted({each.identity["split"] for _, each in measured})) or "no"
    finished = sum(isinstance(some, list) for some in found)
    return Table(f"{finished} of {len(found)} configurations, measured on {splits} data.", cells, NOTE)


def write_table(configurations: Sequence[Configuration], folder: Path) -> Table:
    """sweep.md and sweep.csv, of all that has finished. Under the lock, the last process to end sees every row."""
    with locked(folder):
        found = table(configurations, folder)
        with store.atomic(folder / "sweep.md") as temporary:
            temporary.write_text(found.markdown(), encoding="utf-8")
        with store.atomic(folder / "sweep.csv") as temporary:
            found.cells.map(as_cell).to_csv(temporary, index=False, lineterminator="\n")
    return found
