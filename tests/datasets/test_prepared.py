import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fslib import InputError, load, prepare
from fslib.bench.datasets.classes import benchmarks
from fslib.bench.datasets.images import decode


def splits(data):
    return {split: sorted(table["id"]) for split, table in data.classes.groupby("split")}


def test_class_folders_are_split_by_class(tmp_path, write_classes):
    data = prepare(write_classes(tmp_path / "my pets"), size=16)
    assert (data.name, data.images.shape, data.layout) == ("my-pets", (128, 16, 16, 3), "class folders")
    assert {split: len(ids) for split, ids in splits(data).items()} == {"train": 6, "val": 5, "test": 5}
    assert np.array_equal(load("my-pets").images, data.images)


def test_each_row_knows_its_file(tmp_path, write_classes):
    folder = write_classes(tmp_path / "set" / "train", ["bär", "cat"], count=2).parent
    data = prepare(folder, size=16)
    assert data.files == ["train/bär/0.png", "train/bär/1.png", "train/cat/0.png", "train/cat/1.png"]
    assert np.array_equal(data.images, [decode(folder / file, 16) for file in data.files])
    np.savez(data.folder / "labels.npz", labels=data.labels, parts=data.parts)  # as older releases wrote it
    assert load("set").files is None and load("set").digest == data.digest


def test_stray_files_change_nothing(tmp_path, write_classes):
    folder = write_classes(tmp_path / "set", ["cat", "dog"])
    clean = load(folder)
    for stray in (".ipynb_checkpoints", "__MACOSX", "cat/.ipynb_checkpoints"):
        shutil.copytree(folder / "dog", folder / stray)
    for stray in (".DS_Store", "cat/._0.jpg", "cat/Thumbs.db", "cat/notes.log", "README.md"):
        (folder / stray).write_text("no image")
    assert load(folder).digest == clean.digest and load(folder).folder == clean.folder


def test_a_changed_folder_is_prepared_again(tmp_path, write_classes):
    folder = write_classes(tmp_path / "set", ["cat", "dog"])
    assert len(load(folder).labels) == 16
    (folder / "cat" / "0.png").unlink()
    assert len(load(folder).labels) == 15
    (folder / "names.csv").write_text("ID;Name\r\ncat;house cat\r\n", encoding="utf-8-sig")
    assert list(load(folder).classes["names"]) == ["house cat", "dog"]


def test_given_splits_are_kept(tmp_path, write_classes):
    for part, names in {"Train": ["ant", "bee"], "validation": ["cat"], "test": ["dog"]}.items():
        write_classes(tmp_path / "set" / part, names)
    assert splits(load(tmp_path / "set")) == {"train": ["ant", "bee"], "val": ["cat"], "test": ["dog"]}
    write_classes(tmp_path / "set" / "test", ["bee"])
    with pytest.raises(InputError, match="more than one split holds 'bee'"):
        load(tmp_path / "set")


@pytest.mark.parametrize(
    ("benchmark", "name", "sizes"),
    [("mini-imagenet", None, [64, 16, 20]), ("cifar-fs", "cifar-fs", [64, 16, 20]), ("fc100", "fc100", [60, 20, 20])],
)
def test_a_benchmark_split_by_image_is_pooled_and_split_by_class(tmp_path, write_classes, benchmark, name, sizes):
    table = benchmarks().query("dataset == @benchmark")
    for part in ("train", "val"):
        write_classes(tmp_path / "copy" / part, table["id"], count=1)
    data = prepare(tmp_path / "copy", name, size=16)
    assert data.name == benchmark and set(np.bincount(data.labels)) == {2}
    assert [len(splits(data)[split]) for split in ("train", "val", "test")] == sizes
    assert splits(data) == {split: sorted(rows["id"]) for split, rows in table.groupby("split")}


def test_other_classes_cannot_pass_for_a_benchmark(tmp_path, write_classes):
    with pytest.raises(InputError, match="not the 100 classes of mini-imagenet.*Extra: cat"):
        prepare(write_classes(tmp_path / "set", ["cat", "dog"]), "mini-imagenet")


