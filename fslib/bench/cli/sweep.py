"""`fslib sweep`."""

import argparse
from pathlib import Path

from fslib.bench.cli import parameters
from fslib.bench.yaml_file import read_yaml
from fslib.errors import InputError


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("sweep", help="measure a grid of settings and options, on validation classes")
    command.add_argument("file", metavar="FILE.yaml", help="settings, and under `grid` lists of those that vary")
    how = command.add_mutually_exclusive_group()
    how.add_argument("--jobs", type=int, default=1, metavar="N", help="configurations at a time (default: 1)")
    how.add_argument("--index", type=int, metavar="I", help="run this configuration alone, counting from 0")
    command.add_argument("--out", metavar="DIR", help="default: runs/<the file's name>")
    parameters.declare_dry_run(command)
    command.set_defaults(action=sweep)


def sweep(arguments: argparse.Namespace) -> int:
    from fslib.bench.runner import grid

    path, index = Path(arguments.file).expanduser(), arguments.index
    content = read_yaml(path)
    usual = str(content.pop("out", None) or Path("runs", path.stem))
    folder, every = Path(arguments.out or usual).expanduser().absolute(), grid.configurations(content)
    indices = f"{len(every)} configurations: --index runs from 0 to {len(every) - 1}."
    if arguments.jobs < 1:
        raise InputError(f"--jobs must be 1 or more, not {arguments.jobs}.")
    if index is not None and not 0 <= index < len(every):
        raise InputError(f"--index {index} is past the grid's {indices}")

    from fslib.bench.runner import sweep

    if arguments.dry_run:
        print(indices, sweep.rehearse(every if index is None else [every[index]], path.stem), sep="\n")
        return 0
    failures = sweep.run(every, folder, arguments.jobs, index)
    table = sweep.write_table(every, folder)
    if index is None:
        print(f"{table.cells.to_string(index=False)}\n\n{table.note}")
    print(f"{table.caption} The table is in {folder / 'sweep.md'}")
    return 1 if failures else 0
