"""How the time of `fslib compare` and of `Results.add` grows with the rows of a folder.

python benchmarks/results.py

The rows are generated: 5 seeds of each configuration, with 2,000 episodes.
"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from fslib.bench.results import Results, Score
from fslib.bench.results.compare import compare

SEEDS = 5


def generated(number: int) -> Score:
    scores = np.random.default_rng(number).binomial(75, 0.6, 2000) / 0.75
    row = {"dataset": "generated", "split": "val", "image_size": 48, "backbone": "conv4", "recipe": "fast"}
    row |= {"pretraining": "base-classes", "method": "hybrid", "variant": "full", "layers": 3, "seed": number % SEEDS}
    row |= {"n_way": 5, "n_shot": 1, "n_query": 15, "protocol": "balanced", "episodes": len(scores)}
    row |= {"accuracy": scores.mean(), "ci95": 0.2, "train_seconds": 1.0, "device": "cpu", "profile": "laptop"}
    return Score(row | {"commit": "none", "settings": {"head_steps": 1 + number // SEEDS}}, scores)


def measure(rows: int, folder: Path) -> tuple[float, float]:
    """Seconds of processor time to compare the folder with its copy, and to add one row."""
    Results(folder / "a").add("comparison", map(generated, range(rows)))
    shutil.copytree(folder / "a", folder / "b")
    start = time.process_time()
    table, _ = compare(Results(folder / "a"), Results(folder / "b"))
    assert len(table) == rows // SEEDS
    middle = time.process_time()
    Results(folder / "a").add("comparison", [generated(rows)])
    return middle - start, time.process_time() - middle


if __name__ == "__main__":
    for rows in (1500, 5000, 15_000):
        with tempfile.TemporaryDirectory() as scratch:
            comparing, adding = measure(rows, Path(scratch))
        print(
            f"{rows} rows: compare {comparing:.1f} s ({1000 * comparing / rows:.2f} ms a row), "
            f"add {adding:.2f} s ({1000 * adding / rows:.3f} ms a row)"
        )
