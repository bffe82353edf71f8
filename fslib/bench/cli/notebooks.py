"""`fslib run`."""

import argparse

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

    given = {"out": arguments.out} | parameters.given(arguments)
    if arguments.dry_run:
        paths = runner.find(arguments.notebooks)
        values, _ = runner.checked(paths, given)
        from fslib.bench.runner import dry_run

        print(dry_run.report({path.stem: dry_run.planned_by(path, values[path]) for path in paths}))
    else:
        print(runner.run(arguments.notebooks, given))
