"""Executing notebooks through papermill."""

import logging
import os
import sys
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import nbformat
import papermill
import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from fslib.bench import progress
from fslib.errors import InputError


class OwnKernel(AsyncKernelManager):
    """A kernel on this interpreter, whichever kernels are registered."""

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))

    async def start_kernel(self, **named: Any) -> None:  # type: ignore[override]
        logging_to_file = {} if progress.is_watched() else {progress.LOGGING: "1"}
        await super().start_kernel(**named | {"env": os.environ | logging_to_file})


@contextmanager
def in_run(name: str) -> Iterator[None]:
    """Notebooks that run inside this retrain each stage once between them."""
    os.environ["FSLIB_RUN"] = name
    try:
        yield
    finally:
        del os.environ["FSLIB_RUN"]


def execute(path: Path, folder: Path, parameters: dict[str, Any], quiet: bool = False) -> None:
    """The executed copy takes the place of an earlier one only if it ran to its end. `quiet` hides its progress."""
    target = folder / f"{path.stem}.{uuid.uuid4().hex[:8]}.running.ipynb"  # another run may share the folder
    unfinished = folder / "unfinished" / path.name
    try:
        _execute(path, target, unfinished, parameters, quiet)
        target.replace(folder / "notebooks" / path.name)
        unfinished.unlink(missing_ok=True)
    finally:
        if target.exists():
            unfinished.parent.mkdir(exist_ok=True)
            target.replace(unfinished)


def _execute(path: Path, target: Path, unfinished: Path, parameters: dict[str, Any], quiet: bool) -> None:
    logging.getLogger("papermill").setLevel(logging.ERROR)  # it would warn of each setting that the cell doesn't list
    try:
        notebook = papermill.execute_notebook(
            nbformat.read(path, 4),
            str(target).replace("{", "{{").replace("}", "}}"),  # papermill fills in braces
            parameters,
            kernel_name="python3",
            kernel_manager_class=OwnKernel,
            extra_arguments=["--IPKernelApp.log_level=CRITICAL", "--HistoryManager.enabled=False"],
            progress_bar=False,
            stderr_file=None if quiet else sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        where = "" if error.ename == "InputError" else f"{error.ename} in {unfinished}, cell {error.exec_count}: "
        raise InputError(f"{where}{error.evalue}") from error
    except DeadKernelError as error:
        raise InputError(
            f"The kernel of {path.stem} died, perhaps for lack of memory. The same command resumes."
        ) from error
    # papermill takes an interrupt or a `sys.exit` for a good end.
    if any(cell.cell_type == "code" and cell.source.strip() and not cell.execution_count for cell in notebook.cells):
        raise InputError(f"{path.stem} stopped before its last cell. The same command resumes.")


@dataclass(frozen=True)
class Job:
    label: str
    notebook: Path
    folder: Path
    parameters: dict[str, Any]


def execute_all(jobs: Sequence[Job], run: str, side_by_side: bool) -> list[str]:
    """Execute every job, whichever fail. Gives each one's error, or an empty text if it ran to its end.

    Small networks can't use several cores, so jobs that have only those may go `side_by_side`. Under one `run`, the
    kernels retrain each stage once between them.
    """
    import torch  # not in the workers, which would take seconds longer to start

    cores = torch.get_num_threads()
    workers = min(cores, len(jobs)) if side_by_side else 1
    environment = {"FSLIB_RUN": run, "OMP_NUM_THREADS": str(cores // workers)}
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        try:
            return list(pool.map(partial(_execute_in_worker, environment, workers > 1), jobs))
        except KeyboardInterrupt:
            stop_workers()
            raise


def stop_workers() -> None:
    """After an interrupt, or a worker would go on to its next job."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def _execute_in_worker(environment: dict[str, str], quiet: bool, job: Job) -> str:
    os.environ.update(environment)
    print(f"Running {job.label}", file=sys.stderr)
    try:
        execute(job.notebook, job.folder, job.parameters, quiet)
    except InputError as error:
        return str(error)
    return ""
