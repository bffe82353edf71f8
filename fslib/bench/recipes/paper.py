"""The published recipe: backbone and head together, Adam at 0.001, and a tenth of that at fixed intervals."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fslib import augment, optim
from fslib.bench import features, hardware, parallel, stages, weights
from fslib.bench.evaluation import validation_accuracy
from fslib.bench.experiment import Experiment, Folders, Recipe
from fslib.bench.features import Features
from fslib.bench.head_training import with_word_noise
from fslib.bench.hooks import augmented
from fslib.bench.training import Objective, Plan, ProgressCallback, fit, seeded
from fslib.errors import InputError
from fslib.models.encoder import Encoder
from fslib.models.head import Head, Task
from fslib.optim import Optimiser

EPISODES_A_VALIDATION = 1500


class Paper(Recipe):
    BACKBONE_SETTINGS = (
        *("crop_size", "train_episodes", "decay_episodes", "episode_batch", "patience", "train_queries", "augment"),
    )
    HEAD_SETTINGS = ()
    OPTIONS = ("lr", "weight_decay", "noise", "swaps")
    OPTION_DEFAULTS = {"lr": 1e-3, "weight_decay": 0.0}
    BACKBONE_NEEDS = "head"
    WHITENS = False
    PRETRAINING = "none"

    def optimiser(self, e: Experiment) -> Optimiser:
        return Optimiser("adamw", e.training_option("lr"), e.training_option("weight_decay"))

    def plan(self, e: Experiment, encoder: Encoder) -> Plan:
        s, data, device, head = e.s, e.data, e.device, e.new_head(encoder)
        pixels, supports = hardware.Pixels(data.images, device), s.n_way * s.n_shot

        def loss(step: int, random: np.random.Generator) -> Tensor:
            indices = parallel.share(step * s.episode_batch + np.arange(s.episode_batch))
            episodes = data.samplers["train"].draw(s.seed, indices, s.n_way, s.n_shot, s.train_queries)
            rows = torch.cat([episodes.support, episodes.query], 1).numpy()  # (B, N)
            draws = random.random((s.episode_batch, rows.shape[1], augment.DRAWS), np.float32)
            images = augmented(e, pixels[rows.flatten()], hardware.send_share(draws, device).flatten(0, 1))
            if len(images) != rows.size:
                raise InputError("With recipe=paper, augment must give one view of each image.")
            with features.accelerated(s, encoder):
                maps, pooled = encoder.maps_and_pooled(images)
            nodes = encoder.finish(torch.cat(pooled, 1)).unflatten(0, rows.shape)  # (B, N, D)

            classes = hardware.send(episodes.classes.numpy(), device)
            labels = hardware.send(episodes.support_labels.numpy(), device)
            task = Task(nodes[:, :supports], labels, nodes[:, supports:], e.names[classes])
            if head.INPUT == "maps":  # at the size that evaluation gives them, though crops may be smaller
                maps = features.resized(maps, map_shape).unflatten(0, rows.shape)
                task = replace(task, support=maps[:, :supports], query=maps[:, supports:], pooled=task)
            truth = hardware.send(episodes.query_labels.numpy(), device)
            return head.loss(with_word_noise(task, head, random, s.episode_batch), truth)

        def validate() -> float:
            view = features.encode(s, encoder, type(head), data.images, data.rows("val"), e.names)
            return validation_accuracy(s, data, head, view)

        map_shape = features.input_shape(s, encoder, type(head)) or ()
        return Plan(
            f"training {e.backbone.name} on episodes",
            Objective(loss, encoder=encoder, head=head),
            optim.build([(encoder, e.backbone_optimiser), (head, self.optimiser(e))], s.precision),
            steps=-(-s.train_episodes // s.episode_batch),
            schedule=lambda step: 0.1 ** (step * s.episode_batch // s.decay_episodes),
            seed=s.seed,
            validate=validate,
            every=max(1, min(EPISODES_A_VALIDATION, s.train_episodes // 4) // s.episode_batch),
            patience=s.patience,
        )

    def train_backbone(self, e: Experiment, on_progress: ProgressCallback | None = None) -> Path:
        def train(work: Path) -> tuple[stages.Record, list[stages.State]]:
            with seeded(e.s.seed):
                plan = self.plan(e, encoder := e.new_encoder())
                record = fit(plan, work, on_progress)
            return record, [encoder.stored_state(), plan.model.get_submodule("parts.head").state_dict()]

        return stages.network_stage(e, [stages.ENCODER, stages.HEAD], train)

    def train_head(self, e: Experiment, network: Path, on_progress: ProgressCallback | None = None) -> Folders:
        def take_trained(head: Head, view: Features, work: Path) -> stages.Record:
            head.load_state_dict(weights.read(network / stages.HEAD))
            return stages.UNTRAINED

        feature_folder = stages.feature_stage(e, network)
        return Folders(network, feature_folder, stages.head_stage(e, network, feature_folder, take_trained))
