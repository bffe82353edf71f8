"""Settings at their edges, in combinations that have broken before, still learn classes that are easy to tell."""

import pytest

import fslib
from fslib import semi
from fslib.episodes import PROTOCOLS
from fslib.training import semi_supervised


@pytest.mark.parametrize(
    "changes",
    [
        {"backbone": "resnet12", "stride": 2, "width": 7, "image_size": 21, "crop_size": 19, "method": "dn4"},
        {"backbone": "conv4+", "stride": 2, "batch_size": 500, "method": "alpha-tim", "n_way": 2, "n_query": 1},
        {"backbone": "resnet12+", "rotations": True, "views": 4, "method": "hybrid++", "layers": 0, "n_shot": 2},
        {"recipe": "paper", "episode_batch": 3, "supplementary": "task", "layers": 4, "precision": "auto"},
        {"recipe": "paper", "method": "tpn", "n_shot": 7, "n_query": 1, "train_episodes": 40},
        {"method": "hybrid+", "variant": "wrong-names", "batch_size": 2, "epochs": 1},
    ],
    ids=str,
)
def test_few_shot(tiny, changes):
    s = tiny.but(**changes)
    assert all(score.row["accuracy"] > 100 / s.n_way + 20 for score in fslib.measure(s, PROTOCOLS))


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "gcn", "tap": 1, "k": 1, "shift": "adjacency", "gcn_layers": 3, "image_size": 19, "steps": 40},
        {"method": "scuttle+", "graph": "pool", "kept": 0.01, "n_labels": 3, "unlabelled_batch": 1, "test_batch": 1},
        {"method": "pseudo-label", "kept": 1, "n_labels": 18, "augmentation": "none", "optimiser": "adam"},
    ],
    ids=str,
)
def test_semi_supervised(tmp_path, write_classes, monkeypatch, changes):
    monkeypatch.setattr(semi_supervised, "ROUND", 10)
    folder = write_classes(tmp_path / "set", ["a", "b", "c"], count=20)
    s = semi.settings("demo", dataset=folder, **{"image_size": 16, "steps": 30, "labelled_batch": 6} | changes)
    assert semi.evaluate(semi.train(s)).row["accuracy"] > 60
