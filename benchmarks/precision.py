"""Does mixed precision cost accuracy? The same episodic steps on CIFAR-FS in both, judged on validation classes.

    fslib prepare cifar-fs
    python benchmarks/precision.py

Without bf16 in hardware, its rounding is emulated.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

import fslib
from fslib.bench import hardware
from fslib.bench.results import Estimate
from fslib.bench.settings import Settings
from fslib.devices import uses_bf16

SETTINGS = {"recipe": "paper", "image_size": 32, "crop_size": 28, "train_episodes": 2000, "decay_episodes": 1500}


def rounded_convolution(x: Tensor, filters: Tensor, *rest: Any, **named: Any) -> Tensor:
    """What bf16 hardware computes: operands, results and their gradients in bf16, and sums in float32."""
    if not torch.is_autocast_enabled("cpu"):
        return torch.conv2d(x, filters, *rest, **named)
    with torch.autocast("cpu", enabled=False):
        return torch.conv2d(x.bfloat16().float(), filters.bfloat16().float(), *rest, **named).bfloat16()


@contextmanager
def emulated() -> Iterator[None]:
    """Mixed precision on any CPU. PyTorch's own bf16 convolution is many times slower there."""
    with (
        patch("torch.cpu._is_avx512_bf16_supported", lambda: True),
        patch("torch.nn.functional.conv2d", rounded_convolution),
    ):
        yield


def scores(s: Settings) -> np.ndarray:
    """(seeds, episodes), from a store of its own: emulated weights must not be reused as real ones."""
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, FSLIB_HOME=scratch):
        return np.stack([score.scores for score in fslib.measure(s)])


def main() -> None:
    s = fslib.settings("laptop", dataset=fslib.load("cifar-fs").folder, split="val", seeds=3, **SETTINGS)
    exact = scores(s.but(precision="float32"))
    if uses_bf16(hardware.choose()):
        name, mixed = "bf16", scores(s)
    else:
        with emulated():
            name, mixed = "emulated bf16", scores(s.but(device="cpu"))
    for label, values in (("float32", exact), (name, mixed), ("difference", mixed - exact)):
        print(f"{label}: {Estimate.of(values)}; by seed {values.mean(1).round(2)}")


if __name__ == "__main__":
    main()
