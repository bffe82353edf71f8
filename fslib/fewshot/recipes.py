"""The three kinds of few-shot training, each as a plan for the one loop.

`fast` is `pretraining`, then `head_training` on cached features. `paper` is `episodic_training`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from fslib.core import augment, hardware, parallel
from fslib.core.training import Plan, adam, convolution_optimisers, warm_then_fall
from fslib.datasets.episodes import Episodes
from fslib.datasets.prepared import ImageSet
from fslib.fewshot.config import Settings
from fslib.fewshot.evaluation import Features, accuracies
from fslib.fewshot.features import extract
from fslib.models.encoder import BaseClassLoss, Encoder
from fslib.models.head import Head, Task

EPISODES_A_STEP = 16  # on cached features
EPISODES_A_CHECK = 1500  # between validations of the paper recipe
VALIDATION_SEED = 2**40  # no training run has it


class Objective(nn.Module):
    """Some modules, and the function that gives their loss at a step."""

    def __init__(self, loss: Callable[[int, np.random.Generator], Tensor], **modules: nn.Module) -> None:
        super().__init__()
        self.loss, self.parts = loss, nn.ModuleDict(modules)

    def forward(self, step: int, random: np.random.Generator) -> Tensor:
        return self.loss(step, random)


def _drawn(values: np.ndarray, device: torch.device) -> Tensor:
    """This process's share of some random numbers, on the device."""
    return hardware.send(parallel.share(values), device)


def pretraining(s: Settings, data: ImageSet, encoder: Encoder, device: torch.device) -> Plan:
    """Classify the training classes."""
    rows, pixels = data.rows("train"), hardware.Pixels(data.images, device)
    classes, labels = np.unique(data.labels[rows], return_inverse=True)
    classifier = BaseClassLoss(encoder, len(classes)).to(device)
    steps_an_epoch = -(-len(rows) // s.batch_size)
    order: dict[int, np.ndarray] = {}

    def loss(step: int, random: np.random.Generator) -> Tensor:
        epoch, position = divmod(step, steps_an_epoch)
        if epoch not in order:
            order.clear()
            order[epoch] = np.random.default_rng([0, epoch, 1]).permutation(len(rows))
        batch = order[epoch].take(position * s.batch_size + np.arange(s.batch_size), mode="wrap")
        draws = _drawn(random.random((s.batch_size, augment.DRAWS), np.float32), device)
        images = augment.augment(pixels[rows[parallel.share(batch)]], draws, s.crop_size)
        with hardware.autocast(device, s.precision):
            maps = encoder.backbone(images)
        return classifier(maps, _drawn(labels[batch], device))

    model, steps = (Objective(loss, backbone=encoder.backbone, classifier=classifier), s.epochs * steps_an_epoch)
    optimisers = convolution_optimisers(model, s.precision)
    return Plan(f"pretraining {s.backbone}", model, optimisers, steps, warm_then_fall(steps), seed=0)


def _disturbed(task: Task, head: Head, random: np.random.Generator, episodes: int) -> Task:
    """The task with noise for its word vectors, and with other classes' names in a share of its episodes."""
    _, n_way, width = task.names.shape
    device = task.names.device
    noise = _drawn(random.standard_normal((episodes, n_way, width), np.float32), device)
    swapped = _drawn(random.random((episodes, 1, 1)) < head.options["swaps"], device)
    names = torch.where(swapped, task.names.roll(1, 0), task.names)
    return replace(task, names=names, noise=noise * head.options["noise"] / width**0.5)


def validation_episodes(s: Settings, data: ImageSet) -> Episodes:
    return data.samplers["val"].draw(VALIDATION_SEED, range(s.val_episodes), s.n_way, s.n_shot, s.n_query)


def _validation(s: Settings, data: ImageSet, head: Head, features: Features) -> float:
    return float(accuracies(head, features, validation_episodes(s, data)).mean())


def head_training(s: Settings, data: ImageSet, head: Head, features: Features) -> Plan:
    """Train a head on cached features, with a number of queries that varies from step to step."""
    sampler = data.samplers["train"]

    def loss(step: int, random: np.random.Generator) -> Tensor:
        n_way, n_shot, n_query = s.n_way, s.n_shot, int(random.integers(1, s.train_queries + 1))
        if head.options["variety"]:  # one head for every shape of episode
            n_way = min(int(random.choice([2, 5, 5, 5, 10])), len(sampler.classes))
            n_shot = min(int(random.choice([1, 1, 2, 5])), int(sampler.sizes.min()) - n_query)
        indices = range(step * EPISODES_A_STEP, (step + 1) * EPISODES_A_STEP)
        protocol = "unbalanced" if random.random() < head.options["unbalanced"] else "balanced"
        episodes = sampler.draw(s.seed, indices, n_way, n_shot, n_query, protocol)
        task = _disturbed(features.task(episodes), head, random, EPISODES_A_STEP)
        return head.loss(task, hardware.send(episodes.query_labels.numpy(), features.device))

    matrices, numbers = ([p for p in head.parameters() if (p.ndim > 0) == wanted] for wanted in (True, False))
    groups = [(matrices, head.options["rate"], head.options["decay"]), (numbers, 0.03, 0.0)]
    return Plan(
        f"training {s.method}",
        Objective(loss, head=head),
        [adam(*group) for group in groups if group[0]],
        s.head_steps,
        warm_then_fall(s.head_steps),
        s.seed,
        validate=lambda: _validation(s, data, head, features),
        every=max(1, s.head_steps // 4),
    )


def episodic_training(s: Settings, data: ImageSet, encoder: Encoder, head: Head, names: Tensor) -> Plan:
    """The published protocol: backbone and head together, Adam at 0.001, a tenth of the rate at fixed intervals."""
    device, supports = names.device, s.n_way * s.n_shot
    pixels = hardware.Pixels(data.images, device)

    def loss(step: int, random: np.random.Generator) -> Tensor:
        indices = parallel.share(step * s.episode_batch + np.arange(s.episode_batch))
        episodes = data.samplers["train"].draw(s.seed, indices, s.n_way, s.n_shot, s.train_queries)
        rows = torch.cat([episodes.support, episodes.query], 1).numpy()  # (B, N)
        draws = _drawn(random.random((s.episode_batch, rows.shape[1], augment.DRAWS), np.float32), device)
        images = augment.augment(pixels[rows.flatten()], draws.flatten(0, 1), s.crop_size)
        with hardware.autocast(device, s.precision):
            pooled = encoder.pooled(images)
        nodes = encoder.finish(pooled).unflatten(0, rows.shape)  # (B, N, D)
        classes, labels, truth = (
            hardware.send(x.numpy(), device) for x in (episodes.classes, episodes.support_labels, episodes.query_labels)
        )
        task = Task(nodes[:, :supports], labels, nodes[:, supports:], names[classes])
        return head.loss(_disturbed(task, head, random, s.episode_batch), truth)

    def validate() -> float:
        return _validation(s, data, head, Features(extract(s, encoder, data.images, data.rows("val")), names))

    model = Objective(loss, encoder=encoder, head=head)
    return Plan(
        f"episodic {s.backbone}",
        model,
        [adam(list(model.parameters()), 1e-3)],
        -(-s.train_episodes // s.episode_batch),
        lambda step: 0.1 ** (step * s.episode_batch // s.decay_episodes),
        s.seed,
        validate,
        every=max(1, min(EPISODES_A_CHECK, s.train_episodes // 4) // s.episode_batch),
        patience=s.patience,
    )
