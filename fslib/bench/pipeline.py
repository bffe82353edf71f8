"""From settings to a model, and from a model to scores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from fslib import evaluation
from fslib.bench import backbones, features, hardware, parallel, stages, start_from, store
from fslib.bench.config import in_one_pass, in_one_run, retraining, tell
from fslib.bench.datasets import prepared, words
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.experiment import Experiment, as_recorded, copies_left_out, resolve, word_vectors
from fslib.bench.features import Features
from fslib.bench.model import Model
from fslib.bench.progress import notice, progress
from fslib.bench.results import Score
from fslib.bench.settings import Settings
from fslib.episodes import EVALUATION_SEED, PROTOCOLS, Sampler, shot_range
from fslib.errors import Diverged, InputError, unknown
from fslib.models import HEADS
from fslib.models.head import Head

SHAPE = ("n_way", "n_shot", "n_query")
SEARCHED = ("balanced", "unbalanced")  # the protocols that a search averages, unless it is given others


def train(
    s: Settings,
    head: type[Head] | None = None,
    *,
    backbone: nn.Module | None = None,
    loss: Callable[..., Any] | None = None,
    augment: Callable[..., Any] | None = None,
    on_progress: Callable[[dict[str, Any]], object] | None = None,
) -> Model:
    """The `Model` for the settings `s`. What the store holds is reused, and what is missing is computed.

    - `head`: a class of your own, in place of `s.method`.
    - `backbone`: a module from (N, 3, H, W) images to vectors or maps, in place of `s.backbone`.
    - `loss`: the pretraining loss, from pooled features (N, D) and labels (N,) to one number. It is a function, a
      module, or a module's class, which is built as `loss(D, classes)` and trained with the backbone.
    - `augment`: the backbone's augmentation, from (N, 3, H, W) floats between 0 and 1 to the same. For pretraining it
      may give several views of the batch, joined by `torch.cat`. The labels are then repeated.
    - `on_progress`: gets each point of the history as it is made.
    """
    return stages.trained_model(resolve(in_one_run(s), head, backbone, loss=loss, augment=augment), on_progress)


def evaluate(
    model: Model,
    protocol: str = "balanced",
    split: str | None = None,
    *,
    dataset: str | Path | None = None,
    n_way: int | None = None,
    n_shot: int | tuple[int, int] | None = None,
    n_query: int | None = None,
    n_unlabelled: int = 0,
    distractors: int = 0,
) -> Score:
    """The `Score` of a model as it is in memory. Nothing is read from the store, and nothing is stored.

    - `protocol`: `balanced`, `unbalanced` or `inductive`.
    - `split`: `val` or `test`, by default `model.settings.split`.
    - `dataset`: a set whose images `model.encoder` reads anew. Without it, the head meets `model.features`.
    - `n_way`, `n_shot`, `n_query`: another shape of episode. The row then says what the model was trained for.
      With `n_shot=(1, 5)`, each class draws its number of supports from that range, with both ends included.
    - `n_unlabelled`, `distractors`: unlabelled images of each class, and further classes that give only such images.
    """
    _checked(protocol)
    fewest, most = shot_range(n_shot) if isinstance(n_shot, tuple | list) else (None, n_shot)
    changes = {"split": split, "n_way": n_way, "n_shot": most, "n_query": n_query}
    checked = model.settings.but(**changes)
    s = model.settings.model_copy(
        update={name: getattr(checked, name) for name in changes if changes[name] is not None}
    )
    data = model.data if dataset is None else start_from.described(prepared.load(dataset), s, is_own_set=False)
    if data is None:
        raise InputError("A loaded model brings no data. Name a set, as in evaluate(model, dataset='mini-imagenet').")
    shots = (fewest or s.n_shot, s.n_shot)
    pool = {"n_unlabelled": n_unlabelled, "distractors": distractors}
    sampler = data.samplers[s.split].shaped(s.n_way, shots, s.n_query, s.episodes, EVALUATION_SEED, protocol, **pool)
    view = model.features if dataset is None and model.features else _encode(model, s, data)
    row = _row(model, s, data, protocol) | _measured_by(s, view.vectors.device)
    if dataset is not None and "words" in row:
        row["semantics"] = words.digest(data.classes, s.words)
    if fewest not in (None, most):
        row["shot_range"] = [fewest, most]
    if n_unlabelled:
        row |= {name: int(count) for name, count in pool.items()}
        row["uses"] += ["unlabelled images"] if model.head.UNLABELLED else []
        if not model.head.UNLABELLED:
            tell(s, f"{row['method']} ignores unlabelled images, so it scores as without them.")
    with hardware.fast(s.precision):
        return Score.of(row, *_answers(model.head, view, data, sampler), sources=model.sources)


def _answers(
    head: Head, view: Features, data: ImageSet, sampler: Sampler
) -> tuple[np.ndarray, Callable[[], pd.DataFrame]]:
    """Each episode's accuracy, and a function that makes the table of every query's answer."""
    found, inductive = [], sampler.protocol == "inductive"
    options: dict[str, Any] = {"inputs": view.inputs, "progress": partial(progress, label="evaluating")}
    for episodes in sampler.batches():
        scores = evaluation.class_scores(head, view.vectors, view.names, episodes, inductive, **options)
        predicted, sureness = scores.argmax(-1), (scores / head.temperature.cpu()).softmax(-1).amax(-1)
        found.append((episodes.query.int(), episodes.classes.gather(1, predicted).int(), sureness.float()))
    images, classes, probabilities = (torch.cat(each).numpy() for each in zip(*found, strict=True))

    def table() -> pd.DataFrame:
        ids, rows = data.classes["id"].to_numpy(), images.ravel().astype(np.int64)
        columns = {"episode": np.indices(images.shape)[0].ravel(), "image": rows, "label": ids[data.labels[rows]]}
        columns |= {"predicted": ids[classes.ravel()], "probability": probabilities.ravel()}
        return pd.DataFrame(columns | ({"file": np.array(data.files, object)[rows]} if data.files else {}))

    return (classes == data.labels[images]).mean(1) * 100, table


def _checked(protocols: Iterable[str]) -> list[str]:
    protocols = [protocols] if isinstance(protocols, str) else list(protocols)
    if not protocols:
        raise InputError(f"Name one or more protocols: {', '.join(PROTOCOLS)}.")
    for protocol in protocols:
        if protocol not in PROTOCOLS:
            raise unknown("protocol", str(protocol), PROTOCOLS)
    return protocols


def _encode(model: Model, s: Settings, data: ImageSet) -> Features:
    """One split of any set, as the model's head sees it."""
    encoder, row = model.encoder, model.metadata["row"]
    is_ready = model.metadata["settings"]["backbone"] == backbones.READY
    if is_ready and data.images.shape[1:] != (encoder.out_features,):
        shapes = f"({encoder.out_features},), but {data.name} has {data.images.shape[1:]}"
        raise InputError(f"The model reads inputs of shape {shapes}.")
    if data.is_features and not is_ready:
        raise InputError(f"The model reads images, but {data.name} holds ready features.")
    is_named, mean_pooled = model.head.NAMES and "words" in row, model.metadata.get("mean_pooled_words", False)
    names = word_vectors(data, s.words, is_named, row.get("variant", ""), mean_pooled).to(encoder.device)
    view = features.encode(s, encoder, type(model.head), data.images, data.rows(s.split), names)
    view.vectors.copy_(view.vectors.half())  # as the store keeps them
    return view


