"""A backbone for a protocol that a notebook defines, which may hold out other classes than the few-shot split does."""

import re
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from fslib import training
from fslib.bench import backbones, code_digest, config, hardware, start_from, store, weights
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.progress import progress
from fslib.bench.settings import Settings
from fslib.bench.stages import ENCODER
from fslib.devices import place, seeded
from fslib.errors import InputError, listed
from fslib.models.encoder import Encoder


def new_encoder(s: Settings, data: ImageSet, unseen: Collection[str]) -> tuple[Encoder, Settings, dict[str, Any]]:
    """The encoder that `s` names, the settings with its defaults, and what a row should say of it.

    A backbone that was trained on one of the classes with the ids `unseen` is refused.
    """
    shipped = start_from.network(s, data.name)
    backbone = backbones.for_data(s.but(backbone=shipped), data, None)
    history = backbone.learned_from or {}
    seen = sorted({*history.get("classes", [])} & set(unseen))
    seen += [id_ for id_ in unseen if history.get("hub") and re.fullmatch(r"n\d{8}", id_)]  # as nearly all have
    if seen:
        raise InputError(
            f"The backbone {shipped or s.backbone} has likely seen {len(seen)} of the classes that must be new to it: "
            f"{listed(seen, 3)}. Leave out backbone and start_from, and one is trained without them."
        )
    s = config.with_defaults(s, backbone.defaults).model_copy(update=backbone.fixed | {"frozen": backbone.frozen})
    device = hardware.choose(s.device)
    with seeded(0):
        encoder = place(backbone.build(s, True), device)
    is_external = backbone.learned_from is not None and not history.get("declared")
    row = {"backbone": backbone.name, "weights": backbone.weights, "device": hardware.describe(device, s.precision)}
    return encoder, s, row | {"pretraining": "external" if is_external else "base-classes"}


def pretrain_on(encoder: Encoder, data: ImageSet, rows: np.ndarray, epochs: int, s: Settings) -> float:
    """`pretrain` on some rows of a set, which resumes and is reused from the store. Gives the seconds that it took."""
    options = s.pick("crop_size", "rotations", "batch_size", "precision")
    key = options | {"data": data.digest, "rows": store.digest(rows.tolist()), "epochs": epochs}
    key["start"] = weights.digest(encoder.state_dict())
    code = code_digest.of_ours(encoder, training.pretrain)
    with store.stage("networks", f"part-of-{data.name}", key, code, config.retraining(s)) as stage:
        if stage.missing:
            bar = partial(progress, label="training the backbone")
            loop: dict[str, Any] = options | {"rows": rows, "checkpoint": stage.checkpoint, "progress": bar}
            with seeded(0), hardware.fast(s.precision, encoder):
                run = training.pretrain(encoder, data.images, data.labels, epochs, **loop)
            stage.record |= {"seconds": run.seconds, "history": run.history}
            stage.record["weights"] = weights.write(encoder.state_dict(), stage.folder / ENCODER)
    encoder.load(weights.read(stage.folder / ENCODER))
    return stage.record["seconds"]
