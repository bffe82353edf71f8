"""Run the notebooks in order through papermill, and bind them into one report."""

import os
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fslib.bench.parameters import accepted as accepted
from fslib.bench.parameters import checked as checked
from fslib.bench.shipped import SHIPPED
from fslib.errors import InputError, unknown


def find(names: Sequence[str]) -> list[Path]:
    """Notebooks by path, name or number. No name means all. A working folder's copies go before the shipped ones."""
    ours = sorted(SHIPPED.glob("notebooks/[0-9][0-9]_*.ipynb"))
    if not Path("results.csv").exists():  # in a run's folder, notebooks/ holds executed copies
        ours = [local if (local := Path("notebooks", path.name)).is_file() else path for path in ours]
    known = {
        alias: path for path in ours for alias in (path.name, path.stem, path.name[:2], path.name[:2].removeprefix("0"))
    }
    for name in names:
        if name not in known and not (name.endswith(".ipynb") and Path(name).is_file()):
            raise unknown("notebook", name, [path.stem for path in ours])
    return [Path(name) if Path(name).is_file() else known[name] for name in names] or ours


def _run_demo_side_by_side(paths: list[Path], folder: Path, values: dict[Path, dict[str, Any]]) -> list[Path]:
    """Gives the notebooks that are left, since they may read what the others write."""
    from fslib.bench.runner import kernel

    left = [path for path in paths if path.name[:2] in ("07", "08")]
    others = sorted(
        set(paths) - set(left), key=lambda path: (path.name[:2] not in ("02", "06"), path)
    )  # networks first
    jobs = [kernel.Job(path.stem, path, folder, values[path]) for path in others]
    if errors := [error for error in kernel.execute_all(jobs, os.environ["FSLIB_RUN"], side_by_side=True) if error]:
        raise InputError(errors[0])
    return left


def run(names: Sequence[str], profile: str, out: str | None, parameters: Mapping[str, Any]) -> Path:
    """Execute notebooks and return the report's path. Every parameter is checked before a kernel starts."""
    paths = find(names)
    values, s = checked(paths, {"profile": profile, "out": out, **parameters})

    from fslib.bench import (
        hardware,
        report,  # these take seconds to import
        store,
    )
    from fslib.bench.report import page
    from fslib.bench.results import Results, check_demo_folder
    from fslib.bench.results.table import locked
    from fslib.bench.runner import kernel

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
    with kernel.in_run(uuid.uuid4().hex):
        if not names and s.profile == "demo" and "dataset" not in parameters:
            paths = _run_demo_side_by_side(paths, folder, values)
        for path in paths:
            print(f"Running {path.stem}", file=sys.stderr)
            kernel.execute(path, folder, values[path])
    with locked(folder):  # so that the last to draw has every row
        if len((results := Results(folder)).table):
            report.redraw(results, folder)
        return page.write(sorted((folder / "notebooks").glob("*.ipynb")), folder / "report.html")
