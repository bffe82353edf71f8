import numpy as np
import pytest
from PIL import Image

from fslib import InputError
from fslib.datasets.images import decode, decode_all, image_files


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


@pytest.mark.parametrize("side", [11, 40])  # Pillow warns of the first size and refuses the second
def test_an_image_past_the_pixel_limit_is_refused(tmp_path, monkeypatch, side):
    Image.new("L", (side, side)).save(tmp_path / "huge.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(InputError, match=r"huge\.png.*limit of \d+ pixels"):
        list(decode_all([tmp_path / "huge.png"], 8))
