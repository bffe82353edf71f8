import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fslib import InputError
from fslib.bench import semi, store
from fslib.bench.semi import pipeline, pool
from fslib.bench.semi.training import new_network, train_network
from fslib.training import loop, semi_supervised

NAMES = ["ant", "bear", "cat"]


@pytest.fixture
def small(tmp_path, write_classes, monkeypatch):
    monkeypatch.setattr(semi_supervised, "ROUND", 10)
    sizes = {"image_size": 16, "n_labels": 9, "steps": 40, "labelled_batch": 9, "unlabelled_batch": 12}
    return semi.settings("demo", dataset=write_classes(tmp_path / "set", NAMES, 30), device="cpu", **sizes)


def afresh(s):
    shutil.rmtree(store.home() / "networks")
    return semi.train(s)


def same(first, second):
    return all(
        torch.equal(a, b) for a, b in zip(*(m.network.state_dict().values() for m in (first, second)), strict=True)
    )


def test_each_seed_draws_its_own_even_labels_from_fixed_splits(small):
    first, second = (pool.load(small.but(seed=seed)) for seed in (0, 1))
    assert sorted([*first.labelled, *first.unlabelled, *first.val, *first.test]) == list(range(90))
    counts = [np.bincount(first.labels[rows]).tolist() for rows in (first.labelled, first.val, first.test)]
    assert counts == [[3] * 3, [3] * 3, [6] * 3]
    assert [*first.val, *first.test] == [*second.val, *second.test] and set(first.labelled) != set(second.labelled)


def test_the_test_images_of_a_source_stay_its_test_images(small, tmp_path, write_classes):
    write_classes(tmp_path / "own" / "train", NAMES, 20)
    write_classes(tmp_path / "own" / "test", NAMES, 7, signal=0)
    data = pool.load(small.but(dataset=tmp_path / "own"))
    assert (len(data.test), len(data.val)) == (21, 6) and data.images[data.test].std() < 30


@pytest.mark.parametrize("method", ["scuttle", "pseudo-label", "scuttle+"])
def test_a_method_learns_and_never_reads_a_hidden_label(small, monkeypatch, method):
    model = semi.train(s := small.but(method=method))
    assert semi.evaluate(model).row["accuracy"] > 80
    scrambled = np.random.default_rng(0).permutation(model.data.labels)
    scrambled[model.data.labelled] = model.data.labels[model.data.labelled]
    monkeypatch.setattr(pool, "load", lambda *_: replace(model.data, labels=scrambled))
    assert same(model, afresh(s))


@pytest.mark.parametrize(("method", "moved"), [("cnn", False), ("scuttle", True), ("scuttle+", True)])
def test_unlabelled_images_reach_the_methods_that_use_them(small, monkeypatch, method, moved):
    model = semi.train(s := small.but(method=method))
    images = model.data.images.copy()
    images[model.data.unlabelled] //= 2
    monkeypatch.setattr(pool, "load", lambda *_: replace(model.data, images=images))
    assert same(model, afresh(s)) != moved


def test_the_graph_branch_stays_alive(small):
    model = semi.train(small.but(steps=200))
    (images,) = pipeline._batches(model, model.data.test)
    relations = model.network(images) - model.network.cnn(images)[0]
    assert (relations.amax(0) > 0.1).all()
    assert np.mean(relations.argmax(1).numpy() == model.data.labels[model.data.test]) > 0.8


@pytest.mark.parametrize(("method", "alone"), [("scuttle", False), ("no-edges", True), ("scuttle+", True)])
def test_only_edges_make_an_answer_depend_on_its_batch(small, method, alone):
    models = [semi.train(small.but(method=method, precision="float32", test_batch=size)) for size in (1, 125)]
    single, together = (np.log(pipeline.probabilities(model, model.data.test)) for model in models)
    assert np.isfinite(single).all() and np.allclose(single, together, atol=1e-3) == alone


def test_an_interrupted_run_resumes_to_the_same_weights(small, monkeypatch, home):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    s = small.but(method="scuttle+")
    with pytest.raises(ZeroDivisionError):
        semi.train(s, on_progress=lambda point: 1 / (30 - point["step"]))
    assert torch.load(next(home.rglob("checkpoint.pt")))["step"] == 20
    assert same(semi.train(s), afresh(s))


def test_the_plain_setting_has_no_augmentation_and_a_constant_rate(small):
    s = small.but(method="cnn", augmentation="none", optimiser="adam")
    data, network, seen, rates = pool.load(s), new_network(s, 3), [], set()
    network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with register_optimizer_step_pre_hook(lambda optimiser, *_: rates.add(optimiser.param_groups[0]["lr"])):
        train_network(s, data, network)
    pixels = (64 * seen[0] + 115).permute(0, 2, 3, 1).byte().numpy()
    assert {image.tobytes() for image in pixels} == {image.tobytes() for image in data.images[data.labelled]}
    assert rates == {1e-3}


@pytest.mark.parametrize(("graph", "nodes"), [("sample", 9 + 20), ("pool", 63)])
def test_the_graph_spans_a_sample_or_the_whole_pool(small, monkeypatch, graph, nodes):
    monkeypatch.setattr(semi_supervised, "BANK", 20)
    monkeypatch.setattr(semi_supervised, "propagate", lambda features, beliefs, k: sizes.add(len(features)) or beliefs)
    sizes = set()
    semi.train(small.but(method="scuttle+", graph=graph))
    assert sizes == {nodes}


def test_bad_input_is_explained(small, tmp_path, write_classes):
    (tmp_path / "empty").mkdir()
    faults = {
        "allows from 3 to 63": {"n_labels": 64},
        "n_labels=2": {"n_labels": 2},
        "the CNN has 3 hidden layers": {"tap": 4},
        "densenet121 needs image_size=29": {"cnn": "densenet121", "stem": "imagenet", "image_size": 28},
        "empty holds no images": {"unlabelled": tmp_path / "empty"},
        "at least 3 images .*, but 'ant'": {"dataset": write_classes(tmp_path / "thin", NAMES, 2)},
        "1 class, .ant., and a set needs 2": {"dataset": write_classes(tmp_path / "one", ["ant"])},
    }
    for message, changes in faults.items():
        with pytest.raises(InputError, match=message):
            semi.train(small.but(**changes))
    with pytest.raises(InputError, match="Set `unlabelled`"):
        semi.predict(semi.train(small))
