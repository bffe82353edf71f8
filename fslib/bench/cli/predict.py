"""`fslib predict` and `fslib suggest`."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from fslib.bench.cli.parameters import declare_table
from fslib.errors import InputError, notice

if TYPE_CHECKING:
    from fslib.photos import Classifier
    from fslib.photos.inputs import Inputs

BETTER_MODEL = (
    "conv4 is small and works offline. On photos, --model siglip is best and --model dinov2-small is far better too "
    '(extra "pretrained").'
)
REPEATED = (  # the flags that the review page's next command keeps
    *("query", "support", "classes", "model", "labels", "label_column", "path_column"),
    *("out", "review", "copy_to", "unknown", "details", "inductive", "with_examples"),
)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _declare_shared(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--query", required=True, type=_path, metavar="DIR", help="the images to label, at any depth")
    examples = "examples: class folders, a table or a saved classifier. It may be repeated, and later ones overrule"
    add("--support", action="append", default=[], type=_path, metavar="PATH", help=examples)
    add("--classes", metavar="NAMES", help="class names with commas between them, or a file of one a line")
    models = "conv4 (default), siglip (default with --classes), dinov2-small, another hub id, or a finished run"
    add("--model", metavar="NAME_OR_RUN", help=models)
    add("--out", type=_path, metavar="CSV", help="default: standard output")
    add("--review", type=_path, metavar="HTML", help="write a page on which to give, confirm and correct labels")
    add("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    declare_table(command)


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("predict", help="label images from class names, a few examples, or both")
    _declare_shared(command)
    add = command.add_argument
    add("--unknown", action="store_true", help="label an image of none of the classes as unknown")
    add("--details", action="store_true", help="add the runners-up and the nearest example")
    add("--with-examples", action="store_true", help="add the examples to the output, so that it holds all labels")
    add("--copy-to", type=_path, metavar="DIR", help="copy the images into class folders")
    add("--inductive", action="store_true", help="judge each image without looking at the others")
    command.set_defaults(action=predict)

    command = commands.add_parser("suggest", help="choose the images to label first")
    _declare_shared(command)
    command.add_argument("--count", required=True, type=int, metavar="N", help="how many")
    command.set_defaults(action=suggest, unknown=False, inductive=False)


def _start(arguments: argparse.Namespace) -> tuple["Classifier", "Inputs"]:
    """Check the outputs and read the inputs, before any slow work."""
    from fslib.bench.datasets.source import Hints
    from fslib.photos import folders, inputs, outputs

    for flag, path in {"--out": arguments.out, "--review": arguments.review}.items():
        if path:
            outputs.check_file(path, flag, [*arguments.support, *filter(None, [_file_of_classes(arguments)])])
    if arguments.out and arguments.review and arguments.out.resolve() == arguments.review.resolve():
        raise InputError("--out and --review name the same file.")
    stated = arguments.labels, arguments.label_column, arguments.path_column
    hints = Hints(*stated, output=arguments.out and arguments.out.resolve())
    found = inputs.find_photos(arguments.support, arguments.query, arguments.classes or (), hints)
    classifier = folders.classifier_for(
        found, arguments.model, arguments.inductive, arguments.device, arguments.unknown
    )
    notice(f"Reading {len(found.photos)} images with {classifier.description}.")
    if not (arguments.model or arguments.classes or found.saved):
        notice(BETTER_MODEL)
    return classifier, found


def _file_of_classes(arguments: argparse.Namespace) -> Path | None:
    return _path(arguments.classes) if arguments.classes and os.path.isfile(_path(arguments.classes)) else None


def _next_command(values: dict[str, object]) -> list[str]:
    words = ["fslib", "predict"]
    for name in REPEATED:
        flag, given = f"--{name.replace('_', '-')}", values.get(name)
        for value in filter(None, given if isinstance(given, list) else [given]):
            words += [flag] if value is True else [f"{flag}={value}"] if str(value)[0] == "-" else [flag, str(value)]
    return words


def predict(arguments: argparse.Namespace) -> None:
    if not arguments.support and not arguments.classes:
        raise InputError("Give examples with --support, class names with --classes, or both.")
    from fslib.photos import folders, outputs, review

    places = [*arguments.support, arguments.query]
    if arguments.copy_to:
        outputs.check_folder(arguments.copy_to, places)
    classifier, inputs = _start(arguments)
    table = folders.label_photos(classifier, inputs, arguments.details, arguments.with_examples)
    try:
        columns = table.columns.drop("given") if arguments.details else folders.COLUMNS
        outputs.write_predictions(table[columns], arguments.out)
    finally:  # also if the reader of a pipe has left
        if arguments.review:
            review.write_review(table, inputs, classifier.classes_, arguments.review, _next_command(vars(arguments)))
        if arguments.copy_to:
            outputs.copy_by_class(table, arguments.copy_to, places)
    notice(folders.quality(classifier))


def suggest(arguments: argparse.Namespace) -> None:
    from fslib.photos import folders, outputs, review
    from fslib.photos.classifier import check_suggestions

    check_suggestions(arguments.count)
    classifier, inputs = _start(arguments)
    table = folders.suggest_photos(classifier, inputs, arguments.count)
    outputs.write_predictions(table, arguments.out)
    if arguments.review:
        command = _next_command(vars(arguments) | {"out": "labels.csv"})
        review.write_review(table, inputs, folders.class_names(classifier), arguments.review, command)
    where = f"on the page {arguments.review}" if arguments.review else "in the column label"
    notice(f"Give these {len(table)} photos their classes {where}. Then give the CSV to fslib predict as --support.")
