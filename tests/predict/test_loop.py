"""Labelling as a loop: several supports, corrections, suggestions, and folders as people have them."""

import io
import shutil
import sqlite3
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fslib import Classifier, InputError
from fslib.bench import cli
from fslib.photos import folders

NAMES = ["fox", "owl", "pig"]
pytestmark = pytest.mark.filterwarnings("ignore:No known word")


@pytest.fixture(autouse=True)
def place(tmp_path, write_classes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "photos", NAMES, count=5, signal=3, seed=1)
    write_classes(tmp_path / "examples", NAMES, count=2, signal=3)


def run(*more, supports=("examples",)):
    flags = [word for support in supports for word in ("--support", support)]
    assert cli.main(["predict", *flags, "--query", "photos", "--out", "labels.csv", *more]) == 0
    return pd.read_csv("labels.csv").set_index("path")


def hers(table):
    return table["label"][table["confirmed"] == "yes"].to_dict()


def test_of_an_edited_output_only_what_was_changed_or_confirmed_is_learned(capsys):
    table = run("--details")
    assert list(run())[:2] == ["label", "probability"] and not list(Path().glob("*edited*"))
    table.loc["photos/fox/0.png", "label"] = "owl"
    table["confirmed"] = table.index.map({"photos/pig/1.png": "x", "photos/pig/2.png": "no"})
    table.to_csv("labels.csv", sep=";", decimal=",", encoding="utf-8-sig")
    assert run().loc["photos/fox/0.png", "label"] == "fox" and "--support labels.edited.csv" in capsys.readouterr().err
    for support in ("labels.edited.csv", "labels.csv"):  # her labels pass from one output to the next
        again = run(supports=["examples", support])
        assert hers(again) == {"photos/fox/0.png": "owl", "photos/pig/1.png": "pig"}
        assert f"{support}: 2 examples" in capsys.readouterr().err


def test_guesses_are_no_examples_even_inside_a_support_folder(capsys):
    run()
    assert not hers(run(supports=["examples", "labels.csv"])) and "changed or confirmed" in capsys.readouterr().err
    run("--out", "photos/guesses.csv")
    pd.read_csv("photos/guesses.csv").assign(label="elk", guess="elk").to_csv("photos/guesses.csv", index=False)
    assert set(hers(run(supports=["photos"])).values()) == set(NAMES)


def test_a_label_follows_its_photo_and_lands_on_no_other(capsys, monkeypatch, tmp_path):
    run("--query", str(tmp_path / "photos"), "--out", "labels.csv")
    table = pd.read_csv("labels.csv")
    table.loc[:2, "label"] = "pig"
    table.rename(columns=str.upper).to_csv("mine.csv", index=False)
    assert str(tmp_path) not in Path("mine.csv").read_text()
    Path("photos/fox/0.png").unlink()
    Path("photos/fox/1.png").rename("photos/owl/renamed.png")
    shutil.copy("photos/owl/0.png", "photos/fox/1.png")  # another photo under the old name
    Path("photos/fox").rename("photos/card")
    shutil.copy("photos/owl/1.png", Path("photos/card/0.png"))
    assert hers(run(supports=["examples", "mine.csv"])) == {"photos/owl/renamed.png": "pig", "photos/card/2.png": "pig"}
    assert "Left out 1 rows, whose photos are missing or have changed: photos/fox/0.png" in capsys.readouterr().err


def test_a_new_photo_under_an_old_name_has_no_label():
    run().assign(confirmed="yes").to_csv("mine.csv")
    shutil.copy("examples/owl/0.png", "photos/fox/0.png")
    assert run(supports=["mine.csv"]).loc["photos/fox/0.png", "label"] == "owl"


def test_a_row_for_another_day_s_card_is_left_out(capsys):
    Path("mine.csv").write_text("path,label\nday1/0.png,owl\n")
    assert not hers(run("--query", "photos/fox", supports=["examples", "mine.csv"]))
    assert "Left out 1 rows, whose photos are missing or have changed: day1/0.png" in capsys.readouterr().err


def test_tables_of_earlier_releases_and_corrections_in_a_new_column(tmp_path):
    Path("page.csv").write_text(f'path,label\n"{tmp_path}/photos/fox/0.png","owl"\n"{tmp_path}/gone.png","owl"\n')
    assert hers(run(supports=["examples", "page.csv"])) == {"photos/fox/0.png": "owl"}
    rows = "photos/fox/0.png,fox,0.61,owl\nphotos/pig/0.png,pig,0.61,\n"
    Path("old.csv").write_text(f"path,label,probability,corrected\n{rows}")
    with pytest.warns(UserWarning, match="column corrected was not read"), pytest.warns(match="add a column confirmed"):
        assert len(hers(run(supports=["examples", "old.csv"]))) == 2
    assert hers(run("--label-column", "corrected", supports=["examples", "old.csv"])) == {"photos/fox/0.png": "owl"}
    Path("old.csv").write_text(f"path,label,probability,confirmed\n{rows.replace('owl', 'yes')}")
    assert hers(run(supports=["examples", "old.csv"])) == {"photos/fox/0.png": "fox"}


