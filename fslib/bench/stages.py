"""The cached stages that recipes are made of: network, features, maps and head.

Each is keyed by its identity and by its parent's content.
"""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fslib.bench import features, hardware, migrate, model_file, own_code, parallel, store, weights
from fslib.bench.config import retraining
from fslib.bench.datasets import words
from fslib.bench.evaluation import calibrate, validation_episodes
from fslib.bench.experiment import Experiment
from fslib.bench.features import Features
from fslib.bench.training import seeded
from fslib.bench.whitening import fit_whitening
from fslib.models.encoder import Encoder, ExternalEncoder
from fslib.models.head import Head

ENCODER, VECTORS, MAPS, HEAD = "encoder.safetensors", "features.safetensors", "maps.npy", "head.safetensors"
UNTRAINED: dict[str, Any] = {"history": [], "seconds": 0.0}

Record = dict[str, Any]
State = Mapping[str, Tensor]


def network_stage(e: Experiment, files: list[str], train: Callable[[Path], tuple[Record, list[State]]]) -> Path:
    """`train` gets a folder for its checkpoints, and gives its history and the weights for each of the `files`."""

    def build(work: Path) -> Record:
        record, states = train(work)
        pairs = zip(states, files, strict=True)
        digests = [weights.write(state, work / name) for state, name in pairs if parallel.is_leader()]
        device = hardware.describe(e.device, e.s.precision)
        return record | {"weights": digests, "device": device, "processes": parallel.size()}

    label = f"{e.backbone.name}-{e.data.name}"
    return store.stage("networks", label, e.identity("network"), build, retraining(e.s), files, migrate.network_keys(e))


def kept_network_stage(e: Experiment, path: Path) -> Path:
    """A kept network has a key of its own, so that a run from scratch never gets it."""
    tensors, metadata = model_file.read(path)

    def build(work: Path) -> Record:
        digest = weights.write(weights.under("encoder.", tensors), work / ENCODER)
        seconds = metadata["learned_from"]["seconds"]
        return {"history": [], "seconds": seconds, "weights": [digest], "source_size": metadata["source_size"]}

    key = [e.identity("network"), weights.digest(tensors)]
    return store.stage("networks", f"kept-{e.s.setup}-{e.data.name}", key, build, files=[ENCODER])


def kept_feature_stage(e: Experiment, network: Path) -> Path:
    def build(work: Path) -> Record:
        shutil.copyfile(network / ENCODER, work / ENCODER)
        return {"weights": weights.write({"vectors": torch.tensor(e.data.images).half()}, work / VECTORS)}

    key = [content(network), store.digest(e.data.images.tobytes())]
    return store.stage("features", f"kept-{e.s.setup}-{e.data.name}", key, build, files=[ENCODER, VECTORS])


def feature_stage(e: Experiment, network: Path) -> Path:
    """Finish the encoder, and run it over every image."""

    def build(work: Path) -> Record:
        encoder = read_encoder(e, network)
        if e.recipe.WHITENS:
            fit_whitening(e.s, encoder, e.data)
        weights.write(encoder.stored_state(), work / ENCODER)
        vectors = features.extract(e.s, encoder, e.data.images)
        return {"weights": weights.write({"vectors": vectors.half()}, work / VECTORS)}

    label, key = f"{e.backbone.name}-{e.data.name}", [e.identity("features"), content(network)]
    legacy_keys = migrate.feature_keys(e, network, content(network))
    return store.stage("features", label, key, build, retraining(e.s), [ENCODER, VECTORS], legacy_keys)


def _map_stage(e: Experiment, encoder: Encoder, feature_folder: Path) -> Path:
    """Stream every image's feature maps to disk, since they may be larger than memory."""
    kind = e.method.kind

    def build(work: Path) -> Record:
        shape = (len(e.data.labels), *(features.input_shape(e.s, encoder, kind) or ()))
        with (work / MAPS).open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f2", "fortran_order": False, "shape": shape})
            for _, maps in features.map_batches(e.s, encoder, kind, e.data.images, np.arange(len(e.data.labels))):
                file.write(maps.tobytes())
        return {}

    key = [feature_folder.name, store.digest((feature_folder / ENCODER).read_bytes()), kind.MAP_SIZE]
    return store.stage("maps", f"{e.backbone.name}-{e.data.name}", key, build, retraining(e.s), [MAPS])


