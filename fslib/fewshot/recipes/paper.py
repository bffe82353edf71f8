"""The published recipe: backbone and head together, Adam at 0.001, and a tenth of the rate at fixed intervals."""

import numpy as np
import torch
from torch import Tensor

from fslib.core import augment, hardware, parallel
from fslib.core.optimisers import adam
from fslib.core.training import Objective, Plan
from fslib.fewshot.evaluation import Features, validation_accuracy
from fslib.fewshot.experiment import Experiment
from fslib.fewshot.features import extract
from fslib.fewshot.head_training import with_word_noise
from fslib.fewshot.recipes import RECIPES, Recipe
from fslib.models.encoder import Encoder
from fslib.models.head import Head, Task

EPISODES_A_VALIDATION = 1500


@RECIPES.register("paper")
class Paper(Recipe):
    SETTINGS = ("crop_size", "train_episodes", "decay_episodes", "episode_batch", "patience", "train_queries")
    DEFAULTS = {"laptop": {"image_size": 36, "crop_size": 32, "train_queries": 5}}
    END_TO_END = True

    @staticmethod
    def plan(experiment: Experiment, encoder: Encoder, head: Head) -> Plan:
        s, data, names, device = experiment.s, experiment.data, experiment.names, experiment.device
        pixels, supports = hardware.Pixels(data.images, device), s.n_way * s.n_shot

        def loss(step: int, random: np.random.Generator) -> Tensor:
            indices = parallel.share(step * s.episode_batch + np.arange(s.episode_batch))
            episodes = data.samplers["train"].draw(s.seed, indices, s.n_way, s.n_shot, s.train_queries)
            rows = torch.cat([episodes.support, episodes.query], 1).numpy()  # (B, N)
            draws = random.random((s.episode_batch, rows.shape[1], augment.DRAWS), np.float32)
            draws_here = hardware.send_share(draws, device).flatten(0, 1)
            images = augment.augment(pixels[rows.flatten()], draws_here, s.crop_size)
            with hardware.autocast(device, s.precision):
                pooled = encoder.pooled(images)
            nodes = encoder.finish(pooled).unflatten(0, rows.shape)  # (B, N, D)

            classes = hardware.send(episodes.classes.numpy(), device)
            labels = hardware.send(episodes.support_labels.numpy(), device)
            truth = hardware.send(episodes.query_labels.numpy(), device)
            task = Task(nodes[:, :supports], labels, nodes[:, supports:], names[classes])
            return head.loss(with_word_noise(task, head, random, s.episode_batch), truth)

        def validate() -> float:
            vectors = extract(s, encoder, data.images, data.rows("val"))
            return validation_accuracy(s, data, head, Features(vectors, names))

        model = Objective(loss, encoder=encoder, head=head)
        return Plan(
            f"training {experiment.backbone.name} on episodes",
            model,
            [adam(list(model.parameters()), 1e-3)],
            steps=-(-s.train_episodes // s.episode_batch),
            rate=lambda step: 0.1 ** (step * s.episode_batch // s.decay_episodes),
            seed=s.seed,
            validate=validate,
            every=max(1, min(EPISODES_A_VALIDATION, s.train_episodes // 4) // s.episode_batch),
            patience=s.patience,
        )