def _measured_by(s: Settings, device: torch.device) -> dict[str, Any]:
    return {"commit": store.commit(), "device": hardware.describe(device, s.precision)}


def _row(model: Model, s: Settings, data: ImageSet, protocol: str) -> dict[str, Any]:
    """The identity of an evaluation, and what its row says beside that."""
    trained, head = model.metadata["row"], model.head
    row = trained | s.pick("split", "episodes", *SHAPE) | {"dataset": data.name, "data": data.digest}
    row = {name: value for name, value in row.items() if name != "copies_left_out"} | copies_left_out(data, s.split)
    before, now = ("{}, {}-way {}-shot {}-query".format(*map(each.get, ("data", *SHAPE))) for each in (trained, row))
    return row | {
        "options": as_recorded({name: head.options.get(name, x) for name, x in trained["options"].items()}),
        "protocol": protocol,
        "transfer": "" if before == now or "data" not in trained else f"{trained['dataset']} {before}",
        "n_classes": len(data.samplers[s.split].classes),
        "overlap": backbones.overlap(model.metadata["learned_from"], data, s.split),
        "uses": [what for what, used in {"queries": head.TRANSDUCTIVE, "names": head.NAMES}.items() if used],
        **({"title": head.TITLE} if vars(type(head)).get("TITLE") and type(head) not in HEADS.values() else {}),
        "train_seconds": model.seconds,
        "profile": s.profile,
    }


