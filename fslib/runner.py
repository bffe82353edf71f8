"""Run the notebooks in order through papermill, and bind them into one report."""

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
from nbconvert import HTMLExporter

from fslib import report, semi
from fslib.core import hardware, store
from fslib.errors import InputError, unknown
from fslib.fewshot.config import Settings
from fslib.results import Results, check_demo_folder

PACKAGE = Path(__file__).parent
NOTEBOOKS = PACKAGE / "notebooks" if (PACKAGE / "notebooks").is_dir() else PACKAGE.parent / "notebooks"
DEMO_NOTICE = "> **This is a demo on small bundled data. It shows how fslib works, and is no verdict on the papers.**"


class OwnKernel(AsyncKernelManager):
    """A kernel on this interpreter, whichever kernels are registered."""

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))


def find(names: Sequence[str]) -> list[Path]:
    """Notebooks by path, name or number. No name means all."""
    ours = sorted(NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))
    known = {alias: path for path in ours for alias in (path.name, path.stem, path.name[:2], path.name[1])}
    for name in names:
        if name not in known and not (name.endswith(".ipynb") and Path(name).is_file()):
            raise unknown("notebook", name, [path.stem for path in ours])
    return [Path(name) if Path(name).is_file() else known[name] for name in names] or ours


def run(names: Sequence[str], profile: str, out: str | None, parameters: Mapping[str, str]) -> Path:
    """Execute notebooks and return the report's path. Every parameter is checked before a kernel starts."""
    declared = {path: set(papermill.inspect_notebook(str(path))) for path in find(names)}
    for name in parameters:
        if not any(name in names for names in declared.values()):
            raise unknown("parameter", name, set().union(*declared.values()))
    given = {"profile": profile, "out": out, **parameters}
    values = {}
    for path, own in declared.items():
        kind, wanted = semi.Settings if "n_labels" in own else Settings, own | {"profile", "out"}
        s = kind.of(**{name: given[name] for name in given if name in wanted & set(kind.model_fields)})  # type: ignore[arg-type]
        typed = given | s.pick(*given)  # so that `false` is False
        values[path] = {name: typed[name] for name in given if name in own}
    folder = Path(s.out).expanduser()
    if s.profile == "demo":
        check_demo_folder(folder)
    print(f"Device: {hardware.describe(hardware.choose(s.device))}. Store: {store.home()}", file=sys.stderr)

    (folder / "notebooks").mkdir(parents=True, exist_ok=True)
    (folder / "report.html").unlink(missing_ok=True)
    os.environ["FSLIB_RUN"] = uuid.uuid4().hex
    executed = [_execute(path, folder, values[path]) for path in declared]
    if len((results := Results(folder)).table):
        report.redraw(results, folder)
    return _bind(executed, folder / "report.html", s.profile)


def _execute(path: Path, folder: Path, parameters: dict[str, Any]) -> nbformat.NotebookNode:
    print(f"Running {path.stem}", file=sys.stderr)
    target = folder / "notebooks" / path.name
    if target.resolve() == path.resolve():
        raise InputError(f"The executed copy would overwrite {path}. Name another folder with --out.")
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
    return notebook


def _bind(notebooks: list[nbformat.NotebookNode], path: Path, profile: str) -> Path:
    """The prose and outputs of all notebooks as one page, without code or progress bars."""
    cells = [nbformat.v4.new_markdown_cell(DEMO_NOTICE)] * (profile == "demo")
    cells += [cell for notebook in notebooks for cell in notebook.cells]
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    exporter = HTMLExporter(exclude_input=True, exclude_output_prompt=True, exclude_input_prompt=True)
    page, _ = exporter.from_notebook_node(nbformat.v4.new_notebook(cells=cells), {"metadata": {"name": "fslib report"}})
    with store.atomic(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
    return path
