"""`fslib predict`."""

import argparse
from pathlib import Path

from fslib.errors import InputError


def declare(commands: argparse._SubParsersAction) -> None:
    label = commands.add_parser("predict", help="label images from a few examples of each class")
    label.add_argument("--support", required=True, metavar="DIR", help="one folder of examples for each class")
    label.add_argument("--query", required=True, metavar="DIR", help="the images to label, at any depth")
    label.add_argument("--model", default="conv4", metavar="NAME_OR_RUN", help="conv4, dinov2-small or a finished run")
    label.add_argument("--out", metavar="CSV", help="default: standard output")
    label.add_argument("--inductive", action="store_true", help="judge each image without looking at the others")
    label.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    label.set_defaults(action=predict)


def predict(arguments: argparse.Namespace) -> None:
    from fslib.predict import Classifier, classify_folder, write_predictions

    out = Path(arguments.out).expanduser() if arguments.out else None
    if out and out.is_dir():
        raise InputError(f"--out names a CSV file, but {out} is a folder.")
    classifier = Classifier(arguments.model, arguments.inductive, arguments.device)
    write_predictions(classify_folder(classifier, arguments.support, arguments.query), out)