def scores_of(e: Experiment, protocols: Sequence[str], test: Mapping[str, Any] | None = None) -> list[Score]:
    """Train and evaluate one seed. The model never leaves this function, so its usual scores can be cached."""
    model, found = stages.trained_model(e), []
    if test:
        return [replace(evaluate(model, protocol, **test), code=e.code("scores")) for protocol in protocols]
    parent = [model.folder.name, store.record(model.folder)["weights"]]
    for protocol in protocols:
        key = [e.identity("scores") | {"protocol": protocol}, *parent]
        with store.stage("scores", f"{e.method.name}-{protocol}", key, e.code("head"), retraining(e.s)) as stage:
            if stage.missing:
                stage.record |= {"scores": evaluate(model, protocol).scores.tolist(), **_measured_by(e.s, e.device)}
        row = _row(model, e.s, e.data, protocol) | {name: stage.record[name] for name in ("commit", "device")}
        scores = np.array(stage.record["scores"])
        again = partial(_predict_again, e, protocol, scores)
        found.append(Score.of(row, scores, again, e.code("scores"), model.sources))
    return found


def _predict_again(e: Experiment, protocol: str, stored: np.ndarray) -> pd.DataFrame:
    score = evaluate(stages.trained_model(e), protocol)
    if differing := (score.scores != stored).sum():
        notice(f"{differing} episodes score otherwise than they were stored, as they may on another processor.")
    return score.predictions


def by_seed(e: Experiment) -> list[Experiment]:
    """A method without trained parameters runs with one seed."""
    seeds = e.s.seeds if e.trains_head or e.is_end_to_end else 1
    return [e.but(seed=e.s.seed + offset) for offset in range(seeds)]


def trials_of(e: Experiment, candidates: Iterable[dict[str, Any]]) -> list[Experiment]:
    """The experiments by which a search judges some options."""
    choices = [e.s.but(options=e.s.options | options).options for options in candidates]
    for options in choices:
        e.method.kind.resolve(options)
    n_way = min(e.s.n_way, len(e.data.samplers["val"].classes))
    return [e.but(options=options, split="val", episodes=e.s.val_episodes, n_way=n_way) for options in choices]


