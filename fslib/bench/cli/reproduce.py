"""`fslib reproduce`."""

import argparse
from pathlib import Path

from fslib.bench.cli import parameters
from fslib.bench.shipped import SHIPPED
from fslib.errors import InputError


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("reproduce", help="rerun the papers' tables, and check them")
    add, depths = command.add_argument, ["features", "backbone", "scratch"]
    add("studies", nargs="*", metavar="STUDY", help="a name or a .yaml file (default: the papers' own)")
    add("--from", dest="depth", default="features", choices=depths, help="only features, the default, needs no images")
    add("--seeds", type=int, default=1, metavar="N", help="default: 1; at most a study's own number")
    add("--out", default="runs/reproduce", metavar="DIR", help="default: runs/reproduce")
    add("--reference", metavar="DIR", help="the results to check against (default: the committed ones)")
    add("--list", action="store_true", help="show each study's needs and cost, and run nothing")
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
    from fslib.bench.runner import agreement
    from fslib.bench.runner.reproduce import Reproduction

    reproduction = Reproduction(runs, arguments.depth, arguments.seeds, Path(arguments.out).expanduser())
    if arguments.dry_run:
        print(reproduction.rehearse())
        return 0
    lines, failures = reproduction.run(Results(arguments.reference or SHIPPED / "figures"))
    print(agreement.details(lines), reproduction.folder / "report.html", sep="\n")
    # The first run of a new study has nothing to agree with: it makes the reference for later ones.
    is_new = not arguments.reference and lines["reference"].isna().all() and lines["rerun"].notna().any()
    return 0 if (is_new or agreement.holds(lines)) and not failures else 1
