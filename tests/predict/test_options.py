"""The options of `fslib predict`, the cache, and saved classifiers."""

import csv
import os
import shutil
import threading
from contextlib import redirect_stdout
from pathlib import Path

import diskcache
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from fslib import Classifier, InputError
from fslib.bench import cli
from fslib.notebook import write_predictions
from fslib.photos import graph, models

NAMES = ["fox", "owl", "pig"]


@pytest.fixture
def support(tmp_path, write_classes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "photos", NAMES, count=5, signal=3, seed=1)
    return write_classes(tmp_path / "examples", NAMES, count=2, signal=3)


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the batches that the shipped model encodes."""
    sizes, encode = [], models.TrainedModel.encode
    monkeypatch.setattr(models.TrainedModel, "encode", lambda self, x: sizes.append(len(x)) or encode(self, x))
    return sizes


def command(*more, query="photos"):
    return cli.main(["predict", "--support", "examples", "--query", query, *more])


def run(*more, **folders):
    assert command("--out", "labels.csv", *more, **folders) == 0
    return pd.read_csv("labels.csv")


def is_right(table):
    return table["path"].str.split("/").str[-2] == table["label"]


def test_any_hub_model_serves_with_names_that_mean_nothing(support, hub_model, recwarn):
    assert is_right(run("--model", str(hub_model))).all()
    files = sorted(support.glob("*/*.png"))
    assert Classifier(hub_model).fit(files, list("aabbcc")).predict(files[::2]) == list("abc")
    assert not [each for each in recwarn if "word" in str(each.message)]


@pytest.mark.parametrize("model", ["conv4", "hub"])
def test_the_whole_of_a_wide_photo_counts(support, hub_model, model):
    def wide(path):
        photo = Image.new("RGB", (64, 16), "grey")
        photo.paste(Image.open(path))
        return photo

    files, classifier = sorted(support.glob("*/*.png")), Classifier(hub_model if model == "hub" else model)
    assert classifier.fit([*map(wide, files[::2])], NAMES).predict([*map(wide, files[1::2])]) == NAMES


def test_details_give_the_runners_up_and_the_nearest_example(support):
    shutil.copy("examples/owl/1.png", "photos/owl/copy.png")
    table = run("--details").set_index("path")
    assert table.loc["photos/owl/copy.png", ["nearest_example", "similarity"]].tolist() == ["examples/owl/1.png", 1]
    assert all(sorted(row) == NAMES for row in table[["label", "second_label", "third_label"]].to_numpy())
    shares = table[["probability", "second_probability", "third_probability"]].to_numpy()
    assert (np.diff(shares) <= 0).all() and shares.sum(1) == pytest.approx(1 - table["outsider_probability"], abs=1e-3)


def test_unknown_is_off_unless_asked_for(support, monkeypatch, capsys):
    monkeypatch.setattr(
        graph, "outlier_score", lambda examples, labels, photos, _: 20 * (0.9 - (photos @ examples.T).amax(1))
    )
    Image.new("RGB", (16, 16), "white").save("photos/blank.png")
    table = run().set_index("path")
    assert "unknown" not in set(table["label"]) and table["probability"].idxmin() == "photos/blank.png"
    assert table["probability"].min() < 0.1 and "of the 16 photos seem to be of none" in capsys.readouterr().err
    table = run("--unknown", "--details").set_index("path")
    blank = table.loc["photos/blank.png"]
    assert blank["label"] == "unknown" and blank["probability"] == blank["outsider_probability"] > 0.5
    assert ((table["label"] == "unknown") == (table["outsider_probability"] > 0.5)).all() and blank[
        "second_label"
    ] in NAMES
    (support / "pig").rename(support / "unknown")
    assert command("--unknown") == 1 and "Rename it" in capsys.readouterr().err


def test_copies_never_collide_and_originals_stay(support, tmp_path, capsys):
    shutil.copytree("photos/fox", "photos/more/fox")
    shutil.copy("examples/fox/0.png", "photos/more/fox/0.png")
    before = {path: path.read_bytes() for path in (tmp_path / "photos").rglob("*.png")}
    for _ in range(2):
        run("--copy-to", "sorted")
        assert sorted(path.read_bytes() for path in (tmp_path / "sorted").glob("*/*")) == sorted(before.values())
    assert len(list(tmp_path.glob("sorted/fox/*"))) == 10 and all(path.read_bytes() == before[path] for path in before)
    assert command("--copy-to", "photos/sorted") == 1 and "would read the copies" in capsys.readouterr().err


def test_a_second_run_encodes_only_what_is_new_or_changed(support, encoded, home, capsys):
    first = run()
    assert sum(encoded) == 21 and run().equals(first) and sum(encoded) == 21
    stamp = Path("photos/fox/0.png").stat().st_mtime_ns
    Image.open("photos/owl/0.png").point(lambda value: value ^ 1).save("photos/fox/0.png")
    os.utime("photos/fox/0.png", ns=(stamp, stamp))
    assert run()["label"][0] == "owl" and sum(encoded) == 22
    next(home.glob("photos/*/cache.db")).write_bytes(b"damaged" * 99)
    assert run()["label"][0] == "owl" and "is damaged, so it is set aside" in capsys.readouterr().err
    assert cli.main(["store"]) == 0 and "photos" in capsys.readouterr().out


def test_the_cache_holds_no_pickle_and_loads_none(support, home):
    class Planted:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    first = run()
    with diskcache.Cache(next(home.glob("photos/*"))) as cache:
        assert {type(cache[key]) for key in cache} == {bytes}
        cache[next(iter(cache))] = Planted()
    assert run().equals(first) and not Path("unpickled").exists()


def test_add_save_and_load_equal_one_fit(support, encoded, tmp_path):
    pictures = np.stack([Image.open(path) for path in sorted(support.glob("*/*.png"))])
    labels, names = torch.tensor([5, 5, 7, 7, 9, 9]), dict(zip([5, 7, 9], NAMES, strict=True))
    Classifier().fit(pictures[:3], labels[:3], names).save("mine.fslib")
    classifier = Classifier.load("mine.fslib").add(pictures[3:], labels[3:, None].numpy())
    assert sum(encoded) == 6 and classifier.classes_ == [5, 7, 9]
    whole = Classifier().fit(torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255, labels, names)
    assert classifier.predict_proba(pictures) == pytest.approx(whole.predict_proba(pictures), abs=1e-4)

    with pytest.raises(InputError, match="gone.png"):
        classifier.add(["gone.png"], [1])
    assert classifier.predict(pictures) == labels.tolist()
    (tmp_path / "newer").write_bytes((tmp_path / "mine.fslib").read_bytes().replace(b'format\\": 2', b'format\\": 3'))
    for name, message in {"newer": "Upgrade fslib", "photos/fox/0.png": "not written by Classifier.save"}.items():
        with pytest.raises(InputError, match=message):
            Classifier.load(name)


def test_a_saved_classifier_refuses_another_model(support, hub_model):
    Classifier(hub_model).fit(sorted(support.glob("*/0.png")), NAMES).save("mine.fslib")
    with pytest.raises(InputError, match="conv4 is not the model"):
        Classifier.load("mine.fslib", model="conv4")


def test_examples_inside_the_query_folder_are_left_out(support, capsys):
    assert len(run(query=".")) == 15 and "Left out the 6 examples" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "photos/fox/0.png"], "is an input"),
        (["--review", "examples/names.csv"], "is an input"),
        (["--review", "corrections.csv"], "a file of your own"),
        (["--review", "index.html"], "a file of your own"),
        (["--out", "index.html"], "a file of your own"),
        (["--out", "corrections.csv", "--support", "corrections.csv"], "is an input"),
        (["--out", "photos/fox/0.png/labels.csv"], "can't be written to"),
        (["--out", "a", "--review", "./a"], "the same file"),
        (["--out", "photos"], "is a folder"),
    ],
)
def test_a_bad_output_is_refused_before_any_work(support, encoded, capsys, flags, message):
    (support / "names.csv").write_text("id,name\nfox,red fox\n")
    Path("corrections.csv").write_text("path,label\nphotos/fox/0.png,owl\n")
    Path("index.html").write_text("<!doctype html>\n<title>My holiday</title>")
    assert command(*flags) == 1 and message in capsys.readouterr().err and not encoded


def test_a_link_and_a_pipe_are_written_through(tmp_path):
    table, read = pd.DataFrame({"path": ["a\rb.png"], "label": ["猫"], "probability": [0.5]}), []
    (tmp_path / "link").symlink_to(tmp_path / "target")
    write_predictions(table, tmp_path / "link")
    with (tmp_path / "target").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file))[1] == ["a\rb.png", "猫", "0.5"] and (tmp_path / "link").is_symlink()
    os.mkfifo(tmp_path / "pipe")
    (reader := threading.Thread(target=lambda: read.append((tmp_path / "pipe").read_bytes()))).start()
    write_predictions(table, tmp_path / "pipe")
    reader.join()
    assert read == [(tmp_path / "target").read_bytes()]


@pytest.mark.filterwarnings("ignore:No known word")
def test_a_narrow_console_gets_utf8_and_a_closed_pipe_is_quiet(support, capsys):
    (support / "fox").rename(support / "狐")
    with Path("console").open("w", encoding="cp1252") as console, redirect_stdout(console):
        assert command() == 0
    assert "狐" in Path("console").read_text(encoding="utf-8")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, redirect_stdout(pipe):
        assert command() == 0 and "pipe" not in capsys.readouterr().err.lower()
