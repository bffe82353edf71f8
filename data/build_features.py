"""Build the shipped features of conv4-long, from its shipped network and the images.

fslib prepare PATH --name mini-imagenet
python data/build_features.py
"""

import fslib
from fslib.bench import start_from
from fslib.bench.setups import SETUPS

if __name__ == "__main__":
    model = fslib.train(fslib.settings("laptop", setup="conv4-long", start_from="backbone", method="prototype"))
    path = SETUPS["conv4-long"].shipped("features", model.data.name)
    start_from.write_features(model.features.vectors.cpu().numpy(), model.data, path)
