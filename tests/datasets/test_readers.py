"""Every layout, generated with images whose colour tells their class."""

import io
import os
import pickle

import numpy as np
import pytest
from PIL import Image

from fslib import InputError, prepare
from fslib.bench.datasets.classes import benchmarks

IDS = {
    part: benchmarks().query("dataset == 'tiered-imagenet' and split == @part").iloc[:2]
    for part in ("train", "val", "test")
}
COLOURS = {id_: (40 * i, 100, 250 - i) for i, id_ in enumerate(id_ for table in IDS.values() for id_ in table["id"])}
LABELS = [0, 1, 1, 0]


def pixels(part):
    return np.stack([np.full((16, 16, 3), COLOURS[IDS[part]["id"].iloc[label]], np.uint8) for label in LABELS])


def dump(path, content, protocol=2):
    path.write_bytes(pickle.dumps(content, protocol))


def png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def ravi(folder, part, ids, header="filename,label", row="{file},{id}", tables=".", end="\n"):
    rows = [row.format(file=f"{part}{i}.png", id=ids[label]) for i, label in enumerate(LABELS)]
    for inner in ("images", tables):
        (folder / inner).mkdir(exist_ok=True)
    for i, image in enumerate(pixels(part)):
        (folder / "images" / f"{part}{i}.png").write_bytes(png(image))
    (folder / tables / f"{part}.csv").write_bytes(end.join([header, *rows, ""]).encode())


def ravi_in_split(folder, part, ids):
    ravi(folder, part, ids, tables="split")


def ravi_from_a_spreadsheet(folder, part, ids):
    ravi(folder, part, ids, "\ufeffFileName; Label", '"{file}";{id} ', end="\r\n;\r\n\r\n")


def easyfsl(folder, part, ids):
    for i, (label, image) in enumerate(zip(LABELS, pixels(part), strict=True)):
        (folder / ids[label]).mkdir(exist_ok=True)
        (folder / ids[label] / f"{i}.JPEG").write_bytes(png(image))
    (folder / f"{part}.csv").write_text(
        "class_name,image_name\n" + "".join(f"{ids[y]},{i}\n" for i, y in enumerate(LABELS))
    )


def ren(folder, part, ids):
    content = {b"image_data": pixels(part), b"class_dict": {ids[0].encode(): [0, 3], ids[1].encode(): [1, 2]}}
    dump(folder / f"mini-imagenet-cache-{part}.pkl", content)


def learn2learn(folder, part, ids):
    content = {"image_data": pixels(part), "class_dict": {ids[0]: [0, 3], ids[1]: [1, 2]}}
    dump(folder / f"mini-imagenet-cache-{part.replace('val', 'validation')}.pkl", content, protocol=5)


def metaoptnet(folder, part, ids):
    content = {"data": pixels(part), "labels": [64 + y for y in LABELS], "catname2label": {ids[0]: 64, ids[1]: 65}}
    for name in ["train_phase_train", "train_phase_val", "train_phase_test"] if part == "train" else [part]:
        dump(folder / f"miniImageNet_category_split_{name}.pickle", content)


def tiered_png(folder, part, ids):
    dump(folder / f"{part}_images_png.pkl", [np.frombuffer(png(image), np.uint8)[:, None] for image in pixels(part)])
    dump(
        folder / f"{part}_labels.pkl",
        {"label_specific": np.array(LABELS), "label_specific_str": list(IDS[part]["names"])},
    )


def tiered_npz(folder, part, ids):
    np.savez(folder / f"{part}_images.npz", images=pixels(part)[..., ::-1])
    dump(folder / f"{part}_labels.pkl", {"label_specific": LABELS, "label_specific_str": list(IDS[part]["names"])})


def written(folder, writer):
    (folder := folder / "copy").mkdir()
    for part, table in IDS.items():
        writer(folder, part, list(table["id"]))
    return folder


@pytest.mark.parametrize(
    "writer",
    [ravi, ravi_in_split, ravi_from_a_spreadsheet, easyfsl, ren, learn2learn, metaoptnet, tiered_png, tiered_npz],
)
def test_every_layout_gives_the_same_set(tmp_path, writer):
    data = prepare(written(tmp_path, writer), size=16)
    assert dict(data.classes[["id", "split"]].to_numpy()) == {id_: part for part in IDS for id_ in IDS[part]["id"]}
    assert np.bincount(data.labels).tolist() == [2] * 6
    assert [tuple(image[0, 0]) for image in data.images] == [COLOURS[id_] for id_ in data.classes["id"][data.labels]]


def test_tiered_labels_without_names_keep_their_splits_apart(tmp_path):
    folder = written(tmp_path, tiered_npz)
    for part in IDS:
        dump(folder / f"{part}_labels.pkl", {"labels": LABELS})
    assert list(prepare(folder, size=16).classes["id"]) == ["test_0", "test_1", "train_0", "train_1", "val_0", "val_1"]


def test_an_archive_with_more_images_than_labels_is_refused(tmp_path):
    folder = written(tmp_path, tiered_npz)
    dump(folder / "val_labels.pkl", {"labels": LABELS[:3]})
    with pytest.raises(InputError, match="val_labels.pkl has 3 labels for 4 images"):
        prepare(folder, size=16)


@pytest.mark.parametrize(("name", "train_classes"), [("cifar-fs", 64), ("fc100", 60)])
def test_torchvisions_cifar_100(tmp_path, name, train_classes):
    names = sorted(benchmarks().query("dataset == 'cifar-fs'")["id"])
    (root := tmp_path / "data" / "cifar-100-python").mkdir(parents=True)
    planes = np.stack([np.repeat([label, 7, 200], 1024) for label in range(100)]).astype(np.uint8)
    dump(root / "meta", {"fine_label_names": names})
    for part in ("train", "test"):
        dump(root / part, {"data": planes, "fine_labels": list(range(100))})
    data = prepare(tmp_path / "data", name)
    assert data.images.shape == (200, 32, 32, 3) and len(data.samplers["train"].classes) == train_classes
    assert data.images[:, 5, 9].tolist() == [[label, 7, 200] for label in data.labels]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n<!DOCTYPE html><title>Google Drive</title>", "val.pkl.*a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "val.pkl.*Git LFS pointer"),
        (pickle.dumps({"image_data": np.zeros(99)})[:-40], "Can't load"),
        (pickle.dumps([1]), "should hold one array of images"),
    ],
)
def test_a_file_that_is_not_the_data_says_what_it_is(tmp_path, home, content, message):
    folder = written(tmp_path, ren)
    (folder / "mini-imagenet-cache-val.pkl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepare(folder)
    assert not list(home.rglob("*.npy"))


def test_a_pickle_that_calls_a_function_is_not_executed(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    folder = written(tmp_path, ren)
    dump(folder / "mini-imagenet-cache-val.pkl", MakesAFolder())
    with pytest.raises(InputError, match="mkdir, and only arrays and containers"):
        prepare(folder)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\n", "val.csv.*the header filename,label"),
        (b"filename,label\n", "no rows"),
        (b"filename,label\n,x\n", "an empty cell .line 2"),
        (b"filename,label\ngone.png,x\n", "gone.png"),
        ("filename,label\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_split_table_names_the_cause(tmp_path, content, message):
    folder = written(tmp_path, ravi)
    (folder / "val.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepare(folder)