def combinations(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def measure(
    s: Settings,
    protocols: Iterable[str] = ("balanced",),
    head: type[Head] | None = None,
    *,
    test: Mapping[str, Any] | None = None,
    n_unlabelled: int = 0,
    distractors: int = 0,
    backbone: nn.Module | None = None,
    loss: Callable[..., Any] | None = None,
    augment: Callable[..., Any] | None = None,
) -> list[Score]:
    """Train and evaluate with `s.seeds` seeds, reusing the store. Gives a `Score` for each protocol and seed.

    A method without trained parameters runs with one seed. `test` holds keywords of `evaluate`, such as
    `{"n_way": 20, "dataset": "cub"}`. Like `n_unlabelled` and `distractors`, they leave the training as it is.
    The rest is as for `train`.
    """
    protocols = _checked(protocols)
    e = resolve(in_one_pass(in_one_run(s)), head, backbone, loss=loss, augment=augment)
    test = _checked_test(e, {"n_unlabelled": n_unlabelled, "distractors": distractors} | dict(test or {}))
    found = [scores_of(each, protocols, test) for each in by_seed(e)]
    return [score for by_protocol in zip(*found, strict=True) for score in by_protocol]


def _checked_test(e: Experiment, test: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `evaluate` that say something. Episodes that can't be drawn are refused before any training."""
    usual = {"split": e.s.split, "dataset": None, **e.s.pick(*SHAPE), "n_unlabelled": 0, "distractors": 0}
    for name in test.keys() - usual.keys():
        raise unknown("key of test", name, usual)
    test = {name: value for name, value in test.items() if value not in (None, usual[name])}
    shape = usual | test
    dataset, split = shape.pop("dataset"), e.s.but(split=shape.pop("split")).split
    (e.data if dataset is None else prepared.load(dataset)).samplers[split].check(**shape)
    return test


def search(
    s: Settings,
    grid: Mapping[str, Sequence[Any]] | None = None,
    head: type[Head] | None = None,
    *,
    protocols: Iterable[str] = SEARCHED,
    test: Mapping[str, Any] | None = None,
    backbone: nn.Module | None = None,
    loss: Callable[..., Any] | None = None,
    augment: Callable[..., Any] | None = None,
) -> tuple[Settings, pd.DataFrame]:
    """The settings whose `options` do best on validation classes, and a table of each candidate's accuracy.

    `grid` maps options to their values, and is by default the head's own `GRID`. A notice says if the best value lies
    at its edge. An accuracy is the mean over the `protocols`. The rest is as for `measure`.
    """
    protocols = _checked(protocols)
    e = resolve(in_one_run(s), head, backbone, loss=loss, augment=augment)
    grid = e.method.kind.GRID if grid is None else grid
    if empty := [name for name, values in grid.items() if isinstance(values, str | int | float) or not len(values)]:
        raise InputError(f"A grid gives a list of values for each option, but has none for {empty[0]}.")
    candidates = combinations(grid)
    trials = trials_of(e, candidates)
    test = _checked_test(trials[0], {**(test or {}), "split": "val"})
    found = []
    for options, each in list(zip(candidates, trials, strict=True)):
        try:
            found.append(np.mean([score.scores for score in scores_of(each, protocols, test)]))
        except Diverged as error:
            if len(candidates) == 1:
                raise
            tell(s, f"The search of {e.method.name} leaves out {options}. {error}")
            candidates.remove(options)

    best = int(np.argmax(found))
    ends = {name: _open_ends(values) for name, values in grid.items()}
    ties = [[options for options, other in zip(candidates, found, strict=True) if other == own] for own in found]
    edges = [", ".join(_at_edge(tied, ends)) for tied in ties]
    if edge := ", ".join(f"{name}={candidates[best][name]}" for name in _at_edge(ties[best], ends)):
        tell(s, f"The best {edge} of {e.method.name} is at the edge of its grid. A wider grid may do better.")
    tried = pd.DataFrame({"options": [str(options) for options in candidates], "accuracy": found, "edge": edges})
    return s.but(options=s.options | candidates[best]), tried


def _at_edge(tied: list[dict[str, Any]], ends: Mapping[str, list[float]]) -> list[str]:
    """The options in which equally good candidates all lie at an open end of the grid."""
    return [name for name in ends if all(options[name] in ends[name] for options in tied)]


def _open_ends(values: Sequence[Any]) -> list[float]:
    """The ends beyond which a grid of numbers could go. 0 is a limit, and so is 1 where it ends a grid from 0."""
    if len(values) == 1 or not all(isinstance(value, Real) for value in values):
        return []
    ends = [min(values), max(values)]
    return [] if ends == [0, 1] else [end for end in ends if end != 0]


def train_distributed(s: Settings) -> Path:
    """Train the backbone with the other processes that torchrun started."""
    start_from.load_data(s)  # a set's first use prepares it, which one process does while the others wait
    with parallel.group(hardware.choose(s.device)):
        return stages.network_stage(resolve(s)).folder
