"""`fslib prepare`."""

import argparse

from fslib.bench.cli import parameters


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("prepare", help="turn a known data set, a folder or features into a prepared set")
    command.add_argument("source", metavar="SOURCE", help="a known name, a folder, or an .npz file or pickle")
    command.add_argument("--name", help="the set's name. A benchmark's gives its class split")
    command.add_argument("--out", metavar="DIR", help="default: the store")
    command.add_argument("--size", type=int, help="pixels a side (default: 84, or a known set's own)")
    fit = "crop takes a picture's central square (default), and squeeze all of it"
    command.add_argument("--fit", default="crop", choices=["crop", "squeeze"], help=fit)
    parameters.declare_table(command)
    command.add_argument("--skip-unreadable", action="store_true", help="leave out damaged images, and name them")
    command.set_defaults(action=prepare)


def prepare(arguments: argparse.Namespace) -> None:
    from fslib.bench.datasets import prepared

    hints = {name: getattr(arguments, name) for name in (*prepared.HINTS, "fit", "page")}
    data = prepared.prepare(arguments.source, arguments.name, arguments.out, arguments.size, **hints)
    print(data.summary())
