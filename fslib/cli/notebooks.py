"""`fslib run` and `fslib figures`."""

import argparse
from pathlib import Path

from fslib.cli import parameters


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("run", help="execute notebooks, and write results, figures and report.html")
    command.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="a number, name or path (default: all)")
    command.add_argument("--out", metavar="DIR", help="default: runs/<profile>")
    parameters.declare(command)
    command.set_defaults(action=run)

    command = commands.add_parser("figures", help="redraw every figure and table from stored results")
    command.add_argument("--results", default="figures", metavar="DIR", help="default: figures")
    command.add_argument("--out", metavar="DIR", help="default: beside the results")
    command.set_defaults(action=figures)


def run(arguments: argparse.Namespace) -> None:
    from fslib import runner

    given = parameters.given(arguments)
    print(runner.run(arguments.notebooks, given.pop("profile"), arguments.out, given))


def figures(arguments: argparse.Namespace) -> None:
    from fslib import report
    from fslib.results import Results

    folder = Path(arguments.out or arguments.results).expanduser()
    print(f"Drew {len(report.redraw(Results(arguments.results), folder))} files in {folder}")
