"""Our recipe: the backbone learns to classify the training classes, and every head shares its features."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from torch import Tensor

from fslib import augment, optim
from fslib.bench import features, hardware, head_training, parallel, stages
from fslib.bench.experiment import Experiment, Folders, Recipe
from fslib.bench.features import Features
from fslib.bench.hooks import OwnLoss, augmented
from fslib.bench.training import Objective, Plan, ProgressCallback, fit, seeded
from fslib.models.encoder import BaseClassLoss, Encoder
from fslib.models.head import Head
from fslib.optim import Optimiser, warmup_then_linear_decay

TURNS = (0, 0, 0, 1, 2, 3)  # under `rotations`, each image draws its quarter turns from these


class Fast(Recipe):
    BACKBONE_SETTINGS = ("crop_size", "epochs", "rotations", "batch_size", "loss", "augment")
    HEAD_SETTINGS = ("head_steps", "train_queries")
    OPTIONS = ("lr", "weight_decay", "noise", "swaps", "unbalanced", "variety")
    OPTION_DEFAULTS = {}
    BACKBONE_NEEDS = None
    WHITENS = True
    PRETRAINING = "base-classes"

    def optimiser(self, e: Experiment) -> Optimiser:
        return optim.MUON

    def plan(self, e: Experiment, encoder: Encoder) -> Plan:
        s, data, device = e.s, e.data, e.device
        rows, pixels = data.rows("train"), hardware.Pixels(data.images, device)
        classes, labels = np.unique(data.labels[rows], return_inverse=True)
        class_count = len(classes) * (4 if s.rotations else 1)
        own_loss = e.hooks.get("loss")
        criterion = OwnLoss(own_loss, encoder, class_count) if own_loss else BaseClassLoss(encoder, class_count)
        steps_an_epoch = -(-len(rows) // s.batch_size)

        @lru_cache(1)
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([0, epoch, 1]).permutation(len(rows))

        def loss(step: int, random: np.random.Generator) -> Tensor:
            epoch, position = divmod(step, steps_an_epoch)
            batch = order(epoch).take(position * s.batch_size + np.arange(s.batch_size), mode="wrap")
            draws = hardware.send_share(random.random((s.batch_size, augment.DRAWS), np.float32), device)
            images, targets = pixels[rows[parallel.share(batch)]], hardware.send_share(labels[batch], device)
            if s.rotations:  # label augmentation (Lee et al. 2020): a turned image is of another class
                turns = hardware.send_share(random.choice(TURNS, s.batch_size), device)
                images, targets = augment.turn(images, turns), targets + turns * len(classes)
            crops = augmented(e, images, draws)
            with features.accelerated(s, encoder):
                outputs = encoder.pooled(crops) if own_loss else encoder.maps(crops)
            return criterion(outputs, targets.repeat(len(crops) // len(images)))

        model = Objective(loss, backbone=encoder.backbone, classifier=criterion.to(device))
        # The classifier is new, so it keeps its own learning rate where the backbone is fine-tuned at a small one.
        found = optim.build([(encoder.backbone, e.backbone_optimiser), (criterion, optim.ADAMW)], s.precision)
        steps = s.epochs * steps_an_epoch
        return Plan(f"pretraining {e.backbone.name}", model, found, steps, warmup_then_linear_decay(steps), seed=0)

    def train_backbone(self, e: Experiment, on_progress: ProgressCallback | None = None) -> Path:
        if e.kept_network:
            return stages.kept_network_stage(e, e.kept_network)

        def train(work: Path) -> tuple[stages.Record, list[stages.State]]:
            with seeded(0):  # all seeds share one backbone
                encoder = e.new_encoder()
                record = stages.UNTRAINED if e.backbone.frozen else fit(self.plan(e, encoder), work, on_progress)
            return record, [encoder.stored_state()]

        return stages.network_stage(e, [stages.ENCODER], train)

    def train_head(self, e: Experiment, network: Path, on_progress: ProgressCallback | None = None) -> Folders:
        def train(head: Head, view: Features, work: Path) -> stages.Record:
            return fit(head_training.plan(e, head, view), work, on_progress) if e.trains_head else stages.UNTRAINED

        feature_stage = stages.kept_feature_stage if e.s.start_from == "features" else stages.feature_stage
        feature_folder = feature_stage(e, network)
        return Folders(network, feature_folder, stages.head_stage(e, network, feature_folder, train))
