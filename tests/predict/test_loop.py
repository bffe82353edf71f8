"""Labelling as a loop: several supports, corrections, suggestions, and folders as people have them."""

import io
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fslib import Classifier, InputError
from fslib.bench import cli
from fslib.photos import folders

NAMES = ["fox", "owl", "pig"]
pytestmark = pytest.mark.filterwarnings("ignore:No known word", "ignore:.*own guesses")


@pytest.fixture(autouse=True)
def place(tmp_path, write_classes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "photos", NAMES, count=5, signal=3, seed=1)
    write_classes(tmp_path / "examples", NAMES, count=2, signal=3)


def run(*more, supports=("examples",)):
    flags = [word for support in supports for word in ("--support", support)]
    assert cli.main(["predict", *flags, "--query", "photos", "--out", "labels.csv", *more]) == 0
    return pd.read_csv("labels.csv").set_index("path")


def test_an_edited_output_is_kept_and_can_be_learned_from(capsys):
    table = run()
    run("--details")
    assert not list(Path().glob("*edited*"))
    table.loc["photos/fox/0.png", "label"] = "owl"
    table.to_csv("labels.csv", sep=";", encoding="utf-8-sig")
    assert run().loc["photos/fox/0.png", "label"] == "fox" and "--support labels.edited.csv" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="looks like fslib's own guesses"):
        again = run(supports=["examples", "labels.edited.csv"])
    assert again["label"].equals(table["label"]) and (again["probability"] == 1).all()


def test_a_later_support_overrules_and_each_file_keeps_its_label():
    shutil.copy("photos/fox/0.png", "photos/fox/twin.png")
    Path("elsewhere").mkdir()
    Path("elsewhere/a.csv").write_text("path,label\nphotos/fox/0.png,owl\ntwin.png,elk\nfox/1.png,pig\nfox/2.png,\n")
    Path("b.csv").write_text("file,kind,note\nphotos/fox/1.png,owl,x\n")
    table = run("--label-column", "kind", supports=["examples", "b.csv"])
    assert table.loc["photos/fox/1.png"].tolist() == ["owl", 1]
    Path("b.csv").write_text("file,label\nphotos/fox/1.png,owl\n")
    table = run(supports=["examples", "elsewhere/a.csv", "b.csv"])
    assert list(table.loc[[f"photos/fox/{name}.png" for name in (0, "twin", 1)], "label"]) == ["owl", "elk", "owl"]
    assert table.loc["photos/fox/2.png", "probability"] < 1


def test_a_photo_that_was_copied_or_moved_into_a_class_has_that_label():
    shutil.copy("photos/fox/0.png", "examples/owl/copied.png")
    shutil.move("photos/fox/1.png", "examples/pig/moved.png")
    table = run("--with-examples")
    assert table.loc["photos/fox/0.png"].tolist() == ["owl", 1]
    assert table.loc["examples/pig/moved.png"].tolist() == ["pig", 1] and len(table) == 14 + 8


def test_a_table_past_the_limit_of_examples_still_keeps_every_label(monkeypatch, capsys):
    first = run()
    monkeypatch.setattr(folders, "MAX_EXAMPLES", 4)
    assert run(supports=["labels.csv"])["label"].equals(first["label"])
    assert "Learning from 4 of the 15" in capsys.readouterr().err


def test_a_saved_classifier_is_a_support_and_no_model(hub_model, capsys):
    Classifier(hub_model).fit(sorted(Path("examples").glob("[fo]*/*")), ["fox", "fox", 7, 7]).save("mine.fslib")
    Path("more.csv").write_text("path,label\nexamples/pig/0.png,pig\n")
    assert list(run(supports=["mine.fslib", "more.csv"])["label"]) == ["fox"] * 5 + ["7"] * 5 + ["pig"] * 5
    assert cli.main(["predict", "--support", "examples", "--query", "photos", "--model", "mine.fslib"]) == 1
    assert "mine.fslib is a saved classifier, not a model. Give it as --support" in capsys.readouterr().err


