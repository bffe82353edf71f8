import csv
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import fslib
from fslib import Classifier, InputError
from fslib.bench import cli, hub
from fslib.notebook import find_photos, label_photos


@pytest.fixture(scope="module")
def shipped():
    return Classifier("conv4", device="cpu")


@pytest.fixture
def folders(tmp_path, write_classes):
    support = write_classes(tmp_path / "support", ["fox", "owl", "pig"], count=3, signal=3)
    for extra in ("fox/1.png", "fox/2.png", "owl/2.png"):  # 1, 2 and 3 examples
        (support / extra).unlink()
    return support, write_classes(tmp_path / "query", ["fox", "owl", "pig"], count=20, signal=3, seed=1)


def run(support, query, out, *more):
    assert cli.main(["predict", "--support", str(support), "--query", str(query), "--out", str(out), *more]) == 0
    with out.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def right(rows):
    return np.mean([f"/{row['label']}/" in row["path"] for row in rows])


def test_the_shipped_model_labels_a_folder_offline(folders, tmp_path):
    rows = run(*folders, tmp_path / "labels.csv", "--model", "conv4")
    assert list(rows[0])[:3] == ["path", "label", "probability"] and len(rows) == 60 and right(rows) > 0.95
    assert all(1 / 3 <= float(row["probability"]) <= 1 for row in rows)


def test_the_default_is_the_accurate_model_and_there_is_no_fallback(folders, hub_model, tmp_path, monkeypatch, capsys):
    monkeypatch.undo()  # of the stand-in
    monkeypatch.setenv("FSLIB_HOME", str(tmp_path / "store"))
    monkeypatch.setitem(hub.EXTERNAL, "dinov2-small", str(hub_model))
    assert right(run(*folders, tmp_path / "labels.csv")) > 0.95 and "with dinov2-small" in capsys.readouterr().err
    assert Classifier().description.startswith("dinov2-small")
    monkeypatch.setitem(hub.EXTERNAL, "dinov2-small", "nobody/nothing")
    assert cli.main(["predict", "--support", str(folders[0]), "--query", str(folders[1])]) == 1
    assert re.search("dinov2-small can't be downloaded.*--model conv4", capsys.readouterr().err)


def test_the_shipped_model_knows_real_drawings(shipped):
    emoji, names = fslib.load("emoji"), ["fox", "grapes", "rocket", "guitar", "strawberry"]
    drawings = np.stack([emoji.images[emoji.classes["id"].to_numpy()[emoji.labels] == name][:6] for name in names])
    found = shipped.fit(drawings[:, 0], names).predict(drawings[:, 1:].reshape(-1, 32, 32, 3))
    assert np.mean(np.array(found) == np.repeat(names, 5)) > 0.7


def test_order_and_file_names_change_nothing(shipped, folders, tmp_path):
    support, query = folders
    first = label_photos(shipped, find_photos([support], query))  # 60 queries, so two graphs
    (tmp_path / "renamed").mkdir()
    order = np.random.default_rng(0).permutation(60)
    for number, row in enumerate(order):
        shutil.copy(first["path"][row], tmp_path / "renamed" / f"{number:02}.png")
    second = label_photos(shipped, find_photos([support], tmp_path / "renamed"))
    assert second.iloc[:, 1:].to_numpy().tolist() == first.iloc[order, 1:].to_numpy().tolist()


def test_inductive_turns_off_the_other_queries(folders):
    support, queries = sorted(folders[0].glob("*/0.png")), sorted(folders[1].glob("*/?.png"))
    for inductive in (False, True):
        classifier = Classifier(inductive=inductive).fit(support, ["fox", "owl", "pig"])
        together, single = classifier.predict_proba(queries), classifier.predict_proba(queries[:1])
        assert together.sum(1) == pytest.approx(1)
        assert np.allclose(np.log(together[:1]), np.log(single), atol=1e-3) == inductive


