"""Run the notebooks in order through papermill, and bind them into one report."""

import sys
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fslib.bench.parameters import checked
from fslib.bench.shipped import SHIPPED
from fslib.errors import InputError, unknown


def find(names: Sequence[str]) -> list[Path]:
    """Notebooks by path, name or number. No name means all. A working folder's copies go before the shipped ones."""
    ours = sorted(SHIPPED.glob("notebooks/[0-9][0-9]_*.ipynb"))
    if not Path("results.csv").exists():  # in a run's folder, notebooks/ holds executed copies
        ours = [local if (local := Path("notebooks", path.name)).is_file() else path for path in ours]
    known = {alias: path for path in ours for alias in (path.name, path.stem, path.name[:2], str(int(path.name[:2])))}
    for name in names:
        if name not in known and not (name.endswith(".ipynb") and Path(name).is_file()):
            raise unknown("notebook", name, [path.stem for path in ours])
    return [Path(name) if Path(name).is_file() else known[name] for name in names] or ours


def run(names: Sequence[str], given: Mapping[str, Any]) -> Path:
    """Execute notebooks and return the report's path. Every parameter is checked before a kernel starts."""
    paths = find(names)
    values, s = checked(paths, given)

    import torch  # these take seconds to import

    from fslib.bench import hardware, report, store
    from fslib.bench.report import page
    from fslib.bench.results import Results, check_demo_folder
    from fslib.bench.results.table import locked
    from fslib.bench.runner import jobs, kernel

    folder, name = Path(s.out).expanduser(), uuid.uuid4().hex
    if s.profile == "demo":
        check_demo_folder(folder)
    for path in paths:
        if (folder / "notebooks").resolve() == path.parent.resolve():
            raise InputError(f"The executed copy would overwrite {path}. Name another folder with --out.")
    device = hardware.describe(hardware.choose(s.device), s.precision)
    print(f"Device: {device}. Store: {store.home()}", file=sys.stderr)

    batches = [[path] for path in paths]
    if not names and s.profile == "demo" and "dataset" not in given:  # its networks are too small for several cores
        last = [path for path in paths if path.name[:2] in ("07", "08")]  # these read what the others write
        first = sorted(set(paths) - set(last), key=lambda path: (path.name[:2] not in ("02", "06"), path))
        batches = [first, *([path] for path in last)]
    for batch in batches:
        work = [partial(kernel.execute, path, folder, values[path], path.stem) for path in batch]
        for _, error in jobs.run_all(work, torch.get_num_threads(), name, [kernel.__name__]):
            if error:
                raise InputError(error)
    with locked(folder):  # so that the last to draw has every row
        if len((results := Results(folder)).table):
            report.redraw(results, folder)
        return page.write(sorted((folder / "notebooks").glob("*.ipynb")), folder / "report.html")
