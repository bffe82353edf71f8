"""`fslib predict` and `fslib suggest`."""

import argparse
from pathlib import Path

from fslib.bench.cli.parameters import declare_table
from fslib.bench.progress import notice
from fslib.errors import InputError

REPEATED = (  # the flags that the review page's next command keeps
    *("query", "support", "classes", "model", "labels", "label_column", "path_column", "page"),
    *("out", "review", "copy_to", "unknown", "details", "inductive", "with_examples"),
)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _declare_shared(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--query",
        required=True,
        type=_path,
        metavar="PATH",
        help="a folder of images to label, at any depth, or one image",
    )
    examples = "examples: class folders, a table or a saved classifier. It may be repeated, and later ones overrule"
    add("--support", action="append", default=[], type=_path, metavar="PATH", help=examples)
    add("--classes", metavar="NAMES", help="class names with commas between them, or a file of one a line")
    models = "dinov2-small (default), siglip (default with --classes), conv4 (offline), a hub id, or a finished run"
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
    command.set_defaults(action=run)

    command = commands.add_parser("suggest", help="choose the images to label first")
    _declare_shared(command)
    command.add_argument("--count", required=True, type=int, metavar="N", help="how many")
    command.set_defaults(action=run, copy_to=None, unknown=False, inductive=False)


def _next_command(values: dict[str, object]) -> list[str]:
    from fslib.photos.outputs import relative

    words = ["fslib", "predict"]
    for name in REPEATED:
        flag, given = f"--{name.replace('_', '-')}", values.get(name)
        for value in filter(None, given if isinstance(given, list) else [given]):
            value = relative(value) if isinstance(value, Path) else value
            words += [flag] if value is True else [f"{flag}={value}"] if str(value)[0] == "-" else [flag, str(value)]
    return words


def run(given: argparse.Namespace) -> None:
    """Both commands. The outputs are checked and the inputs read before any slow work."""
    is_suggesting, places = "count" in given, [*given.support, given.query]
    if not (is_suggesting or given.support or given.classes):
        raise InputError("Give examples with --support, class names with --classes, or both.")
    if given.out and given.review and given.out.resolve() == given.review.resolve():
        raise InputError("--out and --review name the same file.")
    from fslib.bench.datasets.source import Hints
    from fslib.photos import folders, inputs, outputs, review

    for flag, path in {"--out": given.out, "--review": given.review}.items():
        if path:
            outputs.check_file(path, flag, [*given.support, *([_path(given.classes)] if given.classes else [])])
    if given.copy_to:
        outputs.check_folder(given.copy_to, places)
    hints = Hints(given.labels, given.label_column, given.path_column, output=given.out and given.out.resolve())
    found = inputs.find_photos(given.support, given.query, given.classes or (), hints)
    classifier = folders.classifier_for(found, given.model, given.inductive, given.device, given.unknown, given.page)
    notice(f"Reading {len(found.photos)} images with {classifier.description}.")

    if is_suggesting:
        table = shown = folders.suggest_photos(classifier, found, given.count)
    else:
        table = folders.label_photos(classifier, found, given.details, given.with_examples)
        shown = table if given.details else table[["path", "label", "probability", "given", "checksum"]]
    try:
        outputs.write_predictions(shown, given.out)
    finally:  # also if the reader of a pipe has left
        if given.review:
            command = _next_command(vars(given) | ({"out": "labels.csv"} if is_suggesting else {}))
            review.write_review(table, found, found.classes, given.review, command)
        if given.copy_to:
            outputs.copy_by_class(table, given.copy_to, places)
    where = f"on the page {given.review}" if given.review else "in the column label"
    advice = f"Give these {len(table)} photos their classes {where}. Then give the CSV to fslib predict as --support."
    notice(advice if is_suggesting else folders.quality(classifier, table))