def test_an_accent_is_one_class_however_it_is_stored():
    Path("examples/fox").rename("examples/me\u0301duse")
    Path("more.csv").write_text("path,label\nphotos/fox/0.png,m\u00e9duse\n", encoding="utf-8")
    assert list(run(supports=["examples", "more.csv"])["label"]) == list(np.repeat(["m\u00e9duse", "owl", "pig"], 5))


def test_one_photo_is_a_query():
    assert run("--query", "photos/owl/1.png", "--review", "a.html")["label"].to_dict() == {"photos/owl/1.png": "owl"}


def test_turned_huge_and_hif_photos_are_labelled(monkeypatch):
    entries = struct.pack("<HHHIHHHHIII", 2, 274, 3, 1, 6, 0, 34853, 4, 1, 38, 0)
    below_the_sea = struct.pack("<HHHIIIii", 1, 6, 10, 1, 56, 0, -25, 10)
    exif = b"Exif\0\0II*\0" + struct.pack("<I", 8) + entries + below_the_sea
    owl = Image.open("photos/owl/0.png")
    owl.rotate(90).save("photos/dive.jpg", exif=exif, quality=100, subsampling=0)
    owl.resize((48, 48), Image.Resampling.NEAREST).save("photos/sheet.png")
    owl.save("photos/camera.HIF", "AVIF", quality=100, subsampling="4:4:4")  # Pillow goes by the content
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    assert set(run().loc[["photos/dive.jpg", "photos/sheet.png", "photos/camera.HIF"], "label"]) == {"owl"}


def test_a_corrected_photo_s_copy_moves_and_other_files_stay():
    run("--copy-to", "sorted")
    shutil.copy("photos/pig/0.png", "sorted/owl/hers.png")
    Path("sorted/fox/1.png").write_bytes(b"retouched")
    Path("photos/fox/2.png").unlink()
    Path("mine.csv").write_text("path,label\nphotos/fox/0.png,A: healthy\nphotos/fox/1.png,CON\n")
    run("--copy-to", "sorted", supports=["examples", "mine.csv"])
    assert Path("sorted/A_ healthy/0.png").exists() and Path("sorted/CON_/1.png").exists()
    assert not Path("sorted/fox/0.png").exists()
    assert all(Path("sorted", name).exists() for name in ("owl/hers.png", "fox/1.png", "fox/2.png"))


def test_a_burst_s_frames_do_not_vouch_for_each_other():
    random = np.random.default_rng(0)
    scenes = random.uniform(0, 255, (15, 4, 4, 3)).repeat(4, 1).repeat(4, 2).repeat(3, 0)
    frames = np.uint8((scenes + random.normal(0, 3, scenes.shape)).clip(0, 255))
    assert Classifier().fit(frames, np.repeat(NAMES, 15)).score() < 0.5  # the scenes are random


def test_a_later_support_overrules_and_each_file_keeps_its_label():
    shutil.copy("photos/fox/0.png", "photos/fox/twin.png")
    Path("elsewhere").mkdir()
    Path("elsewhere/a.csv").write_text("path,label\nphotos/fox/0.png,owl\ntwin.png,elk\nfox/1.png,pig\nfox/2.png,\n")
    Path("b.csv").write_text("file,kind,note\nphotos/fox/1.png,owl,x\n")
    table = run("--label-column", "kind", supports=["examples", "b.csv"])
    assert table.loc["photos/fox/1.png"].tolist()[:2] == ["owl", 1]
    Path("b.csv").write_text("file,label\nphotos/fox/1.png,owl\n")
    table = run(supports=["examples", "elsewhere/a.csv", "b.csv"])
    assert list(table.loc[[f"photos/fox/{name}.png" for name in (0, "twin", 1)], "label"]) == ["owl", "elk", "owl"]
    assert table.loc["photos/fox/2.png", "probability"] < 1


def test_a_photo_that_was_copied_or_moved_into_a_class_has_that_label():
    shutil.copy("photos/fox/0.png", "examples/owl/copied.png")
    shutil.move("photos/fox/1.png", "examples/pig/moved.png")
    table = run("--with-examples")
    assert table.loc["photos/fox/0.png"].tolist()[:2] == ["owl", 1]
    assert table.loc["examples/pig/moved.png"].tolist()[:2] == ["pig", 1] and len(table) == 14 + 8


def test_a_table_past_the_limit_of_examples_still_keeps_every_label(monkeypatch, capsys):
    (first := run()).assign(confirmed="yes").to_csv("labels.csv")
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
    assert cli.main(["suggest", "--query", "photos", "--count", "3", "--classes", "a,b", "--model", "conv4"]) == 0
    table = pd.read_csv("first.csv")
    assert list(table) == ["path", "label", "checksum"] and table["label"].isna().all()
    assert cli.main(["predict", "--support", "first.csv", "--query", "photos"]) == 1
    assert "No image has a label in first.csv" in capsys.readouterr().err
    table.assign(label=table["path"].str.split("/").str[1]).to_csv("first.csv", index=False)
    assert list(run(supports=["first.csv"])["label"]) == list(np.repeat(NAMES, 5))

    photos = sorted(Path("photos").glob("*/*"))
    classifier = Classifier().fit([photos[0], photos[5]], NAMES[:2])
    assert classifier.suggest(photos, 1)[0] >= 10
    assert sorted(classifier.suggest(photos * 2, 99)) == [number for number in range(15) if number not in (0, 5)]
