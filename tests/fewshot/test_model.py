"""One model object: what is in memory is what is measured and saved, and its modules are plain."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import fslib
from fslib import InputError, models


@pytest.mark.parametrize(
    "changes", [{}, {"recipe": "paper"}, {"backbone": "resnet12+", "views": 4, "method": "hybrid+"}]
)
def test_a_loaded_model_needs_no_store_and_gives_the_same_vectors_and_row(tiny, tmp_path, home, changes):
    trained = fslib.train(tiny.but(**changes))
    path, expected = trained.save(tmp_path / "model.safetensors"), fslib.evaluate(trained)
    shutil.rmtree(home)
    model, images = fslib.load_model(path), trained.data.images[:5]
    assert type(model) is type(trained) is fslib.Model and model.data is None
    torch.testing.assert_close(model.embed(images), trained.features.vectors[:5], atol=1e-3, rtol=0)
    found = fslib.evaluate(model, dataset=tiny.dataset)
    assert found.row["settings"] == expected.row["settings"] and np.array_equal(found.scores, expected.scores)
    assert not home.exists()
    with pytest.raises(InputError, match="Name a set"):
        fslib.evaluate(model)


def test_oblong_pictures_are_read_as_they_were_in_training(tiny, tmp_path, write_classes):
    files = sorted(write_classes(tmp_path / "wide").glob("*/*"))
    for file in files:
        Image.open(file).resize((24, 16)).save(file)
    model = fslib.train(tiny.but(dataset=fslib.prepare(tmp_path / "wide", size=16).folder))
    expected, path = model.features.vectors[:9], model.save(tmp_path / "model.safetensors")
    for vectors in (model.embed(files[:9]), torch.from_numpy(fslib.Classifier(path).embed(files[:9]))):
        torch.testing.assert_close(vectors, expected, atol=2e-3, rtol=0)


def test_embed_takes_images_as_people_have_them(tiny, tmp_path):
    model = fslib.train(tiny)
    images = np.array(model.data.images[:2])
    Image.fromarray(images[0]).save(tmp_path / "a.png")
    expected = model.embed(images)
    for given in (
        [str(tmp_path / "a.png"), Image.fromarray(images[1])],
        torch.tensor(images).permute(0, 3, 1, 2) / 255,
    ):
        assert model.embed(given).equal(expected)
    torch.testing.assert_close(model.encoder(model.preprocess(images)), expected, atol=1e-4, rtol=0)
    assert model.embed([]).shape == (0, expected.shape[1])


@pytest.mark.parametrize("name", ["Conv4", "Conv4Plus", "ResNet12", "ResNet12Plus"])
def test_a_backbone_is_ordinary_pytorch(name):
    encoder, images = getattr(models, name)(width=8), torch.randn(4, 3, 20, 20)
    with models.accelerated(encoder):
        faster = encoder(images)
    assert all(type(layer).__module__.startswith("torch.") for layer in encoder.modules() if not list(layer.children()))
    weights = dict(encoder.named_parameters())
    plain = torch.func.functional_call(encoder, weights, images)
    torch.testing.assert_close(faster, plain, atol=1e-3, rtol=0)
    (gradient,) = torch.autograd.grad(plain[:, 0].sum(), next(iter(weights.values())), create_graph=True)
    gradient.square().sum().backward()


def test_a_trained_conv4_is_a_plain_sequential(tiny):
    backbone = fslib.train(tiny).encoder.backbone
    assert {type(layer) for layer in backbone.modules()} == {
        nn.Sequential,
        nn.Conv2d,
        nn.BatchNorm2d,
        nn.MaxPool2d,
        nn.ReLU,
    }


def test_changed_features_never_reach_the_store(tiny, tmp_path, monkeypatch):
    model = fslib.train(tiny.but(method="prototype"))
    model.features.vectors.normal_()
    assert fslib.evaluate(model).row["accuracy"] < 35
    (after,) = fslib.measure(tiny.but(method="tpn"))
    monkeypatch.setenv("FSLIB_HOME", str(tmp_path / "clean"))
    assert np.array_equal(after.scores, fslib.measure(tiny.but(method="tpn"))[0].scores)


def test_what_is_in_memory_is_measured_and_saved(tiny, tmp_path):
    (clean,) = fslib.measure(tiny)
    model = fslib.train(tiny)
    forward = model.head.forward
    model.head.forward = lambda task: -forward(task)
    assert fslib.evaluate(model).row["accuracy"] < 20 < clean.row["accuracy"]

    nn.init.constant_(model.head.log_gain, 7)
    nn.init.constant_(model.encoder.backbone[0].weight, 0.5)
    loaded = fslib.load_model(model.save(tmp_path / "edited.safetensors"))
    assert loaded.head.log_gain == 7 and (loaded.encoder.backbone[0].weight == 0.5).all()
    assert fslib.measure(tiny)[0].row == clean.row


def test_an_option_that_was_changed_by_hand_is_in_the_row(tiny):
    model = fslib.train(tiny.but(method="matching", n_shot=3))
    model.head.options["scale"] = -10
    row = fslib.evaluate(model).row
    assert row["accuracy"] < 20 and row["settings"]["options"] == {"scale": -10}


def test_the_same_images_under_other_names_are_met_with_those_names(tiny, tmp_path, write_classes):
    model, folder = fslib.train(tiny), write_classes(tmp_path / "renamed")
    ids = list(model.data.classes["id"])
    (folder / "names.csv").write_text("id,name\n" + "".join(f"{a},{b}\n" for a, b in zip(ids, ids[::-1], strict=True)))
    renamed, seen = fslib.prepare(folder, size=16), []
    assert renamed.digest == model.data.digest
    model.head.register_forward_pre_hook(lambda _, given: seen.append(given[0].names))
    rows = [fslib.evaluate(model, dataset=each.folder).row for each in (model.data, renamed)]
    classes = [(names @ model.features.names.T).argmax(-1) for names in seen]
    assert classes[1].equal(15 - classes[0]) and rows[0]["settings"]["semantics"] != rows[1]["settings"]["semantics"]
