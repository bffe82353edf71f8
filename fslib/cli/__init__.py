"""The `fslib` command. Each module declares its commands, and imports what is slow only once one of them runs."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from fslib.cli import experiments, notebooks, predict, prepare, results
from fslib.errors import InputError


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("fslib", description="Graph networks for images with few labels.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for module in (notebooks, prepare, experiments, results, predict):
        module.declare(commands)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    warnings.formatwarning = lambda message, *_, **__: f"fslib: warning: {message}\n"
    try:
        arguments.action(arguments)
    except (InputError, OSError) as error:
        print(f"fslib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("fslib: interrupted. The same command resumes.", file=sys.stderr)
        return 130
    return 0
