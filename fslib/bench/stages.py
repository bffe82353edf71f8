"""From an experiment to its model. Each stage calls the core, unless the store has what that would give.

A stage is keyed by its identity and by its parent's content, so it is made again where a retrained parent differs.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fslib import evaluation, training
from fslib.bench import features, hardware, hooks, migrate, model_file, parallel, provenance, store, trial, weights
from fslib.bench.config import retraining
from fslib.bench.datasets import words
from fslib.bench.experiment import UNLABELLED, Experiment
from fslib.bench.features import Features
from fslib.bench.model import HISTORY, Model
from fslib.bench.progress import progress
from fslib.bench.store import Stage
from fslib.devices import seeded
from fslib.episodes import VALIDATION_SEED, Sampler
from fslib.errors import InputError
from fslib.models.encoder import Encoder
from fslib.models.head import Head
from fslib.training.loop import Run

ENCODER, VECTORS, MAPS, HEAD = "encoder.safetensors", "features.safetensors", "maps.npy", "head.safetensors"
EPISODES_A_VALIDATION, STEPS_A_VALIDATION = 1500, 750  # the fewest of each between two validations

OnProgress = Callable[[dict[str, Any]], object] | None


def trained_model(e: Experiment, on_progress: OnProgress = None) -> Model:
    network = network_stage(e, on_progress)
    with seeded(0):
        encoder = e.new_encoder().eval()
    extracted = _feature_stage(e, encoder, network)
    encoder.load(weights.read(extracted.folder / ENCODER))

    vectors = weights.read(extracted.folder / VECTORS)["vectors"].to(e.device).float()
    view = Features(vectors, e.names.clone(), _inputs(e, encoder, extracted))
    head, metadata = e.new_head(encoder, vectors), _metadata(e, encoder, network.record)
    label = f"{e.method.name}-{e.backbone.name}-{e.data.name}-{e.s.n_shot}shot"
    key = [e.identity("head"), extracted.content, extracted.folder.name]
    with store.stage("heads", label, key, e.code("head"), retraining(e.s)) as stage:
        if stage.missing:
            run = _finish_head(e, head, view, network, stage, on_progress)
            stage.record |= {"history": run.history, "seconds": run.seconds, "features": extracted.folder.name}
            stage.record |= metadata | {"weights": weights.write(head.state_dict(), stage.folder / HEAD)}
    head.load_state_dict(weights.read(stage.folder / HEAD))
    if e.method.is_own:
        trial.declare_uses(head, e.s, encoder, e.names.shape[1])

    points = [{"stage": "backbone", **point} for point in network.record["history"]]
    points += [{"stage": "head", **point} for point in stage.record["history"]]
    history, s = pd.DataFrame(points, columns=HISTORY), e.s.model_copy()
    s._run = None  # training with these settings again is another run
    seconds = metadata["learned_from"]["seconds"] + stage.record["seconds"]
    sources = provenance.sources(e.backbone.revision, e.backbone.spec)
    sources |= provenance.sources(e.method.revision, e.method.spec, e.method.kind) if e.method.is_own else {}
    return Model(s, encoder, head.eval(), metadata, stage.folder, seconds, history, e.data, view, sources)


# ---- the backbone


def network_stage(e: Experiment, on_progress: OnProgress = None) -> Stage:
    if e.shipped_network:
        return _shipped_network(e, e.shipped_network)
    label, key = f"{e.backbone.name}-{e.data.name}", e.identity("network")
    opening = store.stage("networks", label, key, e.code("network"), retraining(e.s), migrate.network_keys(e))
    with parallel.together(opening) as stage:
        if stage.missing:
            with seeded(e.s.seed if e.is_end_to_end else 0):  # all seeds share a pretrained backbone
                encoder = e.new_encoder()
                head = e.new_head(encoder) if e.is_end_to_end else None
                run = Run() if e.backbone.frozen else _train_backbone(e, encoder, head, stage, on_progress)
            states = {ENCODER: encoder.stored_state()} | ({} if head is None else {HEAD: head.state_dict()})
            stage.record["weights"] = [weights.write(state, stage.folder / name) for name, state in states.items()]
            stage.record |= {"history": run.history, "seconds": run.seconds, "processes": parallel.size()}
            stage.record["device"] = hardware.describe(e.device, e.s.precision)
    return stage


def _train_backbone(e: Experiment, encoder: Encoder, head: Head | None, stage: Stage, on_progress: OnProgress) -> Run:
    options: dict[str, Any] = {"crop_size": e.s.crop_size, "precision": e.s.precision, "share": parallel.share}
    options |= _loop(stage, "backbone", e.backbone.name, on_progress)
    if "augment" in e.hooks:
        options["augment"] = partial(hooks.own_augment, e.hooks["augment"])
    parallel.join(encoder)
    with hardware.fast(e.s.precision, encoder):
        if "loop" in e.hooks:
            started = time.perf_counter()
            history = e.hooks["loop"](encoder, head, e.data, e.names, e.s, stage.checkpoint)
            return Run(seconds=time.perf_counter() - started, history=history or [])
        return _fast_recipe(e, encoder, options) if head is None else _paper_recipe(e, encoder, head, options)


def _fast_recipe(e: Experiment, encoder: Encoder, options: dict[str, Any]) -> Run:
    return training.pretrain(
        encoder,
        e.data.images,
        e.data.labels,
        e.s.epochs,
        rows=e.data.rows("train"),
        batch_size=e.s.batch_size,
        rotations=e.s.rotations,
        optimiser=e.backbone_optimiser,
        loss=partial(hooks.OwnLoss, e.hooks["loss"]) if "loss" in e.hooks else None,
        **options,
    )


def _paper_recipe(e: Experiment, encoder: Encoder, head: Head, options: dict[str, Any]) -> Run:
    s = e.s
    every = max(STEPS_A_VALIDATION, EPISODES_A_VALIDATION // s.episode_batch)

    def validate() -> float:
        view = features.encode(s, encoder, type(head), e.data.images, e.data.rows("val"), e.names)
        return parallel.from_first(_validation_accuracy(e, head, view))

    return training.train_end_to_end(
        encoder,
        head,
        e.data.images,
        e.names,
        _training_episodes(e),
        steps=-(-s.train_episodes // s.episode_batch),
        lr=e.paper_optimiser.lr,
        scalar_lr=s.scalar_lr,
        weight_decay=e.paper_optimiser.weight_decay,
        decay_episodes=s.decay_episodes,
        episode_batch=s.episode_batch,
        backbone_optimiser=e.backbone_optimiser,
        validate=validate,
        every=max(1, min(every, s.train_episodes // 4 // s.episode_batch)),
        patience=s.patience,
        **options,
    )


def _shipped_network(e: Experiment, path: Path) -> Stage:
    """It has a key of its own, so that a run from scratch never gets it."""
    tensors, metadata = model_file.read(path)
    key = [e.identity("network"), weights.digest(tensors)]
    with store.stage("networks", f"kept-{e.s.setup}-{e.data.name}", key) as stage:
        if stage.missing:
            stage.record["weights"] = [weights.write(weights.under("encoder.", tensors), stage.folder / ENCODER)]
            stage.record |= {"history": [], "seconds": metadata["learned_from"]["seconds"]}
            stage.record["source_size"] = metadata["source_size"]
    return stage


# ---- the features


def _feature_stage(e: Experiment, encoder: Encoder, network: Stage) -> Stage:
    """Finish the encoder, and run it over every image. Shipped features come with a finished one."""
    data, is_shipped = e.data, e.s.start_from == "features"
    opening: AbstractContextManager[Stage]
    if is_shipped:
        key = [network.content, store.digest(data.images.tobytes())]
        opening = store.stage("features", f"kept-{e.s.setup}-{data.name}", key)
    else:
        label = f"{e.backbone.name}-{data.name}"
        opening = store.stage(
            "features", label, [e.identity("features"), network.content], e.code("features"), retraining(e.s)
        )
    with opening as stage:
        if stage.missing:
            encoder.load(weights.read(network.folder / ENCODER))
            if not (is_shipped or e.is_end_to_end):
                _whiten(e, encoder)
            vectors = torch.tensor(data.images) if is_shipped else features.extract(e.s, encoder, data.images)
            if not e.backbone.frozen:
                _check_trained(vectors)
            weights.write(encoder.stored_state(), stage.folder / ENCODER)
            stage.record["weights"] = weights.write({"vectors": vectors.half()}, stage.folder / VECTORS)
    return stage


def _check_trained(vectors: torch.Tensor) -> None:
    if not vectors.std(0).sum() > 1e-4:  # nor is NaN
        raise InputError("The backbone diverged: its features tell no images apart. Try a lower backbone_lr.")


def _whiten(e: Experiment, encoder: Encoder) -> None:
    data, rows = e.data, e.data.rows("train")
    if data.is_features:  # they are only centred
        mean = torch.from_numpy(data.images[evaluation.whitening_rows(rows)]).mean(0)
        encoder.last.load_state_dict({"weight": torch.eye(len(mean)), "bias": -mean})
        return
    if not e.backbone.frozen:
        _check_trained(features.extract(e.s, encoder, data.images, rows[:: len(rows) // 32 + 1]))
    with hardware.fast(e.s.precision, encoder):
        evaluation.fit_whitening(encoder, data.images, data.labels, rows, **features.options(e.s, e.device))


def _inputs(e: Experiment, encoder: Encoder, extracted: Stage) -> Callable[[np.ndarray], torch.Tensor] | None:
    """Maps are streamed to disk, since they may be larger than memory."""
    kind, images = e.method.kind, e.data.images
    if kind.INPUT != "maps":
        return features.reader(images, e.s.image_size, e.device) if kind.INPUT == "images" else None
    key = [extracted.folder.name, store.digest((extracted.folder / ENCODER).read_bytes()), kind.MAP_SIZE]
    with store.stage("maps", f"{e.backbone.name}-{e.data.name}", key, e.code("features"), retraining(e.s)) as stage:
        if stage.missing:
            shape = (len(images), *features.input_shape(e.s, encoder, kind))
            with (stage.folder / MAPS).open("wb") as file:
                np.lib.format.write_array_header_1_0(file, {"descr": "<f2", "fortran_order": False, "shape": shape})
                for maps in features.maps(e.s, encoder, kind, images, np.arange(len(images))):
                    file.write(maps.tobytes())
    return features.reader(np.load(stage.folder / MAPS, mmap_mode="r"), e.s.image_size, e.device)


# ---- the head


def _finish_head(e: Experiment, head: Head, view: Features, network: Stage, stage: Stage, tell: OnProgress) -> Run:
    """Train it, or take the one that was trained with the backbone. Then calibrate it."""
    with hardware.fast(e.s.precision):
        if e.is_end_to_end:
            run = Run()
            head.load_state_dict(weights.read(network.folder / HEAD))
        else:
            options = _loop(stage, "head", e.method.name, tell)
            options |= {"inputs": view.inputs, "validate": partial(_validation_accuracy, e, head, view)}
            run = training.train_head(head, view.vectors, view.names, _training_episodes(e), e.s.head_steps, **options)
        evaluation.calibrate(head, view.vectors, view.names, _validation_episodes(e), inputs=view.inputs)
    return run


def _training_episodes(e: Experiment) -> Sampler:
    unlabelled: dict[str, Any] = {name: int(e.options[name]) for name in UNLABELLED if name in e.method.kind.TRAINING}
    return e.data.samplers["train"].shaped(e.s.n_way, e.s.n_shot, e.s.train_queries, seed=e.s.seed, **unlabelled)


def _validation_episodes(e: Experiment) -> Sampler:
    """They are shaped like the training episodes, as far as there are validation classes."""
    s, sampler, trained = e.s, e.data.samplers["val"], _training_episodes(e)
    n_way = min(s.n_way, len(sampler.classes))
    unlabelled: dict[str, Any] = {"n_unlabelled": trained.n_unlabelled}
    unlabelled["distractors"] = min(trained.distractors, len(sampler.classes) - n_way)
    return sampler.shaped(n_way, s.n_shot, s.n_query, s.val_episodes, VALIDATION_SEED, **unlabelled)


def _validation_accuracy(e: Experiment, head: Head, view: Features) -> float:
    return evaluation.accuracies(head, view.vectors, view.names, _validation_episodes(e), inputs=view.inputs).mean()


def _loop(stage: Stage, part: str, name: str, on_progress: OnProgress) -> dict[str, Any]:
    """What the core's loop doesn't know: where to checkpoint, and whom to tell."""
    return {
        "checkpoint": stage.checkpoint,
        "on_progress": on_progress and (lambda point: on_progress({"stage": part, **point})),
        "progress": partial(progress, label=f"training {name}"),
    }


def _metadata(e: Experiment, encoder: Encoder, network: dict[str, Any]) -> dict[str, Any]:
    """What a model needs beside its weights, to be built again and to describe its rows. `network` is that record."""
    s, data, earlier = e.s, e.data, e.backbone.learned_from or {}
    settings = s.pick(*model_file.SETTINGS) | {"backbone": e.backbone.spec, "method": e.method.spec}
    settings |= {"frozen": e.backbone.is_as_brought, "options": e.options}
    if words_digest := words.file_digest(s.words):
        settings["words"] = str(Path(s.words).expanduser().resolve())
    row = e.identity("scores") | {"dataset": data.name, "pretraining": e.pretraining}
    row |= s.pick("setup", "start_from") if s.setup else {}
    row |= {"pretraining_declared": True} if earlier.get("declared") else {}
    is_known = e.backbone.learned_from is None or earlier.get("digests")
    learned_from = earlier | {  # `digests` is empty if some of what it has seen is unknown
        "sets": sorted({*earlier.get("sets", []), data.name}),
        "digests": sorted({*earlier.get("digests", []), data.digest}) if is_known else [],
        "classes": sorted({*earlier.get("classes", []), *data.samplers["train"].names}),
        "seconds": earlier.get("seconds", 0) + network["seconds"],
    }
    classes, size = len(data.samplers["train"].classes), network.get("source_size") or data.images.shape[1]
    return {
        "settings": settings,
        "row": row,
        "words_digest": words_digest,
        "hub_model": {"probe": e.backbone.probe, "legacy": getattr(encoder.backbone, "legacy", False) is True},
        "learned_from": learned_from,
        **{name: data.origin[name] for name in ("fit", "page", "scale") if data.origin.get(name)},
        "source_size": max(s.image_size, size) if encoder.pooling == "mean" else size,
        "base_shapes": [[classes, e.names.shape[1]], [classes, encoder.out_features]],
    }
