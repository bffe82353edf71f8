"""`fslib sweep`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from fslib.bench.cli import parameters
from fslib.errors import InputError, notice

if TYPE_CHECKING:
    from fslib.bench.runner.grid import Configuration


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("sweep", help="measure a grid of settings and options, on validation classes")
    command.add_argument("file", metavar="FILE.yaml", help="settings, and under `grid` lists of those that vary")
    how = command.add_mutually_exclusive_group()
    how.add_argument("--jobs", type=int, default=1, metavar="N", help="configurations at a time (default: 1)")
    how.add_argument("--index", type=int, metavar="I", help="run this configuration alone, counting from 0")
    command.add_argument("--out", metavar="DIR", help="default: runs/<the file's name>")
    parameters.declare_dry_run(command)
    command.set_defaults(action=sweep)


def _faults(configurations: list["Configuration"]) -> dict[int, str]:
    """The configurations whose values are refused. The others can still run."""
    found = {}
    for each in configurations:
        try:
            each.settings  # noqa: B018
        except InputError as error:
            found[each.index] = str(error)
    return found


def sweep(arguments: argparse.Namespace) -> int:
    from fslib.bench.runner import grid

    path = Path(arguments.file).expanduser()
    content, index = parameters.read(path), arguments.index
    folder = Path(arguments.out or str(content.get("out") or Path("runs", path.stem))).expanduser().absolute()
    every = grid.configurations({name: value for name, value in content.items() if name != "out"})
    if arguments.jobs < 1:
        raise InputError(f"--jobs must be 1 or more, not {arguments.jobs}.")
    if index is not None and not 0 <= index < len(every):
        raise InputError(
            f"--index {index} is past the grid, whose {len(every)} configurations are 0 to {len(every) - 1}."
        )
    chosen = every if index is None else [every[index]]
    faults = _faults(chosen)
    if index is None and len(faults) == len(every):
        raise InputError(faults[0])
    if index is not None and not faults and chosen[0].settings.retrain:
        raise InputError("With retrain, every index would train the shared backbone again. Use an empty FSLIB_HOME.")

    if arguments.dry_run:
        print(f"{len(every)} configurations: --index runs from 0 to {len(every) - 1}.")
        for number, fault in faults.items():
            notice(f"{every[number]} would fail: {fault}")
        _rehearse([each for each in chosen if each.index not in faults], path.stem)
        return 0

    from fslib.bench.results import Results
    from fslib.bench.runner import sweep

    Results(folder).table  # noqa: B018  (someone else's results.csv is refused before any work)
    is_whole = sweep.run_all(every, folder, arguments.jobs) if index is None else sweep.run_one(chosen[0], folder)
    table = sweep.write_table(every, folder)
    if index is None:
        print(f"{table.cells.to_string(index=False)}\n\n{table.note}")
    print(f"{table.caption} The table is in {folder / 'sweep.md'}")
    return 0 if is_whole else 1


def _rehearse(configurations: list["Configuration"], name: str) -> None:
    from fslib.bench.config import in_one_run
    from fslib.bench.notebook.plans import check
    from fslib.bench.runner import dry_run

    planned = []
    for each in configurations:
        try:
            planned += check(in_one_run(each.settings), protocols=each.protocols)
        except InputError as error:
            notice(f"{each} would fail: {error}")
    print(dry_run.report({name: planned}))
