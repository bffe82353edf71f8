"""fslib beside the usual approach and easyfsl: the same work, each arm in a process of its own.

    python benchmarks/speed.py [--out CSV] [--device NAME]

The work is Conv4 at 84x84 on 5-way 1-shot episodes with 15 queries a class. docs/performance.md has the method.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import arms
import numpy as np
import pandas as pd
from PIL import Image

import fslib
from fslib.bench import hardware
from fslib.devices import uses_bf16

SPLITS = {"train": (10, 200), "val": (5, 20), "test": (20, 600)}  # classes, images a class. Test is mini-ImageNet's.
ROUNDS = 3  # the arms take turns, since a shared machine's speed drifts
PAIRS = [  # case, baseline, our arm, its arm, unit
    ("train", "usual", "train_ours", "train_usual", "images/s"),
    ("train", "easyfsl", "train_ours", "train_easyfsl", "images/s"),
    ("share", "matmul", "train_ours", "matmul", "GFLOP/s"),
    ("evaluate", "usual", "evaluate_ours", "evaluate_usual", "episodes/s"),
    ("evaluate", "easyfsl", "evaluate_ours", "evaluate_easyfsl", "episodes/s"),
    ("evaluate-cached", "easyfsl", "cached_ours", "cached_easyfsl", "episodes/s"),
]
FLOAT32_PAIRS = [  # for a device with bf16, where float32 is other work
    ("train-float32", "usual", "train_ours_float32", "train_usual", "images/s"),
    ("share-float32", "matmul", "train_ours_float32", "matmul_float32", "GFLOP/s"),
]


def generate(folder: Path) -> None:
    """JPEG files of smooth noise, which decode about as fast as photos."""
    random = np.random.default_rng(0)
    for split, (classes, count) in SPLITS.items():
        for number in range(classes):
            (place := folder / "images" / split / f"{split}{number}").mkdir(parents=True)
            for index in range(count):
                image = Image.fromarray(random.integers(0, 256, (21, 21, 3), np.uint8))
                image.resize((84, 84), Image.Resampling.BILINEAR).save(place / f"{index}.jpg")
    fslib.prepare(folder / "images", out=folder / "set")


def measure(arm: str, folder: Path, device: str) -> float:
    if "easyfsl" in arm and not importlib.util.find_spec("easyfsl"):
        return float("nan")
    command = [sys.executable, arms.__file__, arm, str(folder), device]
    environment = os.environ | {"FSLIB_HOME": str(folder / "store")}
    rate = float(subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout)
    print(f"{arm}: {rate:.1f}", file=sys.stderr)
    return rate


def compare(rates: pd.DataFrame, pairs: list[tuple[str, str, str, str, str]]) -> pd.DataFrame:
    """From a rate for each round and arm: the median rates, their ratio, and the range of the rounds' own ratios."""
    rows = []
    for case, baseline, our_arm, their_arm, unit in pairs:
        ours, theirs = rates[our_arm] * (arms.GFLOP_AN_IMAGE if unit == "GFLOP/s" else 1), rates[their_arm]
        ratios = ours.median() / theirs.median(), (ours / theirs).min(), (ours / theirs).max()
        rows.append((case, baseline, ours.median(), theirs.median(), unit, *ratios))
    return pd.DataFrame(rows, columns=["case", "baseline", "ours", "theirs", "unit", "ratio", "lowest", "highest"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, metavar="CSV")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    device = hardware.choose(arguments.device)
    pairs = PAIRS + FLOAT32_PAIRS if uses_bf16(device) else PAIRS
    names = dict.fromkeys(arm for pair in pairs for arm in pair[2:4])
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        rounds = [{arm: measure(arm, Path(scratch), str(device)) for arm in names} for _ in range(ROUNDS)]

    table = compare(pd.DataFrame(rounds), pairs)
    table["device"] = hardware.describe(device)
    table["note"] = np.where(table["theirs"].isna(), "not run: pip install easyfsl", "")
    print(table.round(2).to_string(index=False))
    if arguments.out:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        table.round(2).to_csv(arguments.out, index=False)


if __name__ == "__main__":
    main()
