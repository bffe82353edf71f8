"""Build the bundled sample of Fashion-MNIST: the first images of each class.

apt install dataset-fashion-mnist
python data/build_fashion.py /usr/share/datasets/fashion-mnist
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from torchvision.datasets import FashionMNIST

from fslib.bench.datasets.classes import BUNDLED

PARTS = {"train": ("train", 500), "test": ("t10k", 100)}  # the files' prefix, and images a class


def read(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def main(folder: Path) -> None:
    images, ids, parts = [], [], []
    for part, (prefix, count) in PARTS.items():
        pixels = read(folder / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read(folder / f"{prefix}-labels-idx1-ubyte.gz", 8)
        for label, name in enumerate(FashionMNIST.classes):
            images.append(pixels[labels == label][:count])
            ids += [name] * count
            parts += [part] * count
    np.savez_compressed(BUNDLED / "fashion-mnist-sample.npz", images=np.concatenate(images), ids=ids, parts=parts)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
