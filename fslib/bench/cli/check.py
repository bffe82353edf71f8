"""`fslib check`."""

import argparse

from fslib.errors import InputError


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("check", help="try a step of each recipe on this machine's device, against the CPU")
    command.add_argument("--device", default="auto", metavar="NAME", help="auto (default), cpu, mps, cuda or cuda:1")
    command.add_argument("--precision", default="auto", choices=["auto", "float32"])
    command.set_defaults(action=check)


def check(arguments: argparse.Namespace) -> None:
    from fslib.bench import hardware
    from fslib.bench.check import outcomes, summary

    device, failed = hardware.choose(arguments.device), 0
    print(f"{summary(device, arguments.precision)}\n\nRelative differences from the CPU's gradient in float32:")
    for agrees, line in outcomes(device, arguments.precision):
        print(line, flush=True)
        failed += not agrees
    if failed:
        raise InputError(f"{failed} recipes failed. Try -p precision float32, or -p device cpu, in runs that use them.")
