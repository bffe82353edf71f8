"""The time and memory of `fslib predict` on a large folder: a first run, and a second with one more example.

python benchmarks/predict_cost.py FOLDER [--photos 10000] [--model MODEL]...

FOLDER holds photo sets as for predict.py. The first ten classes give one example each.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fslib.bench.datasets.images import image_files


def link(photo: str, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    place.with_suffix(Path(photo).suffix).symlink_to(Path(photo).resolve())


def cost(model: str, work: Path) -> str:
    flags = ["--support", "examples", "--query", "photos", "--out", "labels.csv", "--model", model]
    environment, start = os.environ | {"FSLIB_HOME": str(work / "store")}, time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "fslib", "predict", *flags], cwd=work, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("fslib predict failed.")
    seconds, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:.0f} s by the clock, {processor:.0f} s of processor time, {usage.ru_maxrss / 1e6:.2f} GB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument("--model", action="append", help="default: conv4 and dinov2-small")
    arguments = parser.parse_args()
    classes = [image_files(folder) for folder in sorted(arguments.folder.glob("*/*/"))]
    photos = [file for files in classes for file in files[2:]][: arguments.photos]
    for model in arguments.model or ["conv4", "dinov2-small"]:
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            for number, photo in enumerate(photos):
                link(photo, work / "photos" / str(number))
            for number, files in enumerate(classes[:10]):
                link(files[0], work / "examples" / str(number) / "first")
            print(f"{model}, {len(photos)} photos, first run: {cost(model, work)}", flush=True)
            link(classes[0][1], work / "examples" / "0" / "second")
            print(f"{model}, {len(photos)} photos, second run: {cost(model, work)}", flush=True)
