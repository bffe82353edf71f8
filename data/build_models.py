"""Build the shipped model, which is trained on mini-ImageNet's training classes alone.

fslib prepare PATH --name mini-imagenet
python data/build_models.py
"""

import fslib
from fslib.bench import model_file
from fslib.bench.datasets.classes import BUNDLED

if __name__ == "__main__":
    model = fslib.train(fslib.settings("laptop", method="hybrid+", backbone="conv4+", epochs=25))
    path = model.save(BUNDLED / "conv4.safetensors")
    tensors, metadata = model_file.read(path)
    metadata["fit"] = "squeeze"  # it is calibrated on whole photos
    model_file.write({name: x.half() if x.ndim > 1 else x for name, x in tensors.items()}, metadata, path)
