"""Each setting and option either changes the computation, or makes no second row and gets a notice."""

import json

import numpy as np
import pytest
import torch

import fslib
from fslib.bench import semi, weights
from fslib.bench.experiment import resolve
from fslib.bench.results.rows import identity
from fslib.bench.semi import pipeline, pool
from fslib.evaluation import class_scores

NO_EFFECT = {"out": "elsewhere", "device": "auto", "retrain": True, "seeds": 7}
OF_THE_BACKBONE = {
    "backbone": "resnet12",
    "width": 6,
    "stride": 2,
    "image_size": 24,
    "crop_size": 20,
    "views": 2,
    "epochs": 2,
    "rotations": True,
    "batch_size": 8,
    "backbone_optimiser": "sgd",
    "backbone_lr": 0.01,
    "backbone_weight_decay": 0.5,
    "train_episodes": 6,
    "decay_episodes": 2,
    "episode_batch": 2,
    "patience": 1,
    "scalar_lr": 0.1,
    "split": "val",
    "episodes": 5,
    "val_episodes": 3,
    "n_way": 3,
    "n_shot": 3,
    "n_query": 2,
}
OF_THE_HEAD = {"seed": 1, "layers": 2, "supplementary": "task", "head_steps": 5, "train_queries": 1}
OF_THE_READER = [
    "labels",
    "label_column",
    "path_column",
    "skip_unreadable",
    "descriptions",
]  # the data and the words have digests
VARIANTS = ["image", "label", "label+visual", "label+supplementary", "wrong-names"]


def test_these_tests_know_every_setting():
    tried = {*NO_EFFECT, *OF_THE_BACKBONE, *OF_THE_HEAD, "variant", "words", "options"}
    elsewhere = {"profile", "dataset", "frozen", "recipe", "method", "setup", "start_from", "pretraining"}
    elsewhere |= set(OF_THE_READER)
    assert tried | elsewhere | {"precision"} == set(fslib.Settings.model_fields)  # that needs bf16 hardware to show


@pytest.fixture
def base(animals):
    small = {"width": 4, "image_size": 16, "crop_size": 16, "n_shot": 2, "train_queries": 3, "layers": 1}
    small |= {"episodes": 2, "val_episodes": 2, "precision": "float32", "device": "cpu"}
    by_recipe = {"fast": {"epochs": 1, "batch_size": 24, "head_steps": 4}, "paper": {"train_episodes": 4}}
    return lambda recipe, **more: fslib.settings(
        "demo", dataset=animals, recipe=recipe, **small | by_recipe[recipe] | more
    )


@pytest.fixture
def computed(monkeypatch):
    """All that a fresh run draws, learns and answers."""
    drawn, draw = [], fslib.Sampler.draw
    monkeypatch.setattr(fslib.Sampler, "draw", lambda *given: drawn.append(draw(*given)) or drawn[-1])

    def run(s):
        drawn.clear()
        model = fslib.train(s.but(retrain=True))
        fslib.evaluate(model)
        answers = class_scores(
            model.head, model.features.vectors, model.features.names, drawn[-1], inputs=model.features.inputs
        )
        return weights.digest(dict(enumerate([answers, *(each.query for each in drawn)]))), list(model.history["loss"])

    return run


def check(s, changes, computed, capsys):
    usual, before = computed(s), json.dumps(resolve(s).identity("scores"), sort_keys=True)
    for change in changes:
        capsys.readouterr()
        is_new_row = json.dumps(resolve(s.but(**change)).identity("scores"), sort_keys=True) != before
        (name,) = change.get("options", change)
        told = capsys.readouterr().err.partition("without effect: ")[2].replace("the option ", "").strip(".\n")
        assert (name not in told.split(", ")) == is_new_row == (computed(s.but(**change)) != usual), change


def head_changes(s, tmp_path):
    ids = fslib.load(s.dataset).classes["id"]
    (tmp_path / "words.csv").write_text("".join(f"{id_},{n % 3},{n % 5},{n + 1}\n" for n, id_ in enumerate(ids)))
    options = {name: 1 - value if value in (0, 1) else value * 0.6 for name, value in resolve(s).options.items()}
    options |= {"unbalanced": float(options["unbalanced"] > 0.5), "swaps": 1} | {"neighbours": 2, "steps": 2}
    changes = [{name: value} for name, value in OF_THE_HEAD.items()] + [{"words": tmp_path / "words.csv"}]
    return changes + [{"options": {name: options[name]}} for name in resolve(s).options]


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_the_settings_of_each_recipe(base, computed, capsys, recipe):
    changes = [{name: value} for name, value in OF_THE_BACKBONE.items()]
    changes += [{"options": {"lr": 0.01}}, {"options": {"unbalanced": 1}}, {"head_steps": 5}, {"seed": 1}]
    check(base(recipe, method="tpn"), changes, computed, capsys)
    assert resolve(base(recipe, **NO_EFFECT)).identity("scores") == resolve(base(recipe)).identity("scores")


