"""`fslib train`."""

import argparse
import os

from fslib.bench.cli import parameters
from fslib.bench.config import in_one_run
from fslib.errors import InputError


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("train", help="train one model into the store; under torchrun, its backbone")
    command.add_argument("--out", metavar="FILE", help="also save the model as one .safetensors file")
    parameters.declare(command)
    command.set_defaults(action=train)


def train(arguments: argparse.Namespace) -> None:
    from fslib.bench.settings import settings

    if arguments.out and not arguments.out.endswith(".safetensors"):
        raise InputError(f"--out names a .safetensors file, not {arguments.out}.")
    s = in_one_run(settings(**parameters.given(arguments)))
    from fslib.bench import hardware, pipeline

    hardware.keep_pages()
    if "WORLD_SIZE" in os.environ:
        folder = pipeline.train_distributed(s)
        if os.environ["RANK"] != "0":
            return
        if not arguments.out:
            print(folder)
            return
    model = pipeline.train(s)
    print(model.save(arguments.out) if arguments.out else model.folder)