def test_paths_arrays_and_pillow_images_are_alike(shipped, folders):
    files = sorted(folders[0].glob("*/0.png"))
    shipped.fit(files, [7, 3, 5], names={7: "fox", 3: "owl", 5: "pig"})
    assert shipped.classes_ == [3, 5, 7] and shipped.predict([]) == []
    for convert in (str, Image.open, lambda path: np.asarray(Image.open(path))):
        assert shipped.predict([convert(path) for path in files]) == [7, 3, 5]


def test_a_class_without_a_word_warns_and_goes_by_the_images(shipped, folders):
    files, answers = sorted(folders[0].glob("*/0.png")), []
    for labels in (["apple", "class_7", "猫"], ["bus", "class_8", "犬"]):
        with pytest.warns(UserWarning, match=f"'{labels[1]}', '{labels[2]}'.* Going by the images"):
            answers.append(shipped.fit(files, labels).predict_proba(files))
    assert np.array_equal(*answers) and answers[0].argmax(1).tolist() == [0, 1, 2]


def test_awkward_names_stay_text(folders, tmp_path, monkeypatch):
    (folders[0] / "fox").rename(folders[0] / '=fox, "red" <$>')
    (folders[1] / "fox").rename(tmp_path / "=query")
    monkeypatch.chdir(tmp_path)
    row = run(folders[0], "=query", tmp_path / "labels.csv", "--inductive")[0]
    assert (row["path"], row["label"]) == ("'=query/0.png", '\'=fox, "red" <$>')


@pytest.mark.parametrize("changes", [{"method": "hybrid+", "backbone": "conv4+"}, {"recipe": "paper"}])
def test_a_finished_run_is_a_model(tiny, tmp_path, changes):
    model = fslib.train(tiny.but(**changes))
    model.save(tmp_path / "run" / "model.safetensors")
    for name in (model.folder, model.folder.name, tmp_path / "run", tmp_path / "run" / "model.safetensors"):
        loaded = fslib.load_model(name)
        torch.testing.assert_close(loaded.head.state_dict(), model.head.state_dict())
        vectors = loaded.embed(model.data.images)
        torch.testing.assert_close(vectors, model.features.vectors, atol=1e-3, rtol=0)


def test_bad_input_is_explained(shipped, folders, tmp_path):
    support, query = folders
    image = np.zeros((8, 8, 3), np.uint8)
    (tmp_path / "empty").mkdir()
    (query / "owl" / "3.png").write_bytes(b"")
    with pytest.raises(InputError, match="can't be downloaded.*needs a network"):
        Classifier("nobody/nothing")
    faults = {
        "at least 2 classes": lambda: shipped.fit([image], ["fox"]),
        "2 images but 1 labels": lambda: shipped.fit([image] * 2, ["fox"]),
        "the limit is 3000": lambda: shipped.fit(["unread.png"] * 3001, ["fox"] * 3001),
        "This is a single one": lambda: shipped.fit([image] * 2, ["fox", "owl"]).predict(image),
        "single one": lambda: shipped.predict(torch.zeros(3, 8, 8)),
        "Of an ImageFolder": lambda: shipped.predict(ImageFolder(support)),
        "one label for each image": lambda: shipped.fit([image] * 2, np.eye(2)),
        "Call fit": lambda: Classifier().predict([image]),
        "Did you mean 'dinov2-small'": lambda: Classifier("dinov2"),
        "is no fslib model": lambda: Classifier(support / "fox" / "0.png"),
        "empty holds no images": lambda: find_photos([support], tmp_path / "empty"),
        "owl/3.png": lambda: shipped.predict(sorted(query.glob("owl/*"))),
        "An image has one class": lambda: shipped.fit([image] * 2, [["fox", "owl"], ["owl"]]),
        "none of owl. The model siglip": lambda: shipped.fit([image], ["fox"], classes=["owl"]),
        "count must be": lambda: shipped.suggest([image], 0),
    }
    for message, fault in faults.items():
        with pytest.raises(InputError, match=message):
            fault()
