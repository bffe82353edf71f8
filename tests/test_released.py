"""What the releases offered and stored. c80adb5 wrote the files in released/, and 6eb9925 those in its subfolder."""

import argparse
import inspect
import json
import shutil
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import torch

import fslib
from fslib.bench import cli, migrate, model_file, report, runner, semi, training

RELEASED = Path(__file__).parent / "released"
SECOND = RELEASED / "6eb9925"
INTERFACES = [json.loads((folder / "interface.json").read_text()) for folder in (RELEASED, SECOND)]
SETTINGS = {"dataset": "pets", "image_size": 16, "width": 4, "precision": "float32", "device": "cpu"}


@pytest.mark.parametrize(("name", "before"), [item for each in INTERFACES for item in each["python"].items()])
def test_a_name_takes_its_arguments(name, before):
    found = reduce(getattr, name.split(".")[1:], fslib)
    if before:
        now = [[p.name, p.kind.name, p.default is not p.empty] for p in inspect.signature(found).parameters.values()]
        positional = [each[:2] for each in before if each[1] != "KEYWORD_ONLY"]
        assert [each[:2] for each in now[: len(positional)]] == positional
        assert {each[0] for each in before} <= {each[0] for each in now}
        assert all(is_optional or [name, kind, False] in before for name, kind, is_optional in now)


@pytest.mark.parametrize("interface", INTERFACES, ids=["c80adb5", "6eb9925"])
def test_every_flag_setting_and_notebook_parameter_is_there(interface):
    (commands,) = (action for action in cli.parser()._actions if isinstance(action, argparse._SubParsersAction))
    for command, flags in interface["flags"].items():
        assert set(flags) <= set(commands.choices[command]._option_string_actions)
    assert set(interface["settings"]["fslib.bench.semi"]) <= set(semi.Settings.model_fields)
    for name, parameters in interface["notebooks"].items():
        assert set(parameters) <= runner.accepted(*runner.find([name]))


@pytest.fixture
def before(home, tmp_path):
    """The released store and run, and the settings that made them."""
    shutil.copytree(RELEASED / "store", home)
    shutil.copytree(RELEASED / "run", tmp_path / "run")
    sizes = {"epochs": 2, "batch_size": 16, "head_steps": 4, "train_episodes": 8, "episodes": 12, "val_episodes": 6}
    return fslib.settings("demo", out=tmp_path / "run", n_query=2, **sizes, **SETTINGS)


def test_its_networks_are_not_served_for_a_setting_that_it_lacked(before, fits):
    fslib.train(before.but(method="prototype", rotations=True))
    assert len(fits) == 1


def test_its_store_is_reused_and_gives_its_results(before, monkeypatch):
    monkeypatch.setattr(training, "_add_point", lambda *_: pytest.fail("trained again"))
    # Those keys hold the last bits of the word vectors, as the processor that wrote these files rounded them.
    monkeypatch.setattr(migrate, "_names_digest", lambda _: "213526d9ee")
    results = fslib.Results(before.out)
    found = [
        fslib.measure(before.but(**changes))
        for changes in ({}, {"method": "prototype"}, {"method": "tpn", "recipe": "paper"})
    ]
    found.append(semi.measure(semi.settings("demo", method="cnn", steps=4, n_labels=16, **SETTINGS)))
    for row, (score,) in enumerate(found):
        assert score.scores == pytest.approx(results.scores(results.table.iloc[[row]])[0])


def test_its_run_opens_and_pairs_with_new_rows(before, tmp_path):
    results = fslib.Results(before.out)
    old, text = results.select("comparison", "pets", method="hybrid"), (results.folder / "results.csv").read_text()
    new = results.add("comparison", fslib.measure(before.but(method="matching")))
    assert results.difference((1, old), (-1, new)).mean == pytest.approx(55.833 - new["accuracy"][0], abs=0.01)
    assert (results.folder / "results.csv").read_text().startswith(text)
    assert {"training-pets.png", "scuttle-pets.md", "claims.md"} < {
        path.name for path in report.redraw(results, tmp_path)
    }
    (table,) = report.tables.tables(results, results.select("comparison", "pets"))
    assert list(table.cells["method"]) == ["matching", "prototype", "tpn", "hybrid"]


def test_its_model_opens_as_a_classifier_and_as_a_backbone(before):
    data, model = fslib.load("pets"), Path(before.out) / "model.safetensors"
    assert data.images.shape == (64, 16, 16, 3) and data.classes["id"][0] == "ant"
    head = next(folder for folder in (RELEASED / "store" / "heads").iterdir() if folder.name.startswith("hybrid"))
    answers = [
        fslib.Classifier(name, device="cpu")
        .fit(data.images[:12:4], ["ant", "bear", "cat"])
        .predict_proba(data.images[:12])
        for name in (before.out, head.name)
    ]
    assert np.allclose(*answers) and answers[0].argmax(1)[::4].tolist() == [0, 1, 2]
    scores = [fslib.measure(before.but(method="prototype", backbone=name))[0].scores for name in ("conv4", model)]
    assert np.array_equal(*scores)


def test_its_interrupted_training_resumes(before):
    points = []
    fslib.train(before.but(epochs=3), on_progress=points.append)
    assert points[0]["stage"] == "backbone" and points[0]["step"] == 3


@pytest.fixture
def second(home, tmp_path):
    """The store and the run of 6eb9925, and the settings that made them."""
    shutil.copytree(SECOND / "store", home)
    shutil.copytree(RELEASED / "store/sets/pets", home / "sets/pets")
    shutil.copytree(SECOND / "run", tmp_path / "run")
    sizes = {"epochs": 2, "batch_size": 16, "head_steps": 4, "train_episodes": 8, "episodes": 12, "val_episodes": 6}
    return fslib.settings("demo", out=tmp_path / "run", n_query=2, **sizes, **SETTINGS)


