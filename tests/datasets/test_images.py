from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fslib import InputError
from fslib.bench.datasets.images import decode, decode_all, image_files


def palette_with_a_clear_colour():
    image = Image.new("P", (8, 8), 0)
    image.putpalette([10, 20, 30])
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.new("L", (8, 8), 90), "PNG", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "BMP", (255, 255, 255)),
        (Image.new("RGB", (8, 8), (204, 0, 51)).convert("P"), "GIF", (204, 0, 51)),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", (0, 255, 255)),
        (Image.fromarray(np.full((8, 8), 257 * 100, np.uint16)), "PNG", (100, 100, 100)),
        (Image.fromarray(np.full((8, 8), 257 * 100, np.uint16)), "TIFF", (100, 100, 100)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("RGBA", (8, 8), (255, 0, 0, 128)), "PNG", (255, 127, 127)),
        (Image.new("LA", (8, 8), (0, 0)), "PNG", (255, 255, 255)),
        (palette_with_a_clear_colour(), "PNG", (255, 255, 255)),
    ],
)
def test_an_image_is_read_as_a_viewer_shows_it(tmp_path, image, kind, expected):
    image.save(tmp_path / "any.JPEG", kind)
    assert image_files(tmp_path) == [str(tmp_path / "any.JPEG")]
    assert np.abs(decode(tmp_path / "any.JPEG", 4).astype(int) - expected).max() <= 1


def test_a_rotated_photo_equals_its_upright_twin(tmp_path):
    upright = Image.fromarray(np.random.default_rng(0).integers(0, 255, (12, 20, 3), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    assert np.array_equal(decode(tmp_path / "turned.png", 8), decode(np.asarray(upright), 8))


def test_every_unreadable_file_is_named_at_once(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    noise.save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:1500])
    (tmp_path / "empty.png").touch()
    with pytest.raises(InputError, match=r"(?s)Can't read 2 .*cut\.jpg.*empty\.png") as error:
        list(decode_all(sorted(tmp_path.glob("*.*")), 8))
    assert "good" not in str(error.value)


RAMP = np.linspace(0, 255, 256).reshape(16, 16).astype(np.uint8)


@pytest.mark.parametrize(
    "values", [(RAMP / 255).astype(np.float32), RAMP.astype(np.uint16) * 16, RAMP.astype(np.uint16) * 257]
)
def test_a_deep_tiff_keeps_its_contrast(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "scan.tif")
    assert np.abs(decode(tmp_path / "scan.tif", 16)[..., 0].astype(int) - RAMP).max() <= 1


def test_tensors_floats_and_channels_first_are_the_same_picture():
    picture = np.stack([RAMP, RAMP.T, 255 - RAMP], -1)
    for other in (picture / 255, picture.transpose(2, 0, 1), torch.from_numpy(picture).permute(2, 0, 1) / 255):
        assert np.array_equal(decode(other, 16), picture)
    with pytest.raises(InputError, match="no normalisation"):
        decode(picture / 64 - 2, 16)


def test_an_iphone_photo_is_read():
    assert decode(Path(__file__).with_name("red.heic"), 16).mean((0, 1)) == pytest.approx([200, 30, 30], abs=4)
