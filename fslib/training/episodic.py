"""Training on episodes: a head on fixed features, or the paper's way, with its backbone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fslib import optim
from fslib.augment import DRAWS, Augment, as_images, augment
from fslib.devices import autocast, image_reader, send
from fslib.episodes import Sampler
from fslib.errors import InputError
from fslib.models.encoder import Encoder, shrink_maps
from fslib.models.head import EPISODES_A_STEP, Head, Inputs, Task, changed, make_task
from fslib.training.loop import Run, fit

SCALAR_LR = 0.03  # single numbers, such as a scale, have far to go in few steps


def with_word_noise(
    task: Task, head: Head, random: np.random.Generator, episodes: int, share: Callable = np.asarray
) -> Task:
    """The task with noise for its word vectors, and with other classes' names in some of its episodes."""
    (_, n_way, width), device, options = task.names.shape, task.names.device, head.training_options
    noise = send(share(random.standard_normal((episodes, n_way, width), np.float32)), device)
    swapped = send(share(random.random((episodes, 1, 1)) < options["swaps"]), device)
    others = task.names.roll(1, 0 if episodes > 1 else 1)  # another episode's, or else those of its other classes
    names = torch.where(swapped, others, task.names)
    return changed(task, lambda _: {"names": names, "noise": noise * options["noise"] / width**0.5})


def train_head(
    head: Head,
    vectors: Tensor,
    names: Tensor,
    sampler: Sampler,
    steps: int,
    *,
    lr: float | None = None,
    inputs: Inputs | None = None,
    **loop: Any,
) -> Run:
    """Train a head on a shaped sampler's episodes of `vectors` (N, D), whose classes have the `names` (classes, W).

    A step has from 1 to `n_query` queries a class, so that the head can't rely on their number. `lr` is by default
    the head's. `inputs` reads rows of maps or images, for a head on those. Other keywords go to `fit`.
    """
    if np.ndim(sampler.n_shot):
        raise InputError("Training needs one n_shot. For a range, set the option variety=1.")
    options, batch = head.training_options, EPISODES_A_STEP[head.INPUT]

    def loss(step: int, random: np.random.Generator) -> Tensor:
        n_way, n_shot, n_query = sampler.n_way, sampler.n_shot, int(random.integers(1, sampler.n_query + 1))
        if options["variety"]:  # one head for every shape of episode
            n_way = min(int(random.choice([2, 5, 5, 5, 10])), len(sampler.classes) - sampler.distractors)
            n_shot = min(int(random.choice([1, 1, 2, 5])), int(sampler.sizes.min()) - n_query - sampler.n_unlabelled)
        protocol = "unbalanced" if random.random() < options["unbalanced"] else "balanced"
        episodes = sampler.draw(sampler.seed, range(step * batch, (step + 1) * batch), n_way, n_shot, n_query, protocol)
        task = with_word_noise(make_task(episodes, vectors, names, inputs), head, random, batch)
        return head.loss(task, send(episodes.query_labels, vectors.device))

    if not head.is_trainable:
        return Run()
    lr = options["lr"] if lr is None else lr
    matrices, scalars = ([x for x in head.parameters() if (x.ndim > 0) == wanted] for wanted in (True, False))
    optimisers = [optim.adam(matrices, lr, options["weight_decay"])] if matrices else []
    if scalars:  # if the head has nothing else, they follow its learning rate
        optimisers.append(optim.adam(scalars, SCALAR_LR * (1 if matrices else lr / (head.TRAINING.get("lr") or 3e-3))))
    schedule = optim.warmup_then_linear_decay(steps)
    loop = {"schedule": schedule, "seed": sampler.seed, "every": max(1, steps // 4), **loop}
    return fit(loss, {"head": head}, optimisers, steps, **loop)


def train_end_to_end(
    encoder: Encoder,
    head: Head,
    images: np.ndarray,
    names: Tensor,
    sampler: Sampler,
    steps: int,
    *,
    lr: float = 1e-3,
    scalar_lr: float | None = None,
    weight_decay: float = 0.0,
    decay_episodes: int = 15_000,
    episode_batch: int = 1,
    crop_size: int | None = None,
    backbone_optimiser: optim.Optimiser | None = None,
    augment: Augment = augment,
    precision: str = "auto",
    share: Callable[[np.ndarray], np.ndarray] = np.asarray,
    **loop: Any,
) -> Run:
    """The paper's recipe: encoder and head together, with Adam, on a shaped sampler's episodes of uint8 `images`.

    A step has `episode_batch` episodes, and the learning rate falls tenfold after every `decay_episodes`.
    `scalar_lr` is a learning rate of their own for the head's single numbers. The other keywords are as for `pretrain`.
    """
    if np.ndim(sampler.n_shot):
        raise InputError(f"Training needs one n_shot, not the range {sampler.n_shot}.")
    images, device = as_images(images, sampler.rows), encoder.device
    read, names = image_reader(images, device), names.to(device)

    def loss(step: int, random: np.random.Generator) -> Tensor:
        episodes = sampler.batch(share(step * episode_batch + np.arange(episode_batch)))
        parts = [episodes.support, episodes.query, episodes.unlabelled]
        rows, sizes = torch.cat(parts, 1).numpy(), [part.shape[1] for part in parts]  # (B, N)
        draws = send(share(random.random((episode_batch, rows.shape[1], DRAWS), np.float32)), device)
        crops = augment(read(rows.flatten()), draws.flatten(0, 1), crop_size or images.shape[1])
        if len(crops) != rows.size:
            raise InputError("With recipe=paper, augment must give one view of each image.")
        with autocast(device, precision):
            maps, pooled = encoder.maps_and_pooled(crops)
        labels, classes = send(episodes.support_labels, device), send(episodes.classes, device)

        def as_task(features: Tensor, pooled: Task | None = None) -> Task:
            support, query, unlabelled = features.unflatten(0, rows.shape).split(sizes, 1)
            return Task(support, labels, query, names[classes], None, pooled, unlabelled if sizes[2] else None)

        task = as_task(encoder.finish(torch.cat(pooled, 1)))
        if head.map_shape and head.INPUT == "maps":  # at the size that evaluation gives them
            task = as_task(shrink_maps(maps, head.map_shape), task)
        return head.loss(with_word_noise(task, head, random, episode_batch, share), send(episodes.query_labels, device))

    adam = optim.Optimiser("adamw", lr, weight_decay)
    is_quick = {x: scalar_lr is not None and x.ndim == 0 for x in head.parameters()}
    others, scalars = (nn.ParameterList(x for x in is_quick if is_quick[x] == wanted) for wanted in (False, True))
    quick = optim.Optimiser("adamw", scalar_lr or 0.0, weight_decay)
    optimisers = optim.build([(encoder, backbone_optimiser or adam), (others, adam), (scalars, quick)], precision)
    loop = {"schedule": lambda step: 0.1 ** (step * episode_batch // decay_episodes), "seed": sampler.seed, **loop}
    return fit(loss, {"encoder": encoder, "head": head}, optimisers, steps, **loop)
