"""Scoring a head on episodes of cached features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from fslib.bench import hardware
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.features import Features
from fslib.bench.progress import progress
from fslib.bench.settings import Settings
from fslib.bench.training import seeded
from fslib.episodes import EVALUATION_SEED, Episodes, Shots
from fslib.errors import InputError
from fslib.models.head import Head, infer

NODES_A_BATCH = 4096  # small enough for a processor's cache
EPISODES_A_STEP = {"vectors": 16, "maps": 4, "images": 1}  # of training. Maps and images are scored as many at a time
VALIDATION_SEED = 2**40  # no training run has it
EPISODES_A_DRAW = 2000


def _batches(episodes: Episodes, size: int) -> Iterator[Episodes]:
    for fields in zip(*(tensor.split(size) for tensor in vars(episodes).values()), strict=True):
        yield Episodes(*fields)


def class_scores(head: Head, features: Features, episodes: Episodes, inductive: bool = False) -> Tensor:
    """(B, Q, n) on the CPU. With `inductive`, no query sees another."""
    hardware.keep_pages()
    head.eval()
    supports, queries = episodes.support.shape[1], episodes.query.shape[1]
    size = max(1, NODES_A_BATCH * (1 if features.device.type == "cpu" else 16) // (supports + queries))
    if head.INPUT != "vectors":
        size = EPISODES_A_STEP[head.INPUT]
    positions, groups = zip(*episodes.by_size(), strict=True)
    batches = progress([batch for group in groups for batch in _batches(group, size)], "evaluating")
    with seeded(0):
        scores = torch.cat([infer(head, features.task(batch), inductive) for batch in batches]).cpu()
    scores = scores[torch.cat(positions).argsort()]
    if scores.isnan().any():
        raise InputError(f"{type(head).__name__} gives scores that are not numbers. Check its code and its options.")
    return scores


def _accuracies(predicted: Tensor, episodes: Episodes) -> np.ndarray:
    """Each episode's accuracy in percent."""
    return (predicted == episodes.query_labels).double().mean(1).numpy() * 100


def accuracies(head: Head, features: Features, episodes: Episodes, inductive: bool = False) -> np.ndarray:
    return _accuracies(class_scores(head, features, episodes, inductive).argmax(-1), episodes)


@dataclass(frozen=True)
class Benchmark:
    """The episodes of `s.split` that all methods meet."""

    s: Settings
    data: ImageSet
    protocol: str
    shots: Shots

    def __iter__(self) -> Iterator[Episodes]:
        s, sampler = self.s, self.data.samplers[self.s.split]
        for start in range(0, s.episodes, EPISODES_A_DRAW):
            indices = range(start, min(start + EPISODES_A_DRAW, s.episodes))
            yield sampler.draw(EVALUATION_SEED, indices, s.n_way, self.shots, s.n_query, self.protocol)


@dataclass(frozen=True)
class Answers:
    """What a head answered on a benchmark. It leaves out the episodes, which can be drawn again."""

    benchmark: Benchmark
    accuracies: np.ndarray  # (episodes,)
    predicted: np.ndarray  # (episodes, Q), from 0 to n - 1
    probabilities: np.ndarray  # of the predicted class

    def table(self) -> pd.DataFrame:
        drawn = [(episodes.query, episodes.classes) for episodes in self.benchmark]
        images, classes = (torch.cat(each).numpy() for each in zip(*drawn, strict=True))
        data = self.benchmark.data
        ids = data.classes["id"].to_numpy()
        columns = {
            "episode": np.indices(images.shape)[0],
            "image": images,
            "label": ids[data.labels[images]],
            "predicted": ids[np.take_along_axis(classes, self.predicted, 1)],
            "probability": self.probabilities,
        }
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def answer(benchmark: Benchmark, head: Head, features: Features) -> Answers:
    found = []
    for episodes in benchmark:
        scores = class_scores(head, features, episodes, inductive=benchmark.protocol == "inductive")
        predicted, probabilities = scores.argmax(-1), (scores / head.temperature.cpu()).softmax(-1).amax(-1)
        found.append((_accuracies(predicted, episodes), predicted.short().numpy(), probabilities.float().numpy()))
    return Answers(benchmark, *map(np.concatenate, zip(*found, strict=True)))


def validation_episodes(s: Settings, data: ImageSet) -> Episodes:
    return data.samplers["val"].draw(VALIDATION_SEED, range(s.val_episodes), s.n_way, s.n_shot, s.n_query)


def validation_accuracy(s: Settings, data: ImageSet, head: Head, features: Features) -> float:
    return float(accuracies(head, features, validation_episodes(s, data)).mean())


def calibrate(head: Head, features: Features, episodes: Episodes) -> None:
    """Set the head's temperature to the one under which these episodes' labels are likeliest."""
    scores, labels = class_scores(head, features, episodes).flatten(0, 1), episodes.query_labels.flatten()
    temperatures = torch.logspace(-2.5, 1.5, 41)
    losses = torch.stack([F.cross_entropy(scores / temperature, labels) for temperature in temperatures])
    head.temperature.fill_(temperatures[losses.argmin()].item())
