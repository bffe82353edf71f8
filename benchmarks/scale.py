"""Time and private memory of preparing and sampling 60,000 and 600,000 generated images. Linux, 18 GB of disk.

python benchmarks/scale.py
"""

import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import fslib


def generate(folder: Path, classes: int) -> None:
    """600 files a class. They all differ, since copies would spare the search for twins its work."""
    for number in range(classes):
        (place := folder / f"class{number}").mkdir(parents=True)
        for index, noise in enumerate(np.random.default_rng(number).integers(0, 256, (600, 21, 21, 3), np.uint8)):
            Image.fromarray(noise).resize((84, 84)).save(place / f"{index}.jpg")


def measure(classes: int) -> tuple[float, float]:
    """Seconds, and the peak of anonymous memory in GB. Mapped files are the system's to drop."""
    peaks = []

    def watch() -> None:
        while True:
            memory = psutil.Process().memory_info()
            peaks.append(memory.rss - memory.shared)
            time.sleep(0.1)

    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch, "images"), classes)
        threading.Thread(target=watch, daemon=True).start()
        start = time.perf_counter()
        data = fslib.prepare(Path(scratch, "images"), out=Path(scratch, "set"))
        for rows in data.samplers["train"].draw(0, range(2000), 5, 1, 15).query.numpy():
            data.images[rows]
        return time.perf_counter() - start, max(peaks) / 1e9


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        (small, small_memory), (large, large_memory) = pool.map(measure, [100, 1000])
    print(f"60,000 images: {small:.1f} s, {small_memory:.2f} GB")
    print(f"600,000 images: {large:.1f} s, {large_memory:.2f} GB, {large / small:.1f} times as long")
