"""Pictures as a viewer shows them: upright, in 8-bit RGB, with transparency on white."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps

from fslib.bench.datasets.tree import scan
from fslib.errors import InputError

pi_heif.register_heif_opener()

Picture = str | Path | bytes | np.ndarray | Image.Image  # or a tensor, or an open file
CHANNELS = (1, 3, 4)
OVERSHOOT = 0.25  # how far resampling may have pushed floats outside 0..1
TURNS = dict(  # by EXIF orientation
    enumerate(
        ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"], 2
    )
)


def image_files(folder: Path) -> list[str]:
    """The image files in a folder and below it, sorted. Strings take a third of the memory of paths."""
    return scan(folder).all_images()


def decode(picture: Picture, size: int) -> np.ndarray:
    """The central square of a picture, as (size, size, 3) uint8."""
    return np.asarray(ImageOps.fit(upright(picture), (size, size), Image.Resampling.BICUBIC))


def as_list(images: Any, may_be_grey: bool) -> list[Picture]:
    """`may_be_grey` says whether an array of shape (3, H, W) can be three grey images, and not one in colour."""
    if isinstance(images, str | Path):
        raise InputError(f"Give a list of images, not the one path {images}.")
    shape = tuple(getattr(images, "shape", ()))
    is_colour = len(shape) == 3 and (shape[2] in CHANNELS or (shape[0] in CHANNELS and not may_be_grey))
    if isinstance(images, Image.Image | bytes | io.IOBase) or len(shape) == 2 or is_colour:
        raise InputError("Give a list of images. This is a single one: write [image].")
    if hasattr(images, "samples"):
        raise InputError("Of an ImageFolder, give the paths: [path for path, _ in folder.samples].")
    return list(map(_as_picture, images))


def _as_picture(item: Any) -> Picture:
    if isinstance(item, io.TextIOBase):
        raise InputError('An image file must be opened in binary mode, as in open(path, "rb").')
    if isinstance(item, io.IOBase) or hasattr(item, "read"):
        if item.seekable():
            item.seek(0)  # as Pillow does
        return item.read()
    return Path(item).expanduser() if isinstance(item, str | os.PathLike) else item


def squeezed(image: Image.Image, size: int) -> Image.Image:
    return image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3)


def squeeze(picture: Picture, size: int) -> np.ndarray:
    """A whole picture squeezed square, as (size, size, 3) uint8."""
    return np.asarray(squeezed(upright(picture, 2 * size), size))


def upright(picture: Picture, enough: int | None = None) -> Image.Image:
    """A picture in RGB. A large JPEG is decoded at a fraction of its size, if `enough` pixels a side will do."""
    if isinstance(picture, Image.Image):
        return _as_seen(picture)
    if not isinstance(picture, str | Path | bytes):
        return _as_seen(_from_array(picture))
    try:
        with Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture) as image:
            if enough:
                image.draft(None, (enough, enough))
            return _as_seen(image)
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        name = "the bytes" if isinstance(picture, bytes) else str(picture)
        raise InputError(f"{name}: {error}") from error


def decode_all(pictures: Iterable[Picture], size: int) -> Iterator[np.ndarray]:
    return read_all(pictures, lambda picture: decode(picture, size))


def attempts(pictures: Iterable[Picture], read: Callable[[Picture], np.ndarray]) -> Iterator[np.ndarray | str]:
    """Each picture as it is read, in order. In place of a file that can't be read comes a text that names it."""

    def attempt(number: int, picture: Picture) -> np.ndarray | str:
        try:
            return read(picture)
        except InputError as error:
            if isinstance(picture, str | Path):
                return str(error)
            raise InputError(f"Can't read image number {number}: {error}") from error

    remaining, done = iter(pictures), 0
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        while chunk := list(islice(remaining, 256)):
            yield from pool.map(attempt, range(done, done + len(chunk)), chunk)
            done += len(chunk)


def read_all(pictures: Iterable[Picture], read: Callable[[Picture], np.ndarray]) -> Iterator[np.ndarray]:
    """Read the pictures in order. At the end, one error names every file that could not be read."""
    failures = []
    for outcome in attempts(pictures, read):
        if isinstance(outcome, str):
            failures.append(outcome)
        elif not failures:
            yield outcome
    if failures:
        advice = "Mend or remove them. For a data set, skip_unreadable (--skip-unreadable) leaves them out"
        raise InputError("\n  ".join([f"Can't read {len(failures)} of the images. {advice}:", *failures]))


def unreadable(files: list[str]) -> dict[str, str]:
    """The files that can't be decoded, each with a text that names it and the cause."""
    outcomes = zip(files, attempts(files, lambda file: np.asarray(upright(file, 16))), strict=True)
    return {file: outcome for file, outcome in outcomes if isinstance(outcome, str)}


def _from_array(array: Any) -> Image.Image:
    if hasattr(array, "detach"):  # a tensor
        array = (array.float() if array.is_floating_point() else array).detach().cpu().numpy()
    if not isinstance(array, np.ndarray):
        raise InputError(
            f"an image is a path, bytes, a Pillow image, an array or a tensor, not {type(array).__name__}."
        )
    if array.ndim == 3 and array.shape[0] in CHANNELS and array.shape[2] not in CHANNELS:
        array = array.transpose(1, 2, 0)
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNELS)
    if not has_image_shape or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            "an array must be numbers of shape (height, width), with 1, 3 or 4 channels first or last, "
            f"not {array.dtype} {array.shape}."
        )
    if array.dtype.kind in "if" and not (np.isfinite(array).all() and array.min() >= -OVERSHOOT):
        raise InputError(
            f"its values run from {array.min():.3g} to {array.max():.3g}. Give 0..1 or 0..255, with no normalisation."
        )
    return Image.fromarray(_eight_bits(array[..., 0] if array.shape[2:] == (1,) else array))


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Values of any type as uint8. Files seldom state the range that they use, so the values must tell it."""
    if values.dtype == np.uint8:
        return values
    is_whole = values.dtype.kind in "ui"
    values = values.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    if not is_whole and low >= -OVERSHOOT and high <= 1 + OVERSHOOT:
        low, high = 0, 1
    elif is_whole and low >= 0 and high < 2**16:
        is_widened = not (values % 257).any()  # 8 bits that were saved as 16
        depth = next(bits for bits in (8, 10, 12, 14, 16) if high < 2**bits)
        low, high = 0, 2 ** (16 if is_widened else depth) - 1
    elif low >= 0 and 16 <= high <= 255:
        low, high = 0, 255
    scaled = (values - low) * 255 / ((high - low) or 1)
    return np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8)


def _as_seen(image: Image.Image) -> Image.Image:
    is_deep_colour = "RGB;16" in str(getattr(image, "tile", ""))
    image.load()  # which turns a TIFF upright
    if turn := TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1)):
        image = image.transpose(Image.Transpose[turn])  # `exif_transpose` would also rewrite the EXIF, which can fail
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to black or white
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    elif is_deep_colour and np.asarray(image).max() < 16:  # 12 bits in 16, of which Pillow keeps the upper byte
        image = image.point(lambda value: value * 17)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
