"""The `fslib` command."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import fslib
from fslib import pipeline, predict
from fslib.config import PROFILES


def _run(arguments: argparse.Namespace) -> None:
    from fslib import runner  # Jupyter's libraries are slow to import

    print(runner.run(arguments.notebooks, arguments.profile, arguments.out, dict(arguments.p)))


def _figures(arguments: argparse.Namespace) -> None:
    from fslib import report

    folder = Path(arguments.out or arguments.results).expanduser()
    print(f"Drew {len(report.redraw(fslib.Results(arguments.results), folder))} files in {folder}")


def _prepare(arguments: argparse.Namespace) -> None:
    data = fslib.prepare(arguments.source, arguments.name, arguments.out, arguments.size)
    splits = "/".join(str(len(sampler.classes)) for sampler in data.samplers.values())
    print(
        f"{data.name}: {len(data.labels)} images, {splits} train/val/test classes, from {data.layout}, in {data.folder}"
    )


def _train(arguments: argparse.Namespace) -> None:
    s = fslib.settings(**{"profile": arguments.profile, **dict(arguments.p)})
    print(pipeline.train_together(s) if "WORLD_SIZE" in os.environ else fslib.train(s).folder)


def _predict(arguments: argparse.Namespace) -> None:
    warnings.formatwarning = lambda message, *_: f"fslib: warning: {message}\n"  # type: ignore[assignment]
    out = Path(arguments.out).expanduser() if arguments.out else None
    if out and out.is_dir():
        raise fslib.InputError(f"--out names a CSV file, but {out} is a folder.")
    classifier = fslib.Classifier(arguments.model, arguments.inductive, arguments.device)
    predict.write_predictions(predict.classify_folder(classifier, arguments.support, arguments.query), out)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("fslib", description="Graph networks for images with few labels.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="execute notebooks, and write results, figures and report.html")
    run.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="a number, name or path (default: all)")
    run.add_argument("--out", metavar="DIR", help="default: runs/<profile>")
    train = commands.add_parser("train", help="train one model into the store; under torchrun, its backbone")
    for command, action in ((run, _run), (train, _train)):
        command.add_argument("--profile", default="demo", metavar="NAME", help=", ".join(PROFILES))
        command.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a setting")
        command.set_defaults(action=action)

    figures = commands.add_parser("figures", help="redraw every figure and table from stored results")
    figures.add_argument("--results", default="figures", metavar="DIR", help="default: figures")
    figures.add_argument("--out", metavar="DIR", help="default: beside the results")
    figures.set_defaults(action=_figures)

    prepare = commands.add_parser("prepare", help="turn a known data set or a folder into a prepared set")
    prepare.add_argument("source", metavar="SOURCE", help="a known name or a path")
    prepare.add_argument("--name", help="a benchmark's name gives its class split")
    prepare.add_argument("--out", metavar="DIR", help="default: the store")
    prepare.add_argument("--size", type=int, help="pixels a side (default: 84, or a known set's own)")
    prepare.set_defaults(action=_prepare)

    label = commands.add_parser("predict", help="label images from a few examples of each class")
    label.add_argument("--support", required=True, metavar="DIR", help="one folder of examples for each class")
    label.add_argument("--query", required=True, metavar="DIR", help="the images to label, at any depth")
    label.add_argument("--model", default="conv4", metavar="NAME_OR_RUN", help="conv4, dinov2-small or a finished run")
    label.add_argument("--out", metavar="CSV", help="default: standard output")
    label.add_argument("--inductive", action="store_true", help="judge each image without looking at the others")
    label.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    label.set_defaults(action=_predict)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        arguments.action(arguments)
    except (fslib.InputError, OSError) as error:
        print(f"fslib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("fslib: interrupted. The same command resumes.", file=sys.stderr)
        return 130
    return 0
