"""`fslib run`."""

import argparse

from fslib.cli import parameters


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("run", help="execute notebooks, and write results, figures and report.html")
    command.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="a number, name or path (default: all)")
    command.add_argument("--out", metavar="DIR", help="default: runs/<profile>")
    parameters.declare(command)
    command.set_defaults(action=run)


def run(arguments: argparse.Namespace) -> None:
    from fslib import runner

    given = parameters.given(arguments)
    print(runner.run(arguments.notebooks, given.pop("profile"), arguments.out, given))
