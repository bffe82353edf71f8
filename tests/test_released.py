"""What the releases stored. c80adb5 wrote the files in released/, and the later ones those in its subfolders."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import fslib
from fslib import InputError, report, semi
from fslib.bench import migrate, model_file
from fslib.bench.report.tables import tables

RELEASED = Path(__file__).parent / "released"
SECOND = RELEASED / "6eb9925"
THIRD = RELEASED / "c483f72"
SETTINGS = {"dataset": "pets", "image_size": 16, "width": 4, "precision": "float32", "device": "cpu"}


def networks(home):
    return sorted(folder.name for folder in home.glob("networks/*/"))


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


def test_its_store_is_reused_and_gives_its_results(before, monkeypatch, home):
    stored = networks(home)
    # Those keys hold the last bits of the word vectors, as the processor that wrote these files rounded them.
    monkeypatch.setattr(migrate, "_names_digest", lambda _: "213526d9ee")
    results = fslib.Results(before.out)
    found = [
        fslib.measure(before.but(**changes))
        for changes in ({}, {"method": "prototype"}, {"method": "tpn", "recipe": "paper"})
    ]
    found.append(semi.measure(semi.settings("demo", method="cnn", steps=4, n_labels=16, **SETTINGS)))
    for row, (score,) in enumerate(found):
        assert score.scores.mean() == pytest.approx(results.table["accuracy"][row], abs=2)
    assert networks(home) == stored


def test_its_run_opens_and_pairs_with_new_rows(before, tmp_path):
    results = fslib.Results(before.out)
    old, text = results.select("comparison", "pets", method="hybrid"), (results.folder / "results.csv").read_text()
    new = results.add("comparison", fslib.measure(before.but(method="matching")))
    assert results.difference((1, old), (-1, new)).mean == pytest.approx(55.833 - new["accuracy"][0], abs=0.01)
    assert (results.folder / "results.csv").read_text().startswith(text)
    assert {"training-pets.png", "scuttle-pets.md", "claims.md"} < {
        path.name for path in report.redraw(results, tmp_path)
    }
    (table,) = tables(results, results.select("comparison", "pets"))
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


def restore(release, sets, home, tmp_path):
    """Copy a release's store and run, with the first release's `sets` that it used."""
    shutil.copytree(release / "store", home)
    shutil.copytree(RELEASED / "store" / sets, home / sets)
    shutil.copytree(release / "run", tmp_path / "run")
    sizes = {"epochs": 2, "batch_size": 16, "head_steps": 4, "train_episodes": 8, "episodes": 12, "val_episodes": 6}
    return fslib.settings("demo", out=tmp_path / "run", n_query=2, **sizes, **SETTINGS)


@pytest.fixture
def second(home, tmp_path):
    """The store and the run of 6eb9925, and the settings that made them."""
    return restore(SECOND, "sets/pets", home, tmp_path)


def test_the_second_store_is_reused_and_its_rows_are_those_of_today(second, home):
    stored = networks(home)
    results = fslib.Results(second.out)
    old = [results.scores(results.table.iloc[[row]])[0] for row in range(8)]
    few_shot = [
        {"variant": "image", "layers": 1},
        {"method": "prototype"},
        {"method": "tpn", "options": {"lr": 0.01}},
    ]
    few_shot += [{"method": "matching", "rotations": True}, {"method": "prototype", "recipe": "paper"}]
    found = [("comparison", fslib.measure(second.but(**changes))) for changes in few_shot]
    for changes in [{"method": "no-edges"}, {"method": "cnn", "augmentation": "none"}]:
        found.append(("scuttle", semi.measure(semi.settings("demo", steps=4, n_labels=16, **changes, **SETTINGS))))
    found.append(("comparison", fslib.measure(second.but(dataset="vectors", method="prototype"))))
    for expected, (experiment, (score,)) in zip(old, found, strict=True):
        assert np.abs(score.scores - expected).mean() < 2
        results.add(experiment, score)
    assert list(results.table["format"]) == [2] * 8  # each has replaced its older self
    assert networks(home) == stored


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
        code = f"from fslib.models import HEADS\n\nclass Mine(HEADS[{method!r}]):\n    {subclass}\n"
        (tmp_path / "mine.py").write_text(code)
        (tensors, metadata), spec = model_file.read(path), f"{tmp_path}/mine.py:Mine"
        metadata |= {"settings": metadata["settings"] | {"method": spec}}
        model_file.write(tensors, metadata, path := tmp_path / "mine.safetensors")
    expected, model = np.load(SECOND / "heads/scores.npz"), fslib.load_model(path)
    nodes = torch.from_numpy(expected["nodes"])
    task = fslib.Task(nodes[:, :4], torch.tensor([[0, 0, 1, 1]]), nodes[:, 4:], torch.zeros(1, 2, 1))
    for each in (model, fslib.load_model(model.save(tmp_path / "again.safetensors"))):
        assert each.head(task).detach().numpy() == pytest.approx(expected[method], abs=1e-3)


def test_the_second_interrupted_training_resumes(second):
    fslib.train(second.but(epochs=3), on_progress=(points := []).append)
    assert points[0]["stage"] == "backbone" and points[0]["step"] == 3


@pytest.fixture
def third(home, tmp_path):
    """The store and the run of c483f72, and the settings that made them."""
    return restore(THIRD, "sets", home, tmp_path)


def test_the_third_store_is_reused_also_for_a_backbone_in_a_user_s_file(third, home, fits):
    results, stored, file = fslib.Results(third.out), networks(home), Path(third.out, "mine.py")
    own = third.but(backbone=f"{file}:build", method=f"{file}:Mine")
    found = [fslib.measure(s) for s in (third.but(method="tpn"), third.but(recipe="paper", method="prototype"), own)]
    found.append(semi.measure(semi.settings("demo", method="cnn", steps=4, n_labels=16, **SETTINGS)))
    for row, (score,) in enumerate(found):
        assert np.abs(score.scores - results.scores(results.table.iloc[[row]])[0]).mean() < 2
    assert networks(home) == stored and fits == ["Mine"]
    results.add("comparison", found[0] + found[1]), results.add("scuttle", found[3])
    assert len(results.table) == 4

    file.write_text(file.read_text().replace("ReLU", "Tanh"))
    fslib.train(own)
    assert fits == ["Mine", "pretrain", "Mine"]


def test_the_third_interrupted_trainings_resume(third):
    paper = third.but(recipe="paper", method="prototype", train_episodes=12)
    cnn = semi.settings("demo", method="cnn", steps=101, n_labels=16, **SETTINGS)
    for train, s, step in [(fslib.train, third.but(epochs=3), 3), (fslib.train, paper, 6), (semi.train, cnn, 100)]:
        train(s, on_progress=(points := []).append)
        assert points[0]["step"] == step


def test_the_third_models_and_classifier_give_their_answers(third):
    images, expected = fslib.load("pets").images[:12], np.load(THIRD / "answers.npz")
    moved = Path(third.out, "model.safetensors")
    classifier = fslib.Classifier.load(Path(third.out, "classifier.safetensors"), "cpu", model=moved)
    assert classifier.predict_proba(images) == pytest.approx(expected["classifier"], abs=1e-3)
    mine = fslib.load_model(Path(third.out, "mine.safetensors"))
    assert mine.embed(images).numpy() == pytest.approx(expected["mine"], abs=1e-3)


@pytest.mark.parametrize("old", ["rate", "decay"])
def test_an_old_name_of_an_option_gets_an_error(tiny, old):
    with pytest.raises(InputError, match=f"Unknown option of Hybrid '{old}'.*lr.*weight_decay"):
        fslib.train(tiny.but(options={old: 0.1}))
