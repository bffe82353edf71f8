"""Run the notebooks in order through papermill, and bind them into one report."""

import logging
import os
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from fslib import semi
from fslib.core.config import Common, of_an_experiment
from fslib.core.shipped import SHIPPED
from fslib.errors import InputError, unknown
from fslib.fewshot.config import Settings

KINDS: dict[str, type[Common]] = {"semi": semi.Settings, "fewshot": Settings}


class OwnKernel(AsyncKernelManager):
    """A kernel on this interpreter, whichever kernels are registered."""

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))


def find(names: Sequence[str]) -> list[Path]:
    """Notebooks by path, name or number. No name means all. A working folder's copies go before the shipped ones."""
    ours = sorted(SHIPPED.glob("notebooks/[0-9][0-9]_*.ipynb"))
    if not Path("results.csv").exists():  # in a run's folder, notebooks/ holds executed copies
        ours = [local if (local := Path("notebooks", path.name)).is_file() else path for path in ours]
    known = {alias: path for path in ours for alias in (path.name, path.stem, path.name[:2], path.name[1])}
    for name in names:
        if name not in known and not (name.endswith(".ipynb") and Path(name).is_file()):
            raise unknown("notebook", name, [path.stem for path in ours])
    return [Path(name) if Path(name).is_file() else known[name] for name in names] or ours


def _kind(path: Path) -> str:
    return "semi" if "n_labels" in papermill.inspect_notebook(str(path)) else "fewshot"


def accepted(path: Path) -> set[str]:
    """A notebook's parameters. One whose metadata has `fslib.all_settings_but` takes the other settings too."""
    declared, metadata = set(papermill.inspect_notebook(str(path))), nbformat.read(path, 4).metadata
    if (excepted := metadata.get("fslib", {}).get("all_settings_but")) is None:
        return declared
    return declared | (of_an_experiment(KINDS[_kind(path)]) - set(excepted))


def _checked(paths: list[Path], given: Mapping[str, Any]) -> tuple[dict[Path, dict[str, Any]], Common]:
    """Each notebook's parameters as typed values, so that `false` is False, and the settings that they all share."""
    takes = {path: accepted(path) for path in paths}
    for name in given.keys() - {"profile", "out"}:
        if not any(name in names for names in takes.values()):
            raise unknown("parameter", name, set().union(*takes.values()))
    values: dict[Path, dict[str, Any]] = {}
    for label, kind in KINDS.items():
        if own := [path for path in paths if _kind(path) == label]:
            wanted = {"profile", "out"}.union(*(takes[path] for path in own)) & set(kind.model_fields)
            s = kind.of(**{name: given[name] for name in given if name in wanted})
            typed = {**given, **s.pick(*wanted & set(given))}
            values |= {path: {name: typed[name] for name in given if name in takes[path]} for path in own}
    return values, s


def run(names: Sequence[str], profile: str, out: str | None, parameters: Mapping[str, Any]) -> Path:
    """Execute notebooks and return the report's path. Every parameter is checked before a kernel starts."""
    paths = find(names)
    values, s = _checked(paths, {"profile": profile, "out": out, **parameters})

    from fslib import report  # these take seconds to import
    from fslib.core import hardware, store
    from fslib.report import page
    from fslib.results import Results, check_demo_folder

    folder = Path(s.out).expanduser()
    if s.profile == "demo":
        check_demo_folder(folder)
    for path in paths:
        if (folder / "notebooks").resolve() == path.parent.resolve():
            raise InputError(f"The executed copy would overwrite {path}. Name another folder with --out.")
    print(
        f"Device: {hardware.describe(hardware.choose(s.device), s.precision)}. Store: {store.home()}", file=sys.stderr
    )

    (folder / "notebooks").mkdir(parents=True, exist_ok=True)
    os.environ["FSLIB_RUN"] = uuid.uuid4().hex  # so that the kernels retrain each stage once between them
    try:
        for path in paths:
            _execute(path, folder, values[path])
    finally:
        del os.environ["FSLIB_RUN"]
    if len((results := Results(folder)).table):
        report.redraw(results, folder)
    return page.write(sorted((folder / "notebooks").glob("*.ipynb")), folder / "report.html")


def _execute(path: Path, folder: Path, parameters: dict[str, Any]) -> None:
    """The executed copy takes the place of an earlier one only if it ran to its end."""
    print(f"Running {path.stem}", file=sys.stderr)
    target = folder / "unfinished" / path.name
    target.parent.mkdir(exist_ok=True)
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
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        where = "" if error.ename == "InputError" else f"{error.ename} in {target}, cell {error.exec_count}: "
        raise InputError(f"{where}{error.evalue}") from error
    except DeadKernelError as error:
        raise InputError(
            f"The kernel of {path.stem} died, perhaps for lack of memory. The same command resumes."
        ) from error
    # papermill takes an interrupt or a `sys.exit` for a good end.
    if any(cell.cell_type == "code" and cell.source.strip() and not cell.execution_count for cell in notebook.cells):
        raise InputError(f"{path.stem} stopped before its last cell. The same command resumes.")
    target.replace(folder / "notebooks" / path.name)
    if not any(target.parent.iterdir()):
        target.parent.rmdir()