def test_files_that_are_no_photos_are_named_and_the_rest_is_labelled(capsys):
    Path("photos/cut.png").write_bytes(Path("photos/fox/0.png").read_bytes()[:-60])
    for name in ("photos/empty.jpg", "photos/a.AVI", "photos/b.mp4", "photos/c.ORF", "examples/fox/empty.jpg"):
        Path(name).touch()
    Path("examples/elk").mkdir()
    Path("examples/elk/only.jpg").touch()
    Path("photos/gone.jpg").symlink_to("nowhere")
    assert len(run("--review", "review.html")) == 15
    told = capsys.readouterr().err
    assert "no image that can be read: elk" in told
    assert all(
        text in told for text in ("cut.png", "photos/empty.jpg", "fox/empty.jpg", "gone.jpg", "2 videos", "c.ORF")
    )


def test_labels_are_written_though_the_cache_is_full(monkeypatch, capsys):
    def full(*_, **__):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(sqlite3, "connect", full)
    assert len(run()) == 15 and "Can't use the cache" in capsys.readouterr().err


def test_long_names_and_like_classes_are_copied_apart():
    for number in (0, 1):
        Path(f"photos/owl/{number}.png").rename(f"photos/{NAMES[number]}/{'x' * 251}.png")
    Path("own.csv").write_text("path,label\nexamples/fox/0.png,a/b\nexamples/owl/0.png,a_b\nexamples/pig/0.png,A_B\n")
    run("--copy-to", "sorted", supports=["own.csv"])
    assert {folder.name: len(list(folder.iterdir())) for folder in Path("sorted").iterdir()} == {
        "A_B": 5,
        "a_b-2": 5,
        "a_b-3": 5,
    }


def test_leave_one_out_names_what_is_confused(capsys):
    shutil.move("photos/fox/0.png", "examples/owl/wrong.png")
    shutil.copytree("photos/fox", "examples/fox/more")
    run()
    assert "(10 of 11 examples). Confused: owl taken for fox (1)." in capsys.readouterr().err


def test_score_embed_and_open_files():
    examples, photos = (sorted(Path(name).glob("*/*")) for name in ("examples", "photos"))
    classifier = Classifier()
    assert np.linalg.norm(classifier.embed(photos), axis=1) == pytest.approx(np.ones(15), abs=1e-5)
    with pytest.raises(InputError, match="a class with 2 examples"):
        classifier.fit(examples[::2], NAMES).score()
    assert classifier.add(examples[1::2], NAMES).score() == 1
    assert classifier.score(photos, ["fox"] * 15) == pytest.approx(1 / 3)
    with photos[0].open("rb") as file:
        assert classifier.predict([file, io.BytesIO(photos[-1].read_bytes())]) == ["fox", "pig"]
    assert classifier.add(examples[:1], ["owl"]).predict(examples[:1]) == ["owl"]


def test_suggestions_cover_the_classes_that_have_no_example(capsys):
    assert cli.main(["suggest", "--query", "photos", "--count", "3", "--out", "first.csv"]) == 0
    table = pd.read_csv("first.csv")
    assert list(table) == ["path", "label"] and table["label"].isna().all()
    assert cli.main(["predict", "--support", "first.csv", "--query", "photos"]) == 1
    assert "No image has a label in first.csv" in capsys.readouterr().err
    table.assign(label=table["path"].str.split("/").str[1]).to_csv("first.csv", index=False)
    assert list(run(supports=["first.csv"])["label"]) == list(np.repeat(NAMES, 5))

    photos = sorted(Path("photos").glob("*/*"))
    classifier = Classifier().fit([photos[0], photos[5]], NAMES[:2])
    assert classifier.suggest(photos, 1)[0] >= 10
    assert sorted(classifier.suggest(photos * 2, 99)) == [number for number in range(15) if number not in (0, 5)]