def test_the_second_store_is_reused_and_its_rows_are_those_of_today(second, monkeypatch):
    monkeypatch.setattr(training, "_add_point", lambda *_: pytest.fail("trained again"))
    results = fslib.Results(second.out)
    old = [results.scores(results.table.iloc[[row]])[0] for row in range(8)]
    few_shot = [
        {"variant": "image", "layers": 1},
        {"method": "prototype"},
        {"method": "tpn", "options": {"rate": 0.01}},
    ]
    few_shot += [{"method": "matching", "rotations": True}, {"method": "prototype", "recipe": "paper"}]
    found = [("comparison", fslib.measure(second.but(**changes))) for changes in few_shot]
    for changes in [{"method": "no-edges"}, {"method": "cnn", "augmentation": "none"}]:
        found.append(("scuttle", semi.measure(semi.settings("demo", steps=4, n_labels=16, **changes, **SETTINGS))))
    found.append(("comparison", fslib.measure(second.but(dataset="vectors", method="prototype"))))
    for expected, (experiment, (score,)) in zip(old, found, strict=True):
        assert score.scores == pytest.approx(expected)
        results.add(experiment, score)
    assert list(results.table["format"]) == [2] * 8  # each has replaced its older self


@pytest.mark.parametrize(
    "changes", [{"backbone_lr": 0.01}, {"backbone_optimiser": "sgd"}, {"recipe": "paper", "options": {"lr": 0.1}}]
)
def test_its_networks_are_not_served_for_another_optimiser(second, fits, changes):
    fslib.train(second.but(method="prototype", **changes))
    assert len(fits) == 1


def test_the_second_model_and_classifier_give_their_answers(second):
    images, expected = fslib.load("pets").images[:12], np.load(SECOND / "probabilities.npz")
    saved = fslib.Classifier.load(Path(second.out) / "classifier.safetensors", "cpu")
    fitted = fslib.Classifier(second.out, device="cpu").fit(images[::4], ["ant", "bear", "cat"])
    for classifier, before in ((saved, expected["classifier"]), (fitted, expected["model"])):
        before[::4] = np.eye(3)  # the examples themselves, which keep their labels
        assert classifier.predict_proba(images) == pytest.approx(before, abs=1e-3)
    score = fslib.evaluate(fslib.load_model(second.out), dataset="pets", n_query=2)
    assert score.row["method"] == "tpn" and 50 < score.scores[:12].mean() == pytest.approx(61.667, abs=1)


OWN_OPTIONS = 'OPTIONS = {"alpha": 2.0, "scale": 7.5, "steps": 40.0, "step_size": 2.5e-3}'


@pytest.mark.parametrize("subclass", [None, "pass", OWN_OPTIONS])
@pytest.mark.parametrize("method", ["gnn", "alpha-tim"])
def test_a_saved_baseline_keeps_its_earlier_form_also_when_saved_again(method, subclass, tmp_path):
    path = SECOND / f"heads/{method}.safetensors"
    if subclass:
        code = f"from fslib.models.heads import HEADS\n\nclass Mine(HEADS[{method!r}]):\n    {subclass}\n"
        (tmp_path / "mine.py").write_text(code)
        (tensors, metadata), spec = model_file.read(path), f"{tmp_path}/mine.py:Mine"
        metadata |= {"settings": metadata["settings"] | {"method": spec}, "code": model_file.code_digests([spec])}
        model_file.write(tensors, metadata, path := tmp_path / "mine.safetensors")
    expected, model = np.load(SECOND / "heads/scores.npz"), fslib.load_model(path)
    nodes = torch.from_numpy(expected["nodes"])
    task = fslib.Task(nodes[:, :4], torch.tensor([[0, 0, 1, 1]]), nodes[:, 4:], torch.zeros(1, 2, 1))
    for each in (model, fslib.load_model(model.save(tmp_path / "again.safetensors"))):
        assert each.head(task).detach().numpy() == pytest.approx(expected[method], abs=1e-3)


def test_the_second_interrupted_training_resumes(second):
    fslib.train(second.but(epochs=3), on_progress=(points := []).append)
    assert points[0]["stage"] == "backbone" and points[0]["step"] == 3


def test_a_head_with_the_released_names_works_as_before(tiny, fits):
    class Older(fslib.Head):
        OPTIONS = {"rate": 0.5, "lr": 2.0}  # its own `lr`, and a default for the optimiser
        JOINT = True

        def __init__(self, blueprint):
            super().__init__(blueprint)
            self.weights = torch.nn.Parameter(torch.ones(blueprint.centres.shape[1]))
            assert (self.options["lr"], self.options["decay"], self.TRAINING["rate"]) == (2, 0.25, 3e-3)

        def forward(self, task):
            return (task.query * self.weights) @ task.class_means(task.support).mT

        def alone(self, task):
            return -super().alone(task)

    together, alone = fslib.measure(tiny.but(options={"decay": 0.25}), ["balanced", "inductive"], Older)
    assert together.row["settings"]["uses"] == ["queries"] and alone.row["accuracy"] < 20 < together.row["accuracy"]
    defaults = fits.plans[-1].optimisers[0].defaults
    assert (defaults["lr"], defaults["weight_decay"]) == (0.5, 0.25)
    best, _ = fslib.search(tiny.but(method="gnn"))
    assert best.options["rate"] == best.options["lr"] and fslib.models.Hybrid.JOINT