def head_stage(
    e: Experiment, network: Path, feature_folder: Path, train: Callable[[Head, Features, Path], Record]
) -> Path:
    """`train` gets a new head, the features and a folder for its checkpoints. The head is then calibrated."""

    def build(work: Path) -> Record:
        encoder = read_encoder(e, feature_folder)
        view = read_features(e, encoder, feature_folder)
        head = e.new_head(encoder, view.vectors)
        record = train(head, view, work)
        calibrate(head, view, validation_episodes(e.s, e.data))
        record = record | {"weights": weights.write(head.state_dict(), work / HEAD), "features": feature_folder.name}
        return record | model_metadata(e, encoder, network)

    label = f"{e.method.name}-{e.backbone.name}-{e.data.name}-{e.s.n_shot}shot"
    key = [e.identity("head"), content(feature_folder), feature_folder.name]
    legacy_keys = migrate.head_keys(e, feature_folder, content(feature_folder))
    return store.stage("heads", label, key, build, retraining(e.s), [HEAD], legacy_keys)


def content(folder: Path) -> str:
    """A digest of what a stage made. Keyed on it, a child is redone when a retrained parent differs."""
    return str(store.record(folder)["weights"])


def read_encoder(e: Experiment, folder: Path) -> Encoder:
    with seeded(0):
        encoder = e.new_encoder()
    encoder.load(weights.read(folder / ENCODER))
    return encoder.eval()


def read_features(e: Experiment, encoder: Encoder, feature_folder: Path) -> Features:
    """A fresh copy, so that no change to it can reach the store."""
    vectors, kind = weights.read(feature_folder / VECTORS)["vectors"].to(e.device).float(), e.method.kind
    inputs = e.data.images if kind.INPUT == "images" else None
    if kind.INPUT == "maps":
        inputs = np.load(_map_stage(e, encoder, feature_folder) / MAPS, mmap_mode="r")
    return Features(vectors, e.names.clone(), inputs, e.s.image_size)


def model_metadata(e: Experiment, encoder: Encoder, network: Path) -> Record:
    """What a model needs beside its weights, to be built again and to describe its rows."""
    s, record, learned_from = e.s, store.record(network), e.learned_from()
    specs = {"backbone": e.backbone.spec, "method": e.method.spec}
    settings = s.pick(*model_file.SETTINGS) | specs | {"frozen": e.backbone.is_as_brought, "options": e.options}
    if words_digest := words.file_digest(s.words):
        settings["words"] = str(Path(s.words).expanduser().resolve())
    row = e.identity("scores") | {"dataset": e.data.name} | (s.pick("setup", "start_from") if s.setup else {})
    row["pretraining"] = e.backbone.pretraining(e.data, e.recipe.PRETRAINING)
    if learned_from.get("declared"):
        row["pretraining_declared"] = True
    classes, size = len(e.data.samplers["train"].classes), record.get("source_size", 0) or e.data.images.shape[1]
    return {
        "settings": settings,
        "row": row,
        "code": model_file.code_digests(spec for spec in specs.values() if spec and own_code.is_spec(spec)),
        "words_digest": words_digest,
        "hub_model": {"probe": e.backbone.probe, "legacy": getattr(encoder.backbone, "legacy", False) is True},
        "learned_from": learned_from | {"seconds": learned_from.get("seconds", 0) + record["seconds"]},
        "source_size": max(s.image_size, size) if isinstance(encoder, ExternalEncoder) else size,
        "base_shapes": [[classes, e.names.shape[1]], [classes, encoder.out_features]],
    }
