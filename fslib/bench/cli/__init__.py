"""The `fslib` command. Each module declares its commands, and imports what is slow only once one of them runs."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from fslib.bench.cli import check, experiments, lab, notebooks, predict, prepare, reproduce, results, store, sweep
from fslib.errors import InputError


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("fslib", description="Graph networks for images with few labels.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for module in (reproduce, notebooks, lab, prepare, experiments, sweep, results, predict, store, check):
        module.declare(commands)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    arguments, others = parser().parse_known_args(argv)
    if others and "passed_on" not in arguments:
        parser().error(f"unrecognized arguments: {' '.join(others)}")
    arguments.passed_on = others
    warnings.formatwarning = lambda message, *_, **__: f"fslib: warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may lie outside the console's own encoding
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        status = arguments.action(arguments)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"fslib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("fslib: interrupted. The same command resumes.", file=sys.stderr)
        return 130
    return 0
