"""Our recipe: the backbone learns to classify the training classes, and every head shares its features."""

from functools import lru_cache

import numpy as np
from torch import Tensor

from fslib.core import augment, hardware, parallel
from fslib.core.optimisers import convolution_optimisers, warm_then_fall
from fslib.core.training import Objective, Plan
from fslib.fewshot.experiment import Experiment
from fslib.fewshot.recipes import RECIPES, Recipe
from fslib.models.encoder import BaseClassLoss, Encoder

TURNS = (0, 0, 0, 1, 2, 3)  # under `rotations`, each image draws its quarter turns from these


@RECIPES.register("fast")
class Fast(Recipe):
    SETTINGS = ("crop_size", "epochs", "rotations", "batch_size")

    @staticmethod
    def plan(experiment: Experiment, encoder: Encoder, head: None) -> Plan:
        s, data, device = experiment.s, experiment.data, experiment.device
        rows, pixels = data.rows("train"), hardware.Pixels(data.images, device)
        classes, labels = np.unique(data.labels[rows], return_inverse=True)
        classifier = BaseClassLoss(encoder, len(classes) * (4 if s.rotations else 1)).to(device)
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
            crops = augment.augment(images, draws, s.crop_size)
            with hardware.autocast(device, s.precision):
                maps = encoder.maps(crops)
            return classifier(maps, targets)

        model = Objective(loss, backbone=encoder.backbone, classifier=classifier)
        optimisers, steps = convolution_optimisers(model, s.precision), s.epochs * steps_an_epoch
        return Plan(f"pretraining {experiment.backbone.name}", model, optimisers, steps, warm_then_fall(steps), seed=0)
