"""The flags that several commands share."""

import argparse
from pathlib import Path
from typing import Any

from fslib.bench.yaml_file import read_yaml


def declare(command: argparse.ArgumentParser) -> None:
    command.add_argument("--profile", metavar="NAME", help="demo (default), laptop, gpu or paper")
    command.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a setting")
    command.add_argument("-f", action="append", default=[], metavar="FILE", help="settings from a YAML file")


def declare_dry_run(command: argparse.ArgumentParser) -> None:
    command.add_argument("--dry-run", action="store_true", help="show what is stored, and what would be trained")


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings of all flags, with the profile among them. `-p` wins over `--profile`, and that over a file."""
    values: dict[str, Any] = {"profile": "demo"}
    for name in arguments.f:
        values |= read_yaml(Path(name).expanduser())
    values.pop("study", None)  # a study's file serves as settings too
    if arguments.profile is not None:
        values["profile"] = arguments.profile
    return values | dict(arguments.p)


def declare_table(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--labels",
        metavar="FILE",
        help="the label table to read, a pattern with *, or `none` to go by the folders alone",
    )
    add("--label-column", metavar="NAME", help="the table's column of classes. Without a header, its number")
    add("--path-column", metavar="NAME", help="the table's column of images")
    add("--page", type=int, metavar="N", help="the page or band that is meant of a TIFF with several, from 1")
