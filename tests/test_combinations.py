"""Any allowed combination of settings runs, or is refused before a training starts."""

import random
from typing import get_args

import numpy as np
import pytest

import fslib
from fslib import InputError
from fslib.bench import semi
from fslib.bench.semi import config, pipeline, recipe
from fslib.bench.settings import Variant
from fslib.episodes import PROTOCOLS
from fslib.models.backbones import BACKBONES
from fslib.models.heads import HEADS

FEW_SHOT = {
    "method": list(HEADS),
    "backbone": list(BACKBONES),
    "recipe": ["fast", "fast", "paper"],
    "variant": get_args(Variant),
    "supplementary": ["training", "task"],
    "layers": [0, 1, 4],
    "stride": [1, 2],
    "width": [4, 7],
    "views": [1, 4],
    "image_size": [16, 21],
    "crop_size": [16, 19],
    "rotations": [False, True],
    "batch_size": [2, 500],
    "episode_batch": [1, 3],
    "n_way": [2, 5],
    "n_shot": [1, 2, 7],
    "n_query": [1, 1, 3],
    "precision": ["auto", "float32"],
}
SEMI = {
    "method": get_args(config.Method),
    "cnn": ["cnn3"] * 6 + ["resnet18", "densenet121"],
    "stem": ["small", "imagenet"],
    "image_size": [16, 19, 28],
    "tap": [1, 2, 3, 4],
    "k": [1, 500],
    "shift": get_args(config.Shift),
    "gcn_layers": [1, 3],
    "graph": ["pool", "sample"],
    "labelled_batch": [2, 5],
    "unlabelled_batch": [1, 3],
    "augmentation": ["none", "weak", "strong"],
    "optimiser": ["auto", "adam"],
    "kept": [0.01, 1],
    "n_labels": [3, 18],
    "test_batch": [1, 125],
}


def drawn(choices, seed):
    generator = random.Random(seed)
    return {name: generator.choice(values) for name, values in choices.items()}


@pytest.mark.parametrize("seed", range(30))
def test_few_shot(tiny, fits, seed):
    try:
        scores = fslib.measure(tiny.but(**drawn(FEW_SHOT, seed), epochs=1, head_steps=2, train_episodes=3), PROTOCOLS)
    except InputError:
        assert not fits
    else:
        assert len(scores) == 3 and all(np.isfinite(score.scores).all() for score in scores)


@pytest.fixture
def few(tmp_path, write_classes, monkeypatch):
    monkeypatch.setattr(recipe, "ROUND", 1)
    return semi.settings("demo", dataset=write_classes(tmp_path / "set", ["a", "b", "c"]), steps=2, labelled_batch=2)


@pytest.mark.parametrize("seed", range(30))
def test_semi_supervised(few, monkeypatch, seed):
    fit, started = pipeline.fit, []
    monkeypatch.setattr(pipeline, "fit", lambda *arguments: started.append(1) or fit(*arguments))
    try:
        model = semi.train(few.but(**drawn(SEMI, seed)))
    except InputError:
        assert not started
    else:
        assert np.isfinite(pipeline.probabilities(model, model.data.test)).all()


@pytest.mark.parametrize("changes", [{"method": "gcn", "tap": 1}, {"cnn": "densenet121", "method": "cnn"}])
def test_an_unused_layer_and_a_small_image_stop_nothing(few, changes):
    assert len(semi.evaluate(semi.train(few.but(image_size=28, **changes))).scores) == 3
