"""`fslib run`."""

import argparse
import uuid

from fslib.bench.cli import parameters


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("run", help="execute notebooks, and write results, figures and report.html")
    command.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="a number, name or path (default: all)")
    command.add_argument("--out", metavar="DIR", help="default: runs/<profile>")
    parameters.declare(command)
    parameters.declare_dry_run(command)
    command.set_defaults(action=run)


def run(arguments: argparse.Namespace) -> None:
    from fslib.bench import runner

    given = parameters.given(arguments)
    if not arguments.dry_run:
        print(runner.run(arguments.notebooks, given.pop("profile"), arguments.out, given))
        return
    paths, name = runner.find(arguments.notebooks), uuid.uuid4().hex
    values, _ = runner.checked(paths, {"out": arguments.out} | given)
    from fslib.bench.runner import dry_run

    print(dry_run.report({path.stem: dry_run.planned_by(path, values[path], name) for path in paths}))
