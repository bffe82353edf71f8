"""`fslib train`."""

import argparse
import os

from fslib.cli import parameters


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("train", help="train one model into the store; under torchrun, its backbone")
    parameters.declare(command)
    command.set_defaults(action=train)


def train(arguments: argparse.Namespace) -> None:
    from fslib.fewshot.config import settings

    s = settings(**parameters.given(arguments))
    from fslib.fewshot import pipeline

    print(pipeline.train_together(s) if "WORLD_SIZE" in os.environ else pipeline.train(s).folder)
