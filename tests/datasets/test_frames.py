"""A DataFrame or a file of arrays as a source, and the recipes that lead to the first."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fslib
from fslib import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
NUMBERS = np.array([0, 0, 1, 1, 2, 2])


def save(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(PIXELS[number]).save(path, "PNG")
    return path


def test_paths_arrays_and_pillow_images_give_one_set(tmp_path):
    files = [save(tmp_path / f"photos/{number}.png", number) for number in range(6)]
    tables = [{"Path": files}, {"image": list(PIXELS)}, {"image": [Image.fromarray(x) for x in PIXELS]}]
    sets = [fslib.prepare(pd.DataFrame(x | {"label": NUMBERS * 1.0}, index=[7] * 6), size=16) for x in tables]
    assert len({data.digest for data in sets}) == 1 and list(sets[0].classes["id"]) == ["0", "1", "2"]
    assert sets[0].files[:2] == ["0.png", "1.png"] and np.array_equal(fslib.load(sets[1].name).images, PIXELS)


def test_a_table_may_leave_labels_and_splits_open(tmp_path):
    files = [save(tmp_path / f"{number}.png", number) for number in range(6)]
    table = {
        "path": files,
        "label": [*"aabb", None, "unlabelled"],
        "split": ["TEST", None, "test", "", np.nan, "train"],
    }
    data = fslib.prepare(pd.DataFrame(table), "mine", size=16)
    assert list(data.parts) == [2, 0, 2, 0] and data.origin["unlabelled"] == [str(file) for file in files[4:]]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"file": ["a.png"], "label": ["a"]}, "column path or image.*file, label"),
        ({"path": ["a.png", None], "label": [*"ab"]}, "empty in the rows 1"),
        ({"path": ["a.png", "a.png"], "label": [*"ab"]}, "gives several to .*a.png"),
        ({"path": ["a.png", "b.png"], "label": [["a", "b"], "b"]}, "one class"),
        ({"path": ["a.png", "b.png"], "label": [*"ab"], "split": ["train", "fold 2"]}, "'fold 2' is no split"),
        ({"path": ["a.png", "b.png"], "label": [*"ab"]}, "(?s)Can't read 2 .*a.png"),
        ({"image": list(PIXELS), "label": "a"}, "reads as 1 class"),
    ],
)
def test_a_bad_table_names_the_cause(table, cause):
    with pytest.raises(InputError, match=cause):
        fslib.prepare(pd.DataFrame(table))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("all.npz", {"images": PIXELS, "labels": NUMBERS}),
        ("all.npz", {"arr_0": PIXELS.transpose(0, 3, 1, 2) / 255, "arr_1": np.eye(3)[NUMBERS]}),
        ("all.npz", {"x_train": PIXELS[:4], "y_train": NUMBERS[:4], "x_test": PIXELS[4:], "y_test": NUMBERS[4:, None]}),
        ("all.pkl", (PIXELS, list(NUMBERS))),
        (
            "all.pkl",
            {
                b"data": PIXELS,
                b"labels": list(NUMBERS + 5),
                b"filenames": [*"abcdef"],
                "class_to_idx": {"0": 5, "1": 6, "2": 7},
            },
        ),
    ],
)
def test_any_file_of_images_and_labels_is_read(tmp_path, name, content):
    (folder := tmp_path / "download").mkdir()
    np.savez(folder / name, **content) if name.endswith("npz") else (folder / name).write_bytes(pickle.dumps(content))
    for source in (folder, folder / name):
        data = fslib.prepare(source, "mine", size=16)
        assert np.array_equal(data.images, PIXELS) and list(data.classes["id"][data.labels]) == [*"001122"]
        assert list(data.parts[4:]) == [2 * ("x_test" in str(content))] * 2


@pytest.mark.parametrize(("test", "ids"), [([3, 3, 3, 4, 4, 4], "3 4"), ([0, 0, 0, 1, 1, 1], "test_0 test_1")])
def test_a_pickle_for_each_split_keeps_their_classes_apart(tmp_path, test, ids):
    (folder := tmp_path / "CIFAR_FS").mkdir()
    for split, labels in {"train": NUMBERS, "test": test}.items():
        pixels = PIXELS if split == "train" else 255 - PIXELS
        (folder / f"CIFAR_FS_{split}.pickle").write_bytes(pickle.dumps({"data": pixels, "labels": labels}))
    assert fslib.prepare(folder, size=16).samplers["test"].names == ids.split()


def test_arrays_that_leave_a_doubt_are_refused(tmp_path):
    np.savez(tmp_path / "two.npz", data=PIXELS, fine_labels=NUMBERS, coarse_labels=NUMBERS // 2)
    np.savez(tmp_path / "split.npz", data=PIXELS, labels=NUMBERS, test_rows=[0, 2])
    for name, cause in {
        "two": "one list of as many labels",
        "split": "one array called split, not as test_rows",
    }.items():
        with pytest.raises(InputError, match=cause):
            fslib.prepare(tmp_path / f"{name}.npz")


def test_the_recipes_read_what_fslib_refuses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes = ["a/abbey", "a/abbey", "a/arena/indoor", "a/arena/indoor", "b/barn", "b/barn"]
    media, seen = ["mediaID,filePath"], ["observationID,mediaID,scientificName"]
    for number, scene in enumerate(scenes):
        save(Path("scenes", scene, f"{number}.jpg"), number)
        save(Path("pets", f"{'cat' if number < 3 else 'dog'}.{number}.jpg"), number)
        save(Path(f"package/media/{number}.jpg"), number)
        media.append(f"m{number},media/{number}.jpg")
        seen.append(f"o{number},m{number},{'Vulpes' if number < 3 else 'Meles'}")
    Path("package/media.csv").write_text("\n".join(media))
    Path("package/observations.csv").write_text("\n".join(seen))
    Path("pets/test.json").write_text('["cat.0.jpg", "dog.5.jpg"]')
    for folder, cause in {
        "package": "a class for each image.*joined",
        "scenes": "by initial",
        "pets": "test.json",
    }.items():
        with pytest.raises(InputError, match=f"{cause}.*Recipes in docs/data.md"):
            fslib.prepare(folder)

    page = (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), {})
    assert list(fslib.load("species").classes["id"]) == ["Meles", "Vulpes"]
    assert list(fslib.load("places").classes["id"]) == ["abbey", "arena indoor", "barn"]
    assert list(fslib.load("cats-and-dogs").parts) == [2, 0, 0, 0, 0, 2]
