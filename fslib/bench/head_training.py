"""Training a head on episodes of cached features."""

import numpy as np
import torch
from torch import Tensor

from fslib.bench import hardware
from fslib.bench.evaluation import EPISODES_A_STEP, validation_accuracy
from fslib.bench.experiment import Experiment
from fslib.bench.features import Features
from fslib.bench.training import Objective, Plan
from fslib.models.head import Head, Task, changed
from fslib.optim import adam, warmup_then_linear_decay

SCALAR_LR = 0.03  # single numbers, such as a scale, have far to go in few steps


def with_word_noise(task: Task, head: Head, random: np.random.Generator, episodes: int) -> Task:
    """The task with noise for its word vectors, and with other classes' names in a share of its episodes."""
    _, n_way, width = task.names.shape
    device = task.names.device
    noise = hardware.send_share(random.standard_normal((episodes, n_way, width), np.float32), device)
    swapped = hardware.send_share(random.random((episodes, 1, 1)) < head.options["swaps"], device)
    others = task.names.roll(1, 0 if episodes > 1 else 1)  # another episode's, or else those of its other classes
    names = torch.where(swapped, others, task.names)
    return changed(task, lambda _: {"names": names, "noise": noise * head.options["noise"] / width**0.5})


def plan(experiment: Experiment, head: Head, features: Features) -> Plan:
    """The number of queries varies from step to step, so that the head can't come to rely on it."""
    s, sampler = experiment.s, experiment.data.samplers["train"]
    batch = EPISODES_A_STEP[head.INPUT]

    def loss(step: int, random: np.random.Generator) -> Tensor:
        n_way, n_shot, n_query = s.n_way, s.n_shot, int(random.integers(1, s.train_queries + 1))
        if head.options["variety"]:  # one head for every shape of episode
            n_way = min(int(random.choice([2, 5, 5, 5, 10])), len(sampler.classes))
            n_shot = min(int(random.choice([1, 1, 2, 5])), int(sampler.sizes.min()) - n_query)
        indices = range(step * batch, (step + 1) * batch)
        protocol = "unbalanced" if random.random() < head.options["unbalanced"] else "balanced"
        episodes = sampler.draw(s.seed, indices, n_way, n_shot, n_query, protocol)
        task = with_word_noise(features.task(episodes), head, random, batch)
        return head.loss(task, hardware.send(episodes.query_labels.numpy(), features.device))

    optimisers = []
    if matrices := [parameter for parameter in head.parameters() if parameter.ndim > 0]:
        optimisers.append(adam(matrices, experiment.training_option("lr"), experiment.training_option("weight_decay")))
    if scalars := [parameter for parameter in head.parameters() if parameter.ndim == 0]:
        optimisers.append(adam(scalars, SCALAR_LR))
    return Plan(
        f"training {experiment.method.name}",
        Objective(loss, head=head),
        optimisers,
        s.head_steps,
        warmup_then_linear_decay(s.head_steps),
        s.seed,
        validate=lambda: validation_accuracy(s, experiment.data, head, features),
        every=max(1, s.head_steps // 4),
    )
