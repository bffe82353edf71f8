"""The shipped classifiers beside the nearest prototype on their own features, and the cost of many queries.

fslib prepare cifar-fs
python benchmarks/predict.py [--split val] [MODEL...]
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import torch

import fslib
from fslib.datasets import images, words
from fslib.datasets.episodes import Sampler
from fslib.fewshot import checkpoint, features
from fslib.fewshot.evaluation import Features, accuracies, ci95
from fslib.models.head import Blueprint
from fslib.models.heads import HEADS
from fslib.predict import Hedged

IMAGES_A_CLASS, EPISODES = 80, 1000
CASES = {  # n_way, n_shot, names
    "5-way 1-shot": (5, 1, "true"),
    "a single query": (5, 1, "true"),
    "2 classes": (2, 1, "true"),
    "20 classes": (20, 1, "true"),
    "5 shots": (5, 5, "true"),
    "names without a known word": (5, 1, "none"),
    "unrelated words as names": (5, 1, "unrelated"),
}


def compare(name: str, split: str) -> None:
    """Unbalanced episodes from the first images of each CIFAR-FS class."""
    data, model = fslib.load("cifar-fs"), checkpoint.load(name)
    classes = data.classes[data.classes["split"] == split]
    rows = np.concatenate([np.flatnonzero(data.labels == label)[:IMAGES_A_CLASS] for label in classes.index])
    pixels = np.stack(list(images.decode_all(data.images[rows], model.source_size)))
    true = torch.from_numpy(words.class_vectors(data.classes))
    view = Features(features.extract(model.settings, model.encoder, pixels), true)
    names = {"true": true, "none": 0 * true, "unrelated": true[np.random.default_rng(0).permutation(len(true))]}
    sampler, plain = Sampler(data.labels[rows], classes["id"].to_dict()), HEADS["prototype"](Blueprint(true, true))
    for case, (n_way, n_shot, naming) in CASES.items():
        episodes = sampler.draw(0, range(EPISODES), min(n_way, len(classes)), n_shot, 15, "unbalanced")
        ours = accuracies(
            Hedged(model.head), replace(view, names=names[naming]), episodes, alone=case == "a single query"
        )
        theirs = accuracies(plain, view, episodes)
        gain = f"{(ours - theirs).mean():+.2f} ± {ci95(ours - theirs):.2f}"
        print(f"| {name} | {case} | {ours.mean():.2f} | {theirs.mean():.2f} | {gain} |", flush=True)


def cost(count: int) -> str:
    pixels = fslib.load("cifar-fs").images
    classifier = fslib.Classifier().fit(pixels[-5:], ["ant", "bee", "cat", "dog", "eel"])
    start = time.perf_counter()
    classifier.predict(pixels[:count])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # kilobytes on Linux
    return f"{count} queries: {time.perf_counter() - start:.1f} s, {peak:.2f} GB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=checkpoint.SHIPPED, metavar="MODEL")
    parser.add_argument("--split", default="test", choices=["val", "test"])
    arguments = parser.parse_args()
    if arguments.split == "test":
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            print(*pool.map(cost, [1000, 10_000]), sep="\n", flush=True)
    for model in arguments.models:
        compare(model, arguments.split)
