"""Scientific images: TIFF pages and bands, 16 bits and floats, and the scale that brings their values to 8 bits."""

import io
from collections.abc import Iterable
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

SUFFIXES = (".tif", ".tiff", ".png", ".pgm", ".jp2")  # of files that may be deep
MOST_PIXELS = 200_000_000
OVERSHOOT = 0.25  # how far resampling may have pushed floats outside 0..1
NO_DATA = (-9999, -32768)  # the usual marks, for files that state none
CHOOSE = "Choose one with --page, of fslib prepare or fslib predict"

Range = tuple[float, float]


def check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise ValueError(f"{width}x{height} is past the limit of {MOST_PIXELS} pixels. Save it smaller.")


def read(file: str | Path | bytes, page: int | None) -> tuple[np.ndarray | None, int, int]:
    """A file's values where Pillow would lose some, or else None. Then the index of its page, and its orientation."""
    with io.BytesIO(file) if isinstance(file, bytes) else Path(file).open("rb") as stream:
        start = stream.read(26)
        stream.seek(0)
        if start.startswith(b"\x89PNG") and start[24:25] == b"\x10" and start[25:] != b"\0":  # 16 bits, not plain grey
            check_size(int.from_bytes(start[16:20]), int.from_bytes(start[20:24]))
            values = imagecodecs.png_decode(stream.read())
            return values[..., [0, 0, 0, 1]] if values.shape[2] == 2 else values, 0, 1
        if start[:4] not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
            return None, 0, 1
        with tifffile.TiffFile(stream) as tiff:
            return _from_tiff(tiff, page)


def _from_tiff(tiff: tifffile.TiffFile, number: int | None) -> tuple[np.ndarray | None, int, int]:
    first = tiff.pages.first
    check_size(first.imagewidth, first.imagelength)
    pages = [each.aspage() for each in tiff.pages if each.shape == first.shape]  # the others are previews
    has_alpha = bool({1, 2} & set(first.extrasamples))
    bands = first.samplesperpixel - has_alpha
    is_shown = bands in (1, 3) or (bands == 4 and first.photometric > 1)  # a fourth beside RGB, or CMYK
    count, kind = (len(pages), "pages of one size") if is_shown else (bands, "bands, and fslib shows 1 or 3")
    if len(pages) > 1 and not is_shown:
        raise ValueError(f"it has {len(pages)} pages of {bands} bands. Save the bands that you want.")
    if number is None and count > 1:
        raise ValueError(f"it has {count} {kind}. {CHOOSE}.")
    if (number or 1) > count:
        raise ValueError(f"it has no page {number}, only {count}.")

    page = pages[(number or 1) - 1 if is_shown else 0]
    mark = page.tags.valueof("GDAL_NODATA")
    if page.bitspersample <= 8 and is_shown and (bands == 1 or page.photometric > 1):
        return None, page.index, 1  # type: ignore[return-value]
    values = np.moveaxis(page.asarray(), page.axes.index("S"), -1) if "S" in page.axes else page.asarray()[..., None]
    if mark is not None and values.dtype != np.uint8:
        values = np.ma.masked_equal(values, float(mark))
    if page.photometric == 0 and values.dtype.kind == "u":  # white is zero
        values = 2**page.bitspersample - 1 - values
    chosen = ([0] * 3 if bands == 1 else [0, 1, 2]) + [-1] * has_alpha if is_shown else [(number or 1) - 1]
    return values[..., [0] if chosen == [0] * 3 else chosen], 0, int(page.tags.valueof("Orientation", 1))


def _measured(values: np.ndarray) -> np.ma.MaskedArray:
    """The colours, with a mask over the marks for no data."""
    colours = np.ma.masked_array(values[..., :3] if values.ndim == 3 else values)
    if values.dtype.kind in "if":
        plain = colours.data.astype(np.float64)
        colours = np.ma.masked_where(np.isin(plain, NO_DATA) | ~(np.abs(plain) < 1e30), colours)
    return colours


def extremes(values: np.ndarray) -> tuple[float, float, bool] | None:
    """The least and the greatest value but for a few hot pixels, and whether the values are whole numbers."""
    found = _measured(values).compressed()
    if not found.size:
        return None
    if values.dtype == np.uint16 and found.any() and not (found % 257).any():  # 8 bits that were saved as 16
        return 0, 2**16 - 1, True
    spare = found.size // 10_000
    low, high = np.partition(found, [spare, found.size - 1 - spare])[[spare, -1 - spare]]
    return float(low), float(high), values.dtype.kind != "f"


def scale_of(found: Iterable[tuple[float, float, bool] | None]) -> Range | None:
    """The values that become black and white, from some images' `extremes`. Files seldom state their range."""
    if not (known := [each for each in found if each]):
        return None
    lows, highs, are_whole = zip(*known, strict=True)
    low, high = min(lows), max(highs)
    if all(are_whole) and low >= 0 and high < 2**16:
        return 0, 2 ** next(bits for bits in (8, 10, 12, 14, 16) if high < 2**bits) - 1
    if low >= -OVERSHOOT and 1 / 16 <= high <= 1 + OVERSHOOT:
        return 0, 1
    if low >= 0 and 16 <= high <= 255:
        return 0, 255
    return 0 if 0 <= low < high / 4 else low, high


def eight_bits(values: np.ndarray, scale: Range | None) -> np.ndarray:
    """(H, W) or (H, W, C) values as uint8, by default on a scale of their own. No data is black."""
    low, high = scale or scale_of([extremes(values)]) or (0, 1)
    found = (np.ma.filled(_measured(values).astype(np.float64), low) - low) * 255 / ((high - low) or 1)
    if values.shape[2:] == (4,):  # transparency has its type's own range
        alpha = np.asarray(values[..., 3], np.float64)
        found = np.dstack(
            [found, alpha * 255 / (1 if alpha.max() <= 1 else 255 if alpha.max() <= 255 else alpha.max())]
        )
    return found.round().clip(0, 255).astype(np.uint8)
