"""Deep, float, paged and huge images keep their meaning, in a set, a model and a classifier."""

import io

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageOps

import fslib
from fslib import InputError
from fslib.bench.datasets import deep, images
from fslib.cli import main

BLOB = np.exp(-((np.indices((16, 16)) - 8) ** 2).sum(0) / 40)
PEAKS = {"dim": 1000, "medium": 4000, "bright": 16000}
WRITERS = {
    "grey.tif": lambda path, x: tifffile.imwrite(path, np.uint16(x), compression="lzw"),
    "grey.png": lambda path, x: Image.fromarray(np.uint16(x)).save(path),
    "colour.png": lambda path, x: path.write_bytes(imagecodecs.png_encode(np.uint16(np.dstack([x] * 3)))),
    "planes.tif": lambda path, x: tifffile.imwrite(
        path, np.uint16([x] * 3), photometric="rgb", planarconfig="separate"
    ),
    "float.tif": lambda path, x: tifffile.imwrite(path, x / 1e7),
    "signed.tif": lambda path, x: tifffile.imwrite(path, np.int16(x - 1000)),
}


def cells(folder, kind="grey.tif", peaks=PEAKS):
    for name, peak in peaks.items():
        (folder / name).mkdir(parents=True)
        for number in range(3):
            WRITERS[kind](folder / name / f"{number}{kind}", peak * np.roll(BLOB, 2 * number, 0))
    return folder


def peaks_of(data):
    return [int(data.images[data.labels == number].max()) for number in range(len(data.classes))]


@pytest.mark.parametrize("kind", WRITERS)
def test_the_images_of_a_set_share_one_scale(tmp_path, kind):
    data = fslib.prepare(cells(tmp_path / "cells", kind), size=16)
    assert peaks_of(data) == pytest.approx([252, 16, 63], abs=4) and "share one scale" in data.summary()


def test_so_do_arrays_in_a_table():
    table = pd.DataFrame({"image": [np.uint16(peak * BLOB) for peak in PEAKS.values()], "label": list(PEAKS)})
    assert peaks_of(fslib.prepare(table, size=16)) == [249, 16, 62]


@pytest.mark.parametrize(
    ("kind", "mark", "tagged"),
    [(np.float32, -9999, False), (np.float32, np.nan, True), (np.float32, -3.4e38, False), (np.uint16, 65535, True)],
)
def test_no_data_is_black_and_no_part_of_the_scale(tmp_path, kind, mark, tagged):
    values = kind(3000 * BLOB)
    tifffile.imwrite(tmp_path / "whole.tif", values)
    values[:2] = mark
    tifffile.imwrite(tmp_path / "holed.tif", values, extratags=[(42113, "s", 0, str(mark))] * tagged)
    whole, holed = (images.decode(tmp_path / name, 16).astype(int) for name in ("whole.tif", "holed.tif"))
    assert not holed[:2].any() and np.abs(holed - whole)[2:].max() <= 3


def test_a_hot_pixel_does_not_darken_a_set():
    values = np.full((128, 128), 4000, np.uint16)
    values[0, 0] = 65535
    assert images.PLAIN.shared_by([values]).scale == (0, 4095)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_upright(orientation):
    values, exif = np.uint8(np.arange(12).reshape(3, 4) * 20), Image.Exif()
    tifffile.imwrite(file := io.BytesIO(), np.uint16(values) * 257, extratags=[(274, "H", 1, orientation)])
    exif[274] = orientation
    Image.fromarray(values).save(plain := io.BytesIO(), "PNG", exif=exif)
    assert np.array_equal(
        np.asarray(images.upright(file.getvalue()))[..., 0], ImageOps.exif_transpose(Image.open(plain))
    )


