"""Folders as people and public data sets keep them. Each is read as its owner meant, or refused with the cause."""

import json
import re
import shutil
import warnings
import zlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import fslib
from fslib import InputError
from fslib.bench import semi
from fslib.bench.datasets import readers
from fslib.bench.semi import pool
from fslib.photos import inputs

ABC = ["ant", "bee", "cat"]


def write(root, files):
    """`files` maps paths to text. One with no text is an image of its own, or with a last slash a folder."""
    for name, text in files.items():
        path = root / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if text is not None:
            path.write_text(text, encoding="utf-8", newline="")
        elif not name.endswith("/"):
            pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (16, 16, 3), np.uint8)
            Image.fromarray(pixels).save(path, "PNG")
    return root


def images(pattern, names=ABC, count=2):
    return dict.fromkeys(pattern.format(c=name, i=f"{n}{i}") for n, name in enumerate(names) for i in range(count))


def table(header, line, names=ABC, count=2):
    return "\n".join([header, *images(line, names, count)]) + "\n"


def read(root, **stated):
    """The images of each class in each part of the source, the set, and all that the user was told."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = fslib.prepare(root, name="mine", size=16, **stated)
    counts = Counter(zip(data.classes["id"][data.labels], np.array(["train", "val", "test"])[data.parts], strict=True))
    return dict(counts), data, "\n".join([data.summary(), *(str(each.message) for each in caught)])


def each(names=ABC, **parts):
    return {(name, part): count for name in names for part, count in parts.items()}


FLAT, LABELS = images("images/{i}.png"), table("filename,label", "{i}.png,{c}")
SITES, SOUTH = images("north/{i}.png") | images("south/{i}.png"), table("", "south/{i}.png,{c},0.9")
PLANES, GTSRB = ["Cessna 172", "Cessna 208"], "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n"
VIA = "filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes"
DX = images("part_1/a{i}.png") | images("part_2/b{i}.png")
DX["metadata.csv"] = table("image_id,dx,age", "a{i},{c},50") + table("", "b{i},{c},50")
READ = {
    "Training and Testing": (
        images("Training/{c}/{i}.png") | images("Testing/{c}/{i}.png"),
        each(train=2, test=2),
        "pool",
    ),
    "base, val and novel": (
        images("base/{c}/{i}.png", ["ant"]) | images("val/{c}/{i}.png", ["bee"]) | images("novel/{c}/{i}.png", ["cat"]),
        {("ant", "train"): 2, ("bee", "val"): 2, ("cat", "test"): 2},
        "1/1/1",
    ),
    "classes numbered after their split": (
        images("train/{c}/{i}.png", ["train0", "train1"]) | images("test/{c}/{i}.png", ["test_0", "test_1"]),
        each(["train0", "train1"], train=2) | each(["test_0", "test_1"], test=2),
        "4 classes",
    ),
    "class lists that repeat the folders": (
        images("train/{c}/{i}.png", ABC[:2]) | images("test/{c}/{i}.png", ["cat"]) | {"test.txt": "cat\n"},
        each(ABC[:2], train=2) | each(["cat"], test=2),
        "not read: test.txt",
    ),
    "an archive's wrappers": (images("pets-main/pets/{c}/{i}.png"), each(train=2), "3 classes"),
    "a table beside a flat folder": (FLAT | {"labels.csv": LABELS}, each(train=2), "labels.csv"),
    "Kaggle": (
        images("train/{i}.png")
        | images("test/x{i}.png")
        | {"train.csv": LABELS, "sample_submission.csv": table("filename,label", "x{i}.png,ant")},
        each(train=2),
        "6 held out, with no label",
    ),
    "Hugging Face": (
        images("train/{i}.png")
        | images("test/{i}.png")
        | dict.fromkeys(["train/metadata.csv", "test/metadata.csv"], table("file_name,label", "{i}.png,{c}")),
        each(train=2, test=2),
        "metadata.csv",
    ),
    "Tiny ImageNet": (
        images("train/{c}/images/{i}.png")
        | images("val/images/v{i}.png")
        | images("test/images/t{i}.png")
        | {"val/val_annotations.txt": table("", "v{i}.png\t{c}\t0\t0\t9\t9"), "words.txt": "ant\temmet\nelk\tmoose\n"},
        each(train=2, val=2),
        r"ant \(emmet\)",
    ),
    "boxes in the class folders": (
        images("{c}/images/{i}.png") | {"ant/ant_boxes.txt": "00.png\t0\t0\t9\t9\n01.png\t0\t2\t9\t8\n"},
        each(train=2),
        "not read: ant/ant_boxes.txt",
    ),
    "CUB": (
        images("images/{c}/{i}.png") | {"classes.txt": "1 ant\n", "parts/parts.txt": "1 tail\n"},
        each(train=2),
        "not read: classes.txt",
    ),
    "more cells than headers": (
        FLAT | {"split/train.csv": table("filename, label, concept", "{i}.png,{c},3,3,3")},
        each(train=2),
        "train.csv",
    ),
    "backslashes": (
        images("images/{c}/{i}.png") | {"train.csv": table("filename,label", "{c}\\{i}.png,{c}")},
        each(train=2),
        "train.csv",
    ),
    "a no-break space": (
        FLAT | {"train.csv": LABELS.replace("ant", "red fox").replace("bee", "red\u00a0fox")},
        {("red fox", "train"): 4, ("cat", "train"): 2},
        "red fox",
    ),
    "an empty class in val alone": (
        images("train/{c}/{i}.png") | images("val/{c}/{i}.png", ABC[:2]) | {"val/cat/": None},
        each(train=2) | each(ABC[:2], val=2),
        "3 classes",
    ),
    "names beside the classes of train": (
        images("train/{c}/{i}.png", ["0", "e\u0301"]) | {"train/names.csv": "id,name\n0,fox\n\u00e9,owl\n7,elk\n"},
        each(["0", "e\u0301"], train=2),
        r"(?s)0 \(fox\), e\u0301 \(owl\).*match no class: '7'",
    ),
    "classes of subfolders": (images("{c}/trip {i}/1.png"), each(train=2), "each holds subfolders"),
    "Intel scenes, wrapped twice": (
        images("seg_train/seg_train/{c}/{i}.png")
        | images("seg_test/seg_test/{c}/{i}.png")
        | images("seg_pred/seg_pred/{i}.png"),
        each(train=2, test=2),
        "6 beside the split folders",
    ),
    "splits inside the classes": (
        images("{c}/train/{i}.png") | images("{c}/test/{i}.png"),
        each(train=2, test=2),
        "pool",
    ),
    "ids without extensions": (
        images("train/a{i}.png") | {"labels.csv": table("id,breed", "a{i},{c}")},
        each(train=2),
        "labels.csv",
    ),
    "a split column": (
        images("images/{i}.png")
        | images("images/x{i}.png")
        | {"all.csv": table("path,class,split", "images/{i}.png,{c},train") + table("", "images/x{i}.png,{c},test")},
        each(train=2, test=2),
        "all.csv",
    ),
    "paths from another computer": (
        FLAT | {"labels.csv": table("image,label", "C:\\Users\\me\\images\\{i}.png,{c}")},
        each(train=2),
        "labels.csv",
    ),
    "Caffe lists": (
        FLAT
        | images("images/x{i}.png")
        | {"train.txt": table("", "images/{i}.png {c}"), "val.txt": table("", "images/x{i}.png {c}")},
        each(train=2, val=2),
        "val.txt",
    ),
    "lists of paths, as in DTD": (
        images("images/{c}/{i}.png")
        | images("images/{c}/x{i}.png")
        | {"labels/train1.txt": table("", "{c}/{i}.png"), "labels/test1.txt": table("", "{c}/x{i}.png")},
        each(train=2, test=2),
        "test1.txt",
    ),
    "a phone's export with sidecars": (
        images("{c}/IMG_{i}.PNG")
        | dict.fromkeys(images("{c}/IMG_{i}.json"), "{}")
        | {"cover.png": None, "ant/clip.mov": "x"},
        each(train=2),
        "1 in no class folder",
    ),
    "a class called train": (
        images("{c}/{i}.png", ["bus", "car", "train"]),
        each(["bus", "car", "train"], train=2),
        "3 classes",
    ),
    "a table that skips an image": (
        FLAT | {"images/x.png": None, "labels.csv": LABELS},
        each(train=2),
        "1 not listed in labels.csv",
    ),
    "raw files among the photos": (
        images("{c}/{i}.png") | {"ant/1.CR2": "x"},
        each(train=2),
        "1 in a format that needs converting",
    ),
    "a table of fslib's own answers": (
        SITES | {"labels.csv": table("path,label,probability", "north/{i}.png,{c},0.9") + SOUTH},
        each(train=4),
        "looks like fslib's own guesses",
    ),
    "labels in JSON beside folders": (
        SITES | {"annotations.json": json.dumps({"images": [{"file_name": "north/00.png"}]})},
        each(["north", "south"], train=6),
        "annotations.json might hold labels",
    ),
    "a list whose labels end in numbers": (
        images("images/{i}.png", PLANES) | {"train.txt": table("", "images/{i}.png {c}", PLANES)},
        each(PLANES, train=2),
        "train.txt",
    ),
    "a list whose paths hold spaces": (
        images("{c}/{i}.png", ["red fox", "owl"])
        | {"train_list.txt": "red fox/00.png 0\nowl/10.png 1\n", "val_list.txt": "red fox/01.png 0\nowl/11.png 1\n"},
        each(["red fox", "owl"], train=1, val=1),
        "2 classes",
    ),
    "CVAT's untagged images": (images("{c}/{i}.png") | images("no_label/{i}.png"), each(train=2), "6 unlabelled"),
    "a class that may be a mark": (
        images("{c}/{i}.png", ["ant", "unknown"]),
        each(["ant", "unknown"], train=2),
        "unknown was read as a class",
    ),
    "masks in the class folders": (
        images("{c}/{c} ({i}).png") | images("{c}/{c} ({i})_mask.png"),
        each(train=2),
        "6 named as masks",
    ),
    "several labels in a cell": (
        FLAT | {"images/x.png": None, "train.csv": table("image,labels", "{i}.png,{c}") + "x.png,ant bee\n"},
        each(train=2) | {("ant bee", "train"): 1},
        "An image has one class.*'ant bee'",
    ),
    "Imagenette": (
        images("train/{c}/{i}.png")
        | images("val/{c}/{i}.png")
        | {
            "noisy_labels.csv": table("path,noisy_labels_0,noisy_labels_1,is_valid", "train/{c}/{i}.png,{c},{c},False")
            + table("", "val/{c}/{i}.png,{c},{c},True")
        },
        each(train=2, val=2),
        "3 classes",
    ),
    "Timelapse": (
        images("A/IMG_{i}.JPG")
        | images("B/IMG_{i}.JPG")
        | {
            "TimelapseData.csv": table("File,RelativePath,DeleteFlag,Species", "IMG_{i}.JPG,A,false,{c}")
            + table("", "IMG_{i}.JPG,B,false,{c}")
        },
        each(train=4),
        "TimelapseData.csv",
    ),
    "Vertex AI": (
        FLAT
        | images("images/x{i}.png")
        | {"import.csv": table("", "TRAIN,gs://b/images/{i}.png,{c}") + table("", "TEST,gs://b/images/x{i}.png,{c}")},
        each(train=2, test=2),
        "import.csv",
    ),
    "MMPreTrain": (
        images("train/{c}/{i}.png")
        | images("val/v{i}.png")
        | {
            "meta/train.txt": "".join(f"{c}/{n}{i}.png {n}\n" for n, c in enumerate(ABC) for i in (0, 1)),
            "meta/val.txt": "".join(f"v{n}{i}.png {n}\n" for n in range(3) for i in (0, 1)),
        },
        each(train=2, val=2),
        "3 classes",
    ),
    "Camtrap DP": (
        images("media/A/{i}.png")
        | images("media/B/x{i}.png")
        | {
            "media.csv": table("mediaID,deploymentID,filePath", "m{i},A,media/A/{i}.png")
            + table("", "n{i},B,media/B/x{i}.png"),
            "observations.csv": table("observationID,mediaID,scientificName", "o{i},m{i},{c}"),
        },
        each("AB", train=6),
        "observations.csv might hold labels",
    ),
    "ImageNet on Kaggle": (
        images("train/{c}/{i}.png")
        | images("val/val_{i}.png")
        | {"LOC_val_solution.csv": table("ImageId,PredictionString", "val_{i},{c} {i} 2 30 40")},
        each(train=2) | dict.fromkeys([(box, "val") for box in images("{c} {i} 2 30 40")], 1),
        "read as classes of their own: 'ant 00 2 30 40'",
    ),
    "Food-101": (
        images("images/{c}/{i}.png") | {"meta/test.txt": table("", "{c}/{i}", count=1)},
        each(train=1, test=1),
        "test.txt",
    ),
    "FGVC-Aircraft": (
        images("data/images/10{i}.png", PLANES)
        | images("data/images/20{i}.png", PLANES)
        | {
            f"data/images_variant_{x}.txt": table("", n + "{i} {c}", PLANES)
            for x, n in [("train", "10"), ("test", "20")]
        },
        each(PLANES, train=2, test=2),
        "images_variant_test.txt",
    ),
    "a numbered list of classes beside numbered images": (
        images("{c}/{i}.png") | {"classes.txt": "00 ant\n10 bee\n"},
        each(train=2),
        "not read: classes.txt",
    ),
    "ISIC": (
        images("Training_Input/ISIC_{i}.png", count=1)
        | {"GroundTruth.csv": "image,MEL,NV,UNK\nISIC_00,1.0,0.0,0.0\nISIC_10,0.0,1.0,0.0\nISIC_20,0.0,1.0,0.0\n"},
        {("MEL", "train"): 1, ("NV", "train"): 2},
        "GroundTruth.csv",
    ),
    "one-hot columns as typed by hand": (
        images("{i}.png", count=1) | {"a.csv": "image,ant,bee,note\n00,1,,\n10,,1.00E+00,\n20,0,TRUE,dark\n"},
        {("ant", "train"): 1, ("bee", "train"): 2},
        "a.csv",
    ),
    "flags that are no classes": (
        images("{c}/{i}.png") | {"about.csv": table("file,blurred,night", "{i}.png,0,0")},
        each(train=2),
        "class folders",
    ),
    "EcoTaxa's row of types": (
        FLAT | {"export.tsv": table("img_file_name\tcategory\tarea\tnote\n[t]\t[t]\t[f]\tmine", "{i}.png\t{c}\t9")},
        each(train=2),
        "export.tsv",
    ),
    "Label Studio's uploads": (
        FLAT | {"project.csv": table("id,image,label", "1,/data/upload/3/ab12cd{i}-{i}.png,{c}")},
        each(train=2),
        "project.csv",
    ),
    "rows with no split": (
        FLAT
        | {
            "import.csv": "TEST,gs://b/00.png,ant\nUNASSIGNED,gs://b/01.png,ant\nTEST,gs://b/10.png,bee\n"
            ",gs://b/11.png,bee\nTEST,gs://b/20.png,cat\ngs://b/21.png,cat\n"
        },
        each(train=1, test=1),
        "import.csv",
    ),
    "a split once more, resized": (
        images("train/{c}/{i}.png") | images("val/{c}/{i}.jpg") | images("val_pre/{c}/{i}.png"),
        each(train=2, val=2),
        "6 named as the images of val",
    ),
    "GTSRB": (
        images("Final_Training/Images/0000{c}/0.png", "012")
        | {f"Final_Training/Images/0000{n}/GT-0000{n}.csv": f"{GTSRB}0.png;9;9;1;1;8;8;{n}\n" for n in range(3)},
        each(["00000", "00001", "00002"], train=1),
        "3 classes",
    ),
}
REFUSED = {
    "class lists": (
        images("data/{c}/{i}.png") | {"splits/train.txt": "ant\n", "splits/test.txt": "bee\ncat\n"},
        "train.txt.*--labels none",
    ),
    "JSON": (
        images("images/{c}/{i}.png") | {"test.json": json.dumps({"class_names": ["cat"]})},
        "test.json.*filename,label",
    ),
    "several ones in a row": (
        FLAT | {"_classes.csv": table("filename,ant,bee,cat", "{i}.png,0,1,1")},
        "_classes.csv.*not one-hot",
    ),
    "a stray cell in a rare class's column": (
        FLAT | {"a.csv": "image,ant,bee,cat\n00,1,0,0\n01,1,0,x\n10,0,1,0\n11,0,1,0\n20,0,1,0\n21,0,0,1\n"},
        "line 3: the one-hot column cat holds 'x'",
    ),
    "one column of a one-hot table": (
        FLAT | {"a.csv": "image,label\n00.png,0.0\n10.png,1.0\n"},
        "0.0 and 1.0.*one-hot",
    ),
    "one class": (images("photos/{i}.png"), "1 class, 'photos'"),
    "a placeholder for the test images": (
        images("training/{c}/{i}.png") | images("testing/ant/x{i}.png"),
        "test part whose 6 images are all 'ant'.*placeholder",
    ),
    "a placeholder that is no class": (images("train/{c}/{i}.png") | images("test/unknown/{i}.png"), "placeholder"),
    "a packed download": ({"images.tar.gz": "x", "README": "x"}, "archives that fslib doesn't read: images.tar.gz"),
    "lists of sessions": (
        images("images/{c}/{i}.png") | {"index_list/session_1.txt": table("", "cub/images/{c}/{i}.png", ABC[:2])},
        "session_1.txt.*seems to hold a split",
    ),
    "Omniglot": (images("{c}/character1/{i}.png") | images("{c}/character2/{i}.png"), "same subfolders"),
    "Oxford Flowers": (
        images("jpg/{i}.png") | {"imagelabels.mat": "x", "setid.mat": "x"},
        "(?s)no class folders.*imagelabels.mat",
    ),
    "COCO": (images("train/{i}.png") | {"train/_annotations.coco.json": "{}"}, "(?s)no class folders.*coco.json"),
    "classes in the file names": (images("train/{c}.{i}.png"), "no class folders"),
    "masks beside the images": (images("images/{i}.png") | images("masks/{i}.png"), "images lies among other folders"),
    "CUB's own split": (
        images("images/{c}/{i}.png")
        | {"images.txt": table("", "{i} {c}/{i}.png"), "train_test_split.txt": table("", "{i} 0")},
        "train_test_split.txt",
    ),
    "a split in a workbook": (images("{c}/{i}.png") | {"splits.xlsx": "x"}, "splits.xlsx"),
    "tables that disagree": (
        FLAT | {"a.csv": LABELS, "b.csv": LABELS.replace("ant", "elk")},
        "'ant' in .*a.csv.*'elk' in .*b.csv",
    ),
    "a column of classes that no header tells": (DX, "metadata.csv.*dx, age.*--label-column"),
    "FiftyOne": (
        images("data/{i}.png") | {"labels.json": json.dumps({"classes": ABC, "labels": {"00": 0}})},
        "(?s)no class folders.*labels.json",
    ),
    "SageMaker's lists": (
        images("images/{c}/{i}.png") | {"validation.lst": table("", "{i}\t0\t{c}/{i}.png", count=1)},
        "validation.lst",
    ),
    "Oxford-IIIT Pet": (
        images("images/{c}_{i}.png")
        | images("annotations/trimaps/{c}_{i}.png")
        | {"annotations/test.txt": table("", "{c}_{i} 1 1 1")},
        "test.txt|names no class",
    ),
    "VGG Image Annotator": (
        FLAT | {"via.csv": table(VIA, '{i}.png,9,"{{""kind"":""{c}""}}",0,0,"{{}}","{{}}"')},
        "via.csv.*--label-column",
    ),
}


@pytest.mark.parametrize("name", READ)
def test_a_layout_is_read(tmp_path, name):
    files, counts, told = READ[name]
    found, _, text = read(write(tmp_path / "set", files))
    assert found == counts and re.search(told, text)


@pytest.mark.parametrize("name", REFUSED)
def test_a_layout_is_refused_with_its_cause(tmp_path, name):
    files, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        fslib.prepare(write(tmp_path / "set", files))


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + LABELS.replace("\n", "\r\n"),
        "sep=;\n" + LABELS.replace(",", ";"),
        LABELS.replace(",", "\t"),
        LABELS.replace("\n", "\n,\n\n"),
        "My labels, spring 2024\n,\n" + LABELS,
        table('"File Name" , "Label",', '"{i}.png", "{c}",'),
        table(",filename,label", "7,{i}.png,{c}"),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it_gives_the_clean_set(tmp_path, saved):
    clean, other = (read(write(tmp_path / "set", FLAT | {"labels.csv": text}))[1] for text in (LABELS, saved))
    assert other.digest == clean.digest and list(other.classes["id"]) == ABC


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "NaN", "unlabelled", "-1"])
def test_a_mark_in_a_table_is_no_class(tmp_path, mark):
    files = FLAT | images("images/x{i}.png") | {"labels.csv": LABELS + table("", "x{i}.png," + mark)}
    found, _, text = read(write(tmp_path / "set", files))
    assert found == each(train=2) and "6 unlabelled" in text
    assert ("was read as no label" in text) == (mark not in ("", "unlabelled"))


def test_what_the_user_states_settles_a_reading(tmp_path):
    root = write(tmp_path / "set", DX)
    assert read(root, label_column="dx")[0] == each(train=4)
    assert read(root, labels="none")[0] == each(["part_1", "part_2"], train=6)
    write(root, {"other.csv": table("thumbnail,original,label", "gone{i}.png,a{i}.png,x{c}")})
    stated = {"labels": "other.csv", "path_column": "original"}
    assert read(root, **stated)[0] == each(["xant", "xbee", "xcat"], train=2)
    with pytest.raises(InputError, match="has no column kind"):
        read(root, label_column="kind", **stated)


def test_a_column_without_a_header_is_stated_by_its_number(tmp_path):
    root = write(tmp_path / "set", images("{i}{c}.png") | {"list.csv": table("", "{i}{c}.png,site {i},{c}")})
    assert read(root, path_column=1, label_column=3)[0] == each(train=2)


def test_a_pattern_names_several_tables(tmp_path):
    files, counts, _ = READ["FGVC-Aircraft"]
    root = write(tmp_path / "set", files | {"data/images_family_train.txt": table("", "10{i} Cessna", PLANES)})
    assert read(root, labels="images_variant_*.txt")[0] == counts


def test_a_list_of_paths_in_class_folders_serves_as_a_support(tmp_path):
    root = write(tmp_path, images("images/{c}/{i}.png") | {"session_2.txt": table("", "images/{c}/{i}.png", count=1)})
    assert inputs.find_photos([root / "session_2.txt"], root / "images").supports[0].ids == ABC


def test_unreadable_images_are_skipped_only_when_asked(tmp_path):
    root = write(tmp_path / "set", images("{c}/{i}.png") | {"ant/empty.png": ""})
    with pytest.raises(InputError, match="(?s)--skip-unreadable.*empty.png"):
        read(root)
    found, _, text = read(root, skip_unreadable=True)
    assert found == each(train=2) and "empty.png" in text


def test_test_classes_stay_so_where_train_and_val_share_theirs(tmp_path):
    seen, unseen = list("abcdefghi"), list("xyz")
    files = images("train/{c}/{i}.png", seen) | images("val/{c}/{i}.png", seen) | images("test/{c}/{i}.png", unseen)
    assert read(write(tmp_path / "set", files))[1].samplers["test"].names == unseen


def test_copies_across_splits_are_counted(tmp_path):
    root = write(tmp_path / "set", images("train/{c}/{i}.png"))
    shutil.copytree(root / "train", root / "test")
    assert re.search("6 of the images are copies.*test.ant.00.png is a copy of", read(root)[2])


def test_a_second_folder_of_one_name_does_not_replace_the_first(tmp_path):
    first = fslib.prepare(write(tmp_path / "a" / "images", images("{c}/{i}.png")))
    with pytest.raises(InputError, match="--name"):
        fslib.prepare(write(tmp_path / "b" / "images", images("{c}/{i}.png", ["elk", "fox"])))
    assert fslib.load("images").digest == first.digest


def test_the_user_is_told_which_copy_is_in_use(tmp_path, monkeypatch):
    fslib.prepare(write(tmp_path / "pets", images("{c}/{i}.png")))
    write(tmp_path / "pets", {"ant/new.png": None})
    with pytest.warns(UserWarning, match="has changed since pets was prepared"):
        assert len(fslib.load("pets").labels) == 6
    monkeypatch.chdir(write(tmp_path, images("emoji/{c}/{i}.png")))
    with pytest.warns(UserWarning, match=r"Using the set emoji.*\./emoji"):
        assert len(fslib.load("emoji").classes) == 622
    assert len(fslib.load("./emoji").classes) == 3


def test_examples_to_predict_from_are_read_by_the_same_rule(tmp_path):
    files, _, _ = READ["Kaggle"]
    source = inputs.find_photos([write(tmp_path, files)], tmp_path).supports[0]
    assert Counter(source.ids) == dict.fromkeys(ABC, 2)


SPELLINGS = {"train": ["train", "Training", "base"], "val": ["val", "valid"], "test": ["test", "Testing", "novel"]}
STRAYS = ["notes.txt", "README.md", "Thumbs.db", "loose.png", "__MACOSX/._x.png", "scan.dcm"]


@settings(max_examples=15)
@given(st.data())
def test_every_image_is_used_or_reported_and_none_held_out_is_trained_on(tmp_path_factory, data):
    names = data.draw(st.lists(st.sampled_from([*ABC, "red fox", "=1+1", "Bär", "007"]), min_size=2, unique=True))
    parts = ["train", *data.draw(st.sets(st.sampled_from(["val", "test"])).map(sorted))]
    by_class, layout = data.draw(st.booleans()), data.draw(st.sampled_from(["folders", "one table", "a table a part"]))
    folder_of = {part: data.draw(st.sampled_from(SPELLINGS[part])) for part in parts}
    wrapper, truth, tables = data.draw(st.sampled_from(["", "download/"])), {}, {}
    for number, name in enumerate(names):
        for part in [parts[number % len(parts)]] if by_class else parts:
            for _ in range(data.draw(st.integers(3, 4))):
                folder = f"{folder_of[part]}/{name}" if layout == "folders" else "images"
                truth[f"{wrapper}{folder}/{len(truth)}.png"] = (name, part)
                if layout != "folders":
                    file = f"{wrapper}{'labels' if layout == 'one table' else folder_of[part]}.csv"
                    header, ending = (
                        ("filename,label,split\n", f",{part}") if layout == "one table" else ("filename,label\n", "")
                    )
                    tables[file] = tables.get(file, header) + f"{len(truth) - 1}.png,{name}{ending}\n"
    strays = {name: None if name.endswith(".png") else "words" for name in data.draw(st.sets(st.sampled_from(STRAYS)))}
    root = write(tmp_path_factory.mktemp("tree"), dict.fromkeys(truth) | tables | strays)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        source, prepared = readers.read(root), fslib.prepare(root, out=root.with_suffix(".set"), size=16)
        images_of = pool.load(semi.settings(dataset=prepared.folder, image_size=16))
    reported = [file for files in source.left_out.values() for file in files]
    present = [*truth, *(name for name in strays if name in ("loose.png", "scan.dcm"))]
    assert sorted([*source.files, *reported]) == sorted(str(root / name) for name in present)
    found = [truth[file.removeprefix(f"{root}/")] for file in source.files]
    assert len(found) == len(truth) and list(prepared.classes["id"][prepared.labels]) == [name for name, _ in found]
    trained = prepared.rows("train") if by_class else [*images_of.labelled, *images_of.unlabelled]
    assert all(found[row][1] == "train" for row in trained)
