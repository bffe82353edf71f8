"""`fslib check`."""

import argparse

from fslib.errors import InputError


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("check", help="try every path on this machine's device, against the CPU")
    command.add_argument("--device", default="auto", metavar="NAME", help="auto (default), cpu, mps, cuda or cuda:1")
    command.add_argument("--precision", default="auto", choices=["auto", "float32"])
    command.set_defaults(action=check)


def check(arguments: argparse.Namespace) -> None:
    from fslib.bench.settings import settings

    s = settings(device=arguments.device, precision=arguments.precision)
    from fslib.bench.check import outcomes, summary

    print(f"{summary(s.device, s.precision)}\n\nRelative differences from the CPU in float32:")
    failed = 0
    for outcome in outcomes(s.device, s.precision):
        print(outcome, flush=True)
        failed += not outcome.is_good
    if failed:
        raise InputError(f"{failed} paths failed. Try -p precision float32, or -p device cpu, in runs that use them.")