def test_missing_and_empty_folders_are_named(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        load(tmp_path / "nowhere")
    (tmp_path / "set").mkdir()
    with pytest.raises(InputError, match="set has no class folders"):
        load(tmp_path / "set")
    (tmp_path / "set" / "cat").mkdir()
    with pytest.raises(InputError, match="at least 1 image.*cat"):
        load(tmp_path / "set")
    with pytest.raises(InputError, match="Did you mean 'mini-imagenet'"):
        load("miniimagenet")
    with pytest.raises(InputError, match="fslib prepare mini-imagenet"):
        load("mini-imagenet")


def test_a_broken_image_leaves_the_older_set_whole(tmp_path, write_classes, home):
    folder = write_classes(tmp_path / "set", ["cat", "dog"])
    digest = prepare(folder).digest
    (folder / "dog" / "3.png").write_bytes(b"")
    with pytest.raises(InputError, match="3.png"):
        prepare(folder)
    assert load("set").digest == digest and not list(home.rglob("*.partial"))


def test_prepare_never_replaces_the_users_files(tmp_path, write_classes):
    folder = write_classes(tmp_path / "set", ["cat", "dog"])
    with pytest.raises(InputError, match="new or empty folder"):
        prepare(folder, out=folder)
    with pytest.raises(InputError, match="can't name a set"):
        prepare(folder, name="../elsewhere")
    assert len(list(folder.rglob("*.png"))) == 16


def test_a_set_from_a_newer_fslib_is_refused(tmp_path, write_classes):
    record = prepare(write_classes(tmp_path / "set", ["cat", "dog"])).folder / "set.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        load("set")


def test_where_a_set_in_use_cannot_be_renamed_it_is_kept(tmp_path, write_classes, monkeypatch):
    """So it is on Windows, while a file is memory-mapped."""
    first = prepare(write_classes(tmp_path / "pets"), size=16)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "rename", refuse)
    with pytest.raises(InputError, match="has pets open"):
        prepare(tmp_path / "pets", size=32)
    assert load("pets").digest == first.digest


@pytest.mark.parametrize("name", ["set.json", "labels.npz", "images.npy"])
def test_a_damaged_set_is_named_and_a_folders_own_copy_is_made_again(tmp_path, write_classes, name):
    stored, implicit = prepare(write_classes(tmp_path / "pets", count=1)), load(tmp_path / "pets")
    for data in (stored, implicit):
        (data.folder / name).unlink()
        (data.folder / name).write_bytes(b"cut")
    with pytest.raises(InputError, match=f"{name} is damaged"):
        load("pets")
    assert load(tmp_path / "pets").digest == implicit.digest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": ["a", "b"]}, r"labels must have shape \(3,\)"),
        ({"features": np.full((3, 2), np.nan)}, "NaN or infinity in 3 rows"),
        ({"split": ["train", "train", "later"]}, "'later'"),
        ({"labels": np.array(["a", "b", "c"], object)}, "dtype=str"),
    ],
)
def test_ready_features_keep_their_split_or_say_what_is_wrong(tmp_path, change, message):
    arrays = {"features": np.eye(3), "labels": ["a", "b", "c"], "split": ["test", "val", "train"]}
    np.savez(tmp_path / "mine.npz", **arrays)
    assert list(prepare(tmp_path / "mine.npz").classes["split"]) == arrays["split"]
    np.savez(tmp_path / "mine.npz", **arrays | change)
    with pytest.raises(InputError, match=message):
        prepare(tmp_path / "mine.npz")


def test_tiny_tiered_takes_the_shared_classes_with_tiered_imagenets_split(tmp_path, write_classes):
    tiered = benchmarks().query("dataset == 'tiered-imagenet'").groupby("split")["id"]
    ids = [
        id_ for split, count in {"train": 61, "val": 17, "test": 45}.items() for id_ in tiered.get_group(split)[:count]
    ]
    data = prepare(write_classes(tmp_path / "tiny" / "train", [*ids, "n00000001"], count=1).parent, name="tiny-tiered")
    assert [len(sampler.classes) for sampler in data.samplers.values()] == [61, 17, 45]
    assert "1 of classes that tiered-ImageNet lacks" in data.summary()
