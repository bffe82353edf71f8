"""`fslib figures`, `fslib compare` and `fslib merge`."""

import argparse
from pathlib import Path

from fslib.bench.shipped import SHIPPED


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("figures", help="redraw every figure and table from stored results")
    command.add_argument("--results", default="figures", metavar="DIR", help="default: figures")
    command.add_argument("--out", metavar="DIR", help="default: beside the results, or in paper/ there")
    command.add_argument("--style", default="screen", choices=["screen", "paper"], help="paper fits a manuscript")
    command.set_defaults(action=figures)

    command = commands.add_parser("compare", help="paired differences between two folders of results")
    command.add_argument("first", metavar="A")
    command.add_argument("second", metavar="B")
    command.set_defaults(action=compare)

    command = commands.add_parser("merge", help="join folders of results in one")
    command.add_argument("folders", nargs="+", metavar="DIR")
    command.add_argument("--out", required=True, metavar="DIR", help="a new folder, or one that holds results already")
    command.set_defaults(action=merge)


def figures(arguments: argparse.Namespace) -> None:
    from fslib.bench import report
    from fslib.bench.results import Results

    results = Results(arguments.results)
    if arguments.results == "figures" and arguments.out and not results.folder.exists():
        results = Results(SHIPPED / "figures")
    usual = results.folder / "paper" if arguments.style == "paper" else results.folder
    folder = Path(arguments.out).expanduser() if arguments.out else usual
    print(f"Drew {len(report.redraw(results, folder, arguments.style))} files in {folder}")


def compare(arguments: argparse.Namespace) -> None:
    from fslib.bench.results import Results
    from fslib.bench.results.compare import compare

    table, unpaired = compare(Results(arguments.first), Results(arguments.second))
    print(f"A: {arguments.first}\nB: {arguments.second}\n\n{table.to_string(index=False)}\n")
    print("Accuracy in percent. A - B is paired by episode, with a 95% interval over episodes and seeds.")
    if unpaired:
        print(
            f"{unpaired} evaluations have no counterpart: the other folder has none with their episodes and settings."
        )


def merge(arguments: argparse.Namespace) -> None:
    from fslib.bench.results import Results, merging

    target = Results(arguments.out)
    merging.merge([Results(folder) for folder in arguments.folders], target)
    print(f"{target.folder} holds {len(target.table)} rows. `fslib figures --results` draws their tables.")