# One head of each kind: with variants, with names, without, and with nothing to train.
@pytest.mark.parametrize(("method", "recipe"), [("hybrid", "fast"), ("hybrid++", "fast"), ("prototype", "fast")])
def test_the_settings_and_options_of_each_method(base, computed, capsys, tmp_path, method, recipe):
    s = base(recipe, method=method)
    check(s, head_changes(s, tmp_path) + [{"variant": name} for name in VARIANTS], computed, capsys)


@pytest.mark.parametrize(
    "form",
    [{"variant": "image"}, {"variant": "label", "layers": 0}],
    ids=str,
)
def test_those_of_each_form_of_the_hybrid_heads(base, computed, capsys, tmp_path, form):
    s = base("fast", **form)
    check(s, head_changes(s, tmp_path), computed, capsys)


def test_an_unused_option_makes_no_second_row_in_a_folder(tiny, capsys):
    results = fslib.Results(tiny.out)
    for changes in ({}, {"options": {"noise": 0.1}}, {"variant": "wrong-names"}):
        results.add("comparison", fslib.measure(tiny.but(method="tpn", **changes)))
    assert len(results.table) == 1 and "noise" not in identity(results.table.iloc[0])["options"]
    assert "the option noise" in capsys.readouterr().err


def test_ready_features_tell_of_a_backbone_that_they_do_not_use(tiny, tmp_path, capsys):
    data = fslib.load(tiny.dataset)
    np.savez(
        tmp_path / "mine.npz", features=data.images[:, 0, :, 0], labels=data.classes["id"][data.labels].to_numpy(str)
    )
    s = tiny.but(dataset=tmp_path / "mine.npz", method="prototype")
    rows = [fslib.measure(s)[0].row, fslib.measure(s.but(backbone="resnet12", recipe="paper"))[0].row]
    assert "without effect: recipe, backbone" in capsys.readouterr().err
    rows.append(fslib.measure(s, backbone=torch.nn.Conv2d(3, 3, 1))[0].row)
    assert rows[0] == rows[1] == rows[2] and ", backbone." in capsys.readouterr().err


def test_a_notebook_gives_each_notice_once(tiny, capsys):
    s = fslib.notebook_settings(tiny.model_dump())
    fslib.train(s), fslib.measure(s.but(seeds=2))
    assert capsys.readouterr().err.count("without effect: train_episodes.") == 1


SEMI = {"seed": 1, "width": 4, "stem": "imagenet", "tap": 2, "k": 2, "shift": "adjacency", "gcn_layers": 2}
SEMI |= {"graph": "pool", "steps": 3, "labelled_batch": 8, "unlabelled_batch": 8, "augmentation": "weak"}
SEMI |= {"mirror": False, "optimiser": "adam", "kept": 0.5, "n_labels": 16, "image_size": 24, "test_batch": 5}


def test_these_tests_know_every_semi_supervised_setting():
    others = {"profile", "precision", "split", "dataset", "unlabelled", "method", "cnn", *OF_THE_READER}
    others -= {"descriptions"}  # SCUTTLE reads no class names
    notebook_only = {"label_counts", "long_steps", "compared_methods", "sweeps"}
    assert {*SEMI, *NO_EFFECT, *others, *notebook_only} == set(semi.Settings.model_fields)


@pytest.mark.parametrize(
    "form", [{"method": "cnn", "augmentation": "none"}, {"method": "scuttle"}, {"method": "scuttle+"}], ids=str
)
def test_the_settings_of_each_semi_supervised_method(tiny, capsys, monkeypatch, form):
    monkeypatch.setattr("fslib.training.semi_supervised.ROUND", 2)
    monkeypatch.setattr("fslib.training.semi_supervised.BANK", 20)
    s = semi.settings("demo", **tiny.pick("dataset", "image_size", "precision", "device"), n_labels=32, steps=4, **form)

    def run(each):
        model = semi.train(each.but(retrain=True))
        return pipeline.identity(each, pool.load(each), "scores"), pipeline.probabilities(model, model.data.test)

    before, usual = run(s)
    for name, value in SEMI.items():
        capsys.readouterr()
        found, answers = run(s.but(**{name: value}))
        is_told = f"without effect: {name}." in capsys.readouterr().err
        assert (not is_told) == (found != before) == (not np.allclose(answers, usual, rtol=0, atol=1e-7)), name
