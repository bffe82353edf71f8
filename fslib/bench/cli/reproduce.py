"""`fslib reproduce`."""

import argparse
from pathlib import Path

from fslib.bench.cli import parameters
from fslib.bench.shipped import SHIPPED
from fslib.errors import InputError


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser(
        "reproduce", help="rerun the papers' tables, and check them against the committed ones"
    )
    command.add_argument(
        "studies", nargs="*", metavar="STUDY", help="a name or a .yaml file (default: the papers' own)"
    )
    command.add_argument(
        "--from",
        dest="depth",
        default="features",
        choices=["features", "backbone", "scratch"],
        help="features (default) needs no images, backbone starts at a kept network, and scratch trains that too",
    )
    command.add_argument("--seeds", type=int, default=1, metavar="N", help="default: 1; at most a study's own number")
    command.add_argument("--out", default="runs/reproduce", metavar="DIR", help="default: runs/reproduce")
    command.add_argument(
        "--reference", metavar="DIR", help="the results to check against (default: the committed ones)"
    )
    command.add_argument("--list", action="store_true", help="show each study's needs and cost, and run nothing")
    parameters.declare_dry_run(command)
    command.set_defaults(action=reproduce)


def reproduce(arguments: argparse.Namespace) -> int:
    from fslib.bench.runner import studies

    if arguments.seeds < 1:
        raise InputError(f"--seeds must be 1 or more, not {arguments.seeds}.")
    names = arguments.studies or (studies.shipped() if arguments.list else studies.OF_THE_PAPERS)
    paths = list(dict.fromkeys(map(studies.find, names)))
    if len({path.stem for path in paths}) < len(paths):
        raise InputError("Two of these studies have one name, so their rows could not be told apart.")
    runs = [run for path in paths for run in studies.read(path)]
    if arguments.list:
        print(studies.listing(runs))
        return 0

    from fslib.bench.results import Results
    from fslib.bench.runner import agreement, reproduce

    folder, reference = Path(arguments.out).expanduser(), Results(arguments.reference or SHIPPED / "figures")
    if arguments.dry_run:
        print(reproduce.rehearse(runs, arguments.depth, arguments.seeds, folder))
        return 0
    lines, failures = reproduce.reproduce(runs, arguments.depth, arguments.seeds, folder, reference)
    reproduce.tell(lines)
    print(folder / "report.html")
    return 1 if failures or len(agreement.disagreeing(lines)) else 0
