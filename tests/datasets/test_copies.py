"""No figure rests on a copy of a training image."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fslib
from fslib import semi
from fslib.bench.datasets import twins

pytestmark = pytest.mark.filterwarnings("ignore:.*are copies")


def scene(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((64, 64), Image.Resampling.BICUBIC)


def resaved(image, quality=60):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def prepared(rows, **more):
    return fslib.prepare(pd.DataFrame(rows, columns=["image", "label", "split"]), size=32, **more)


def originals(classes=3, count=10, split="train"):
    return [(scene(100 * c + i), f"class {c:02}", split) for c in range(classes) for i in range(count)]


def pool_of(data, **more):
    return semi.load(semi.settings("demo", dataset=data.name, **more))


@pytest.mark.parametrize(
    "change", [lambda x: x, resaved, lambda x: x.resize((40, 40)), lambda x: resaved(x.resize((150, 150)))]
)
def test_copies_of_real_images_are_found_and_nothing_else(change):
    drawings = [Image.fromarray(x).resize((64, 64)) for x in fslib.load("fashion-mnist-sample").images[::30]]
    pictures = [np.asarray(x.resize((32, 32))) for x in (*drawings, *map(change, drawings))]
    found, count = twins.find(pictures, np.zeros(len(pictures), int)), len(drawings)
    assert (found[:count] == np.arange(count)).all() and (found[count:] == np.arange(count)).mean() > 0.97


def test_pictures_of_a_fixed_camera_are_no_copies_of_each_other():
    random, part = np.random.default_rng(0), np.asarray(scene(0), float) / 2 + 60
    shots = [np.uint8(part + random.normal(0, 2, (8, 8, 1)).repeat(8, 0).repeat(8, 1)) for _ in range(40)]
    assert twins.find([*shots, shots[3]], np.zeros(41, int)).tolist() == [*range(40), 3]


def test_twins_stay_on_one_side_of_our_split():
    rows = originals()
    pool = pool_of(prepared(rows + [(resaved(image), *rest) for image, *rest in rows]))
    sides = [set(rows % 30) for rows in (pool.val, pool.test, np.concatenate([pool.labelled, pool.unlabelled]))]
    assert [len(side) for side in sides] == [3, 6, 21] and len(set.union(*sides)) == 30


def test_copies_in_the_sources_test_part_are_left_out_and_the_table_says_so(tmp_path):
    rows = originals()
    new = [(scene(1000 + i), f"class {i % 3:02}", "test") for i in range(6)]
    data = prepared(rows + new + [(resaved(image), label, "test") for image, label, _ in rows[::6]])
    s = semi.settings("demo", dataset=data.name, steps=1, method="cnn", image_size=16)
    results = fslib.Results(tmp_path / "out")
    (score,) = semi.measure(s.but(seeds=1))
    assert list(score.predictions["image"]) == list(range(30, 36))
    results.add("scuttle", score)
    fslib.report.redraw(results, results.folder)
    assert "5 test images were left out as copies" in next(results.folder.glob("scuttle-*.md")).read_text()


def test_a_test_part_of_copies_gives_way_to_one_that_is_not_trained_on():
    rows = originals()
    data = prepared(rows + [(resaved(image), label, "test") for image, label, _ in rows])
    with pytest.warns(UserWarning, match="Nearly all test images"):
        pool = pool_of(data)
    assert len(pool.test) == 6 and pool.test.max() < 30 and not {*pool.test} & {*pool.labelled, *pool.unlabelled}


def test_a_resaved_test_image_is_not_trained_on_without_its_label(tmp_path):
    data = prepared(originals())
    (inbox := tmp_path / "inbox").mkdir()
    scene(999).save(inbox / "new.jpg")
    originals()[pool_of(data).test[0]][0].resize((48, 48)).save(inbox / "old.jpg")
    with pytest.warns(UserWarning, match="1 unlabelled images are copies"):
        assert list(pool_of(data, unlabelled=inbox).unlabelled) == [30]


def test_no_episode_holds_a_copy_unless_the_set_is_a_known_one(tiny):
    splits = ["train", "val", "test"]
    rows = [(image, label, splits[int(label[-2:]) // 5]) for image, label, _ in originals(15, 5)]
    rows += [(resaved(rows[0][0]), "class 14", "test"), (resaved(rows[70][0]), "class 14", "test")]
    s = tiny.but(dataset=prepared(rows).name, method="prototype", n_query=4, train_queries=4)
    (score,) = fslib.measure(s)
    assert set(score.predictions["image"]) == set(range(50, 75)) and score.row["settings"]["copies_left_out"] == 2
    assert "copies_left_out" not in fslib.evaluate(fslib.train(s), split="val").row["settings"]
    assert not len(prepared(rows, name="svhn").copies("test"))
