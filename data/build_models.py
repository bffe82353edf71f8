"""Build the two shipped models, both trained on mini-ImageNet's training classes alone.

fslib prepare PATH --name mini-imagenet
python data/build_models.py
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import fslib
from fslib.datasets.classes import BUNDLED
from fslib.fewshot import model_file

IMAGES_A_CLASS = 30  # for DINOv2, whose features are slow on a CPU


def sample(folder: Path) -> Path:
    """A prepared set with the first few images of each mini-ImageNet class."""
    data = fslib.load("mini-imagenet")
    for label, id_ in enumerate(data.classes["id"]):
        (folder / "images" / id_).mkdir(parents=True)
        for row in np.flatnonzero(data.labels == label)[:IMAGES_A_CLASS]:
            Image.fromarray(data.images[row]).save(folder / "images" / id_ / f"{row}.bmp")
    return fslib.prepare(folder / "images", out=folder / "set").folder


def ship(name: str, **changes: object) -> None:
    model = fslib.train(fslib.settings("laptop", method="hybrid+", **changes))
    path = model.save(BUNDLED / f"{name}.safetensors")
    tensors, facts = model_file.read(path)
    model_file.write({key: x.half() if x.ndim > 1 else x for key, x in tensors.items()}, facts, path)


if __name__ == "__main__":
    ship("conv4", backbone="conv4+", epochs=25)
    with tempfile.TemporaryDirectory() as scratch:
        ship("dinov2-small", backbone="dinov2-small", dataset=sample(Path(scratch)))
