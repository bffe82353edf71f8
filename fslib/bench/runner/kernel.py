"""Executing one notebook through papermill."""

import logging
import os
import sys
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from fslib.errors import InputError


class OwnKernel(AsyncKernelManager):
    """A kernel on this interpreter, whichever kernels are registered."""

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))


def execute(path: Path, folder: Path, parameters: dict[str, Any], label: str) -> None:
    """Execute a notebook into `folder`/notebooks. It replaces an earlier copy only if it ran to its end."""
    print(f"Running {label}", file=sys.stderr)
    (folder / "notebooks").mkdir(parents=True, exist_ok=True)
    unfinished = folder / f"{path.stem}.unfinished.ipynb"
    logging.getLogger("papermill").setLevel(logging.ERROR)  # it would warn of each setting that the cell doesn't list
    try:
        notebook = papermill.execute_notebook(
            nbformat.read(path, 4),
            str(unfinished).replace("{", "{{").replace("}", "}}"),  # papermill fills in braces
            parameters,
            kernel_name="python3",
            kernel_manager_class=OwnKernel,
            extra_arguments=["--IPKernelApp.log_level=CRITICAL", "--HistoryManager.enabled=False"],
            progress_bar=False,
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        where = "" if error.ename == "InputError" else f"{error.ename} in {unfinished}, cell {error.exec_count}: "
        raise InputError(f"{where}{error.evalue}") from error
    except DeadKernelError as error:
        raise InputError(f"The kernel of {path.stem} died, perhaps for lack of memory.") from error
    # papermill takes an interrupt or a `sys.exit` for a good end.
    if any(cell.cell_type == "code" and cell.source.strip() and not cell.execution_count for cell in notebook.cells):
        raise InputError(f"{path.stem} stopped before its last cell. The same command resumes.")
    nbformat.write(notebook, temporary := folder / f"{os.getpid()}.tmp")  # another run may share `unfinished`
    temporary.replace(folder / "notebooks" / path.name)
    unfinished.unlink(missing_ok=True)