def stacks(folder, kind, **layout):
    """Only the second of five planes tells the class."""
    for name, level in {"dark": 40, "light": 200}.items():
        (folder / name).mkdir(parents=True)
        for number in range(2):
            planes = np.random.default_rng([level, number]).integers(0, 256, (5, 16, 16)).astype(kind)
            planes[1] = level + planes[1] // 16
            tifffile.imwrite(folder / name / f"{number}.tif", planes, photometric="minisblack", **layout)
    return folder


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
@pytest.mark.parametrize(("layout", "cause"), [({}, "5 pages of one size"), ({"planarconfig": "separate"}, "5 bands")])
def test_pages_and_bands_are_named_and_can_be_chosen(tmp_path, kind, layout, cause):
    folder = stacks(tmp_path / "set", kind, **layout)
    with pytest.raises(InputError, match=f"(?s){cause}.*--page"):
        fslib.prepare(folder)
    with pytest.raises(InputError, match="no page 6"):
        fslib.prepare(folder, page=6)
    assert peaks_of(fslib.prepare(folder, size=16, page=2)) == [55, 215]


def test_a_preview_is_no_page(tmp_path):
    Image.new("L", (32, 32), 90).save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("L", (8, 8))])
    assert images.decode(tmp_path / "a.tif", 16).min() == 90


def test_predict_reads_the_page_and_shows_it_for_review(tmp_path, capsys):
    folder = stacks(tmp_path / "set", np.uint16)
    command = ["predict", "--model", "conv4", "--support", str(folder), "--query", str(folder)]
    assert main(command) and "5 pages" in capsys.readouterr().err
    assert not main([*command, "--page", "2", "--review", str(tmp_path / "review.html")])
    assert "accuracy: 100%" in capsys.readouterr().err and "--page" in (tmp_path / "review.html").read_text()


def test_a_classifier_remembers_the_scale_of_its_examples(tmp_path):
    files = sorted(cells(tmp_path / "cells").glob("*/*"))
    classifier = fslib.Classifier("conv4")
    alone, together = classifier.embed(files[3:4]), classifier.embed(files)
    assert not np.allclose(alone, together[3], atol=0.01)
    classifier.fit(files, [file.parent.name for file in files]).save(tmp_path / "saved.safetensors")
    loaded = fslib.Classifier.load(tmp_path / "saved.safetensors")
    assert np.allclose(loaded.embed(files[3:4]), together[3], atol=1e-4) and loaded.score() == 1


def test_a_model_remembers_the_scale_and_the_fit_of_its_set(tiny, tmp_path):
    random = np.random.default_rng(0)
    files = [tmp_path / f"{number}.tif" for number in range(60)]
    for number, file in enumerate(files):
        tifffile.imwrite(file, random.integers(0, 200 * (number + 1), (16, 48), np.uint16))
    data = fslib.prepare(pd.DataFrame({"path": files, "label": np.arange(60) // 4}), size=16, fit="squeeze")
    model = fslib.train(tiny.but(dataset=data.name, method="prototype"))
    for loaded in (fslib.load_model(model.save(tmp_path / "model.safetensors")), fslib.load_model(model.folder)):
        assert (loaded.embed(files[5:6]) - model.features.vectors[5]).abs().max() < 0.01


def test_squeezing_keeps_what_cropping_warns_of_losing():
    strips = np.full((2, 64, 320), 150, np.uint8)
    strips[0, :, 5:70] = 20
    table = pd.DataFrame({"image": list(strips), "label": ["chipped", "good"]})
    with pytest.warns(UserWarning, match="most of 2 of the images, such as 80%.*--fit squeeze"):
        assert fslib.prepare(table).images.min() == 150
    assert fslib.prepare(table, fit="squeeze").images[0].min() <= 20


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["huge.jpg", "huge.png", "huge.tif"])
def test_our_limit_of_pixels_holds_in_place_of_pillows(tmp_path, monkeypatch, name):
    Image.new("L", (40, 40), 90).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert images.decode(tmp_path / name, 8).min() == 90 and Image.MAX_IMAGE_PIXELS == 100
    monkeypatch.setattr(deep, "MOST_PIXELS", 1599)
    with pytest.raises(InputError, match="40x40 is past the limit of 1599 pixels"):
        images.decode(tmp_path / name, 8)
