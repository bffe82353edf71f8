"""Whatever is stored gives the right result after any damage, or a message that names the file."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import fslib
from fslib import Classifier, InputError
from fslib.bench import store, weights
from fslib.bench.pretrained import Pretrained

TRIES = 25


def damaged(content, random):
    """A flipped bit, a zeroed block or a cut. Half of them hit the start, where the headers are."""
    place = int(random.integers(len(content) if random.random() < 0.5 else min(len(content), 2000)))
    rest = content[place:]
    endings = bytes([rest[0] ^ 1 << random.integers(8)]) + rest[1:], bytes(len(rest[:64])) + rest[64:], b""
    return content[:place] + endings[random.integers(3)]


def holds(path, result, tries=TRIES):
    """Damage a file many times over, each time from its whole state."""
    right, random = result(), np.random.default_rng(list(path.name[-8:].encode()))
    copy, content = shutil.copytree(path.parent, f"{path.parent}-whole"), path.read_bytes()
    for _ in range(tries):
        path.write_bytes(damaged(content, random))
        try:
            np.testing.assert_equal(result(), right)
        except InputError as error:
            assert str(path) in str(error)
        shutil.rmtree(path.parent, ignore_errors=True)
        shutil.copytree(copy, path.parent)
    shutil.rmtree(copy)


@pytest.fixture
def photos(tmp_path, write_classes):
    return sorted(write_classes(tmp_path / "photos", ["fox", "owl"], count=6).glob("*/*"))


def test_a_saved_model(tiny, tmp_path, photos):
    path = fslib.train(tiny).save(tmp_path / "kept" / "model.safetensors")

    def result():
        model = fslib.load_model(path)
        return model.embed(photos).numpy(), weights.digest(model.head.state_dict()), model.metadata

    holds(path, result)


def test_a_saved_classifier_and_the_cache(tmp_path, photos, home):
    classifier, path = Classifier("conv4").fit(photos[::6], ["fox", "owl"]), tmp_path / "kept" / "mine.fslib"
    classifier.save(path)
    holds(path, lambda: Classifier.load(path).details(photos).to_dict("list"))
    holds(next(home.glob("photos/*/cache.db")), lambda: classifier.predict_proba(photos).round(3))


@pytest.mark.parametrize("name", ["set.json", "images.npy", "labels.npz"])
def test_a_prepared_set(animals, tmp_path, name):
    folder = shutil.copytree(animals, tmp_path / "set")

    def result():
        data = fslib.load(folder)
        return np.array(data.images), data.labels, data.parts, data.classes.to_dict("list"), data.digest

    holds(folder / name, result)


def test_results(tmp_path, score):
    results = fslib.Results(tmp_path / "out")
    results.add("comparison", [score(np.arange(50) + seed, seed=seed) for seed in (0, 1)])
    results.add_arrays("edges", "animals", edges=np.arange(99.0))

    def result():
        again = fslib.Results(tmp_path / "out")
        return again.estimate(again.table), dict(again.arrays("edges", "animals"))

    for path in (min(results.folder.glob("scores/*")), *results.folder.glob("arrays/*")):
        holds(path, result)


def test_the_stages_of_the_store(tiny, home):
    fslib.measure(tiny)
    for path in sorted(path for path in home.glob("*/*/*") if path.parts[-3] != "sets"):
        holds(path, lambda: fslib.measure(tiny)[0].scores, tries=1)


def test_a_file_of_another_kind_is_set_aside_and_not_overwritten(tiny, tmp_path):
    (path := tmp_path / "model.safetensors").write_bytes(b"someone else's")
    fslib.train(tiny).save(path)
    assert [each.read_bytes() for each in tmp_path.glob("*.damaged")] == [b"someone else's"]


@pytest.fixture
def vit(tmp_path):
    """A folder of a model whose weights have other names in transformers 5, and a function that replaces them."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config, folder = transformers.ViTConfig(**sizes, image_size=16, patch_size=8), tmp_path / "vit"
    transformers.ViTImageProcessor(size=16).save_pretrained(folder)
    transformers.ViTModel(config).save_pretrained(folder)
    return folder, lambda: transformers.ViTModel(config).save_pretrained(folder)


def test_a_classifier_knows_its_hub_model_by_what_it_computes(vit, photos, tmp_path, monkeypatch):
    classifier = Classifier(vit[0]).fit([np.zeros((8, 8, 3)), np.ones((8, 8, 3))], ["fox", "owl"])
    classifier.save(tmp_path / "mine.fslib")
    monkeypatch.setattr(Pretrained, "digest", lambda self: "under other names")
    assert Classifier.load(tmp_path / "mine.fslib").predict(photos) == classifier.predict(photos)
    vit[1]()
    with pytest.raises(InputError, match="vit is not the model that .*mine.fslib"):
        Classifier.load(tmp_path / "mine.fslib")


def test_a_classifier_of_format_1_opens_though_the_weights_were_renamed(vit, photos, tmp_path):
    """Its digest covers the names of the weight file, as under transformers 4."""
    network = Pretrained(vit[0], legacy=True)
    state = {f"network.{name}": x for name, x in weights.read(vit[0] / "model.safetensors").items()}
    digest = store.digest([1, 16, weights.digest(state | {"gain": network.gain, "offset": network.offset})])
    examples = {"label": ["fox", "owl"], "name": ["gone", "too"], "pixels": ["0", "1"], "is_grey": [False] * 2}
    record = {"format": 1, "model": str(vit[0]), "digest": digest, "names": {}, "inductive": False, "unknown": False}
    metadata = {"fslib-classifier": json.dumps(record | {"examples": examples})}
    safetensors.torch.save_file({"vectors": torch.eye(2, 16)}, tmp_path / "old.fslib", metadata)
    assert Classifier.load(tmp_path / "old.fslib")._model.two_views
    vit[1]()
    with pytest.raises(InputError, match="is not the model"):
        Classifier.load(tmp_path / "old.fslib")


def test_a_saved_model_refuses_other_weights_in_its_hub_folder(vit, tiny, tmp_path):
    path = fslib.train(tiny.but(backbone=str(vit[0]), method="prototype")).save(tmp_path / "mine.safetensors")
    fslib.load_model(path)
    vit[1]()
    with pytest.raises(InputError, match="vit has changed since .*mine.safetensors"):
        fslib.load_model(path)
