"""Pictures as a viewer shows them: upright, in 8-bit RGB, with transparency on white."""

import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fslib.bench.datasets import deep
from fslib.bench.datasets.tree import HEIF, scan
from fslib.errors import InputError

with suppress(ImportError):  # an extra, since its wheels are under the GPL
    import pillow_heif

    pillow_heif.register_heif_opener()

Outcome = TypeVar("Outcome")
Picture = str | Path | bytes | np.ndarray | Image.Image  # or a tensor, or an open file
CHANNELS = (1, 3, 4)
TURNS = dict(  # by EXIF orientation
    enumerate(
        ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"], 2
    )
)
_pillows_limit = threading.Lock()


@dataclass(frozen=True)
class Reading:
    """Which `page` of a TIFF is meant, from 1, and the `scale` of deep images. Without one, each has its own."""

    page: int | None = None
    scale: deep.Range | None = None

    def __post_init__(self) -> None:
        if self.page is not None and (not isinstance(self.page, int | np.integer) or self.page < 1):
            raise InputError(f"page counts from 1, so it can't be {self.page!r}.")

    @classmethod
    def of(cls, record: dict[str, Any]) -> Self:
        """As a set, a model or a classifier remembers it."""
        return cls(record.get("page"), record.get("scale"))

    def shared_by(self, pictures: Iterable[Any]) -> Self:
        """With one scale for the deep ones among some pictures, unless it has a scale."""
        if self.scale is not None:
            return self

        def extremes(picture: Picture) -> tuple[float, float, bool] | None:
            found = _opened(picture, self.page, deep_only=True)
            return deep.extremes(found) if isinstance(found, np.ndarray) else None

        found = attempts(filter(may_be_deep, pictures), extremes)
        return replace(self, scale=deep.scale_of(each for each in found if not isinstance(each, str)))


PLAIN = Reading()


def may_be_deep(picture: Any) -> bool:
    if isinstance(picture, str | Path):
        return str(picture).lower().endswith(deep.SUFFIXES)
    return not callable(picture) and not str(getattr(picture, "dtype", "")).endswith("uint8")


def image_files(folder: Path) -> list[str]:
    """The image files in a folder and below it, sorted. Strings take a third of the memory of paths."""
    return scan(folder).all_images()


def decode(picture: Picture, size: int) -> np.ndarray:
    """The central square of a picture, as (size, size, 3) uint8."""
    return square(picture, size)[0]


def square(picture: Picture, size: int, fit: str = "crop", reading: Reading = PLAIN) -> tuple[np.ndarray, float]:
    """A picture as (size, size, 3) uint8, by `crop` or `squeeze`, and the share of it that is kept."""
    if fit == "squeeze":
        return np.asarray(squeezed(upright(picture, 2 * size, reading), size)), 1.0
    image = upright(picture, None, reading)
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)), min(image.size) / max(image.size)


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


def upright(picture: Picture, enough: int | None = None, reading: Reading = PLAIN) -> Image.Image:
    """A picture in RGB. A large JPEG is decoded at a fraction of its size, if `enough` pixels a side will do."""
    image = _opened(picture, reading.page, enough)
    if isinstance(image, np.ndarray):
        image = _as_image(deep.eight_bits(image, reading.scale))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _opened(picture: Picture, page: int | None, enough: int | None = None, deep_only: bool = False) -> Any:
    """An upright Pillow image of 8 bits, or an array of deep values. With `deep_only`, the first is not decoded."""
    if isinstance(picture, Image.Image):
        return _turned(picture)
    if not isinstance(picture, str | Path | bytes):
        return _from_array(picture)
    try:
        values, index, orientation = deep.read(picture, page)
        if values is not None:
            values = _oriented(values, orientation)
            return _as_image(values) if values.dtype == np.uint8 else values
        with _open(io.BytesIO(picture) if isinstance(picture, bytes) else picture, index) as image:
            deep.check_size(*image.size)
            if enough or image.width * image.height > deep.MOST_PIXELS / 2:
                image.draft(None, (enough or 2048,) * 2)
            return None if deep_only and not image.mode.startswith(("I", "F")) else _turned(image)
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError) as error:
        name = "the bytes" if isinstance(picture, bytes) else str(picture)
        if name.lower().endswith(HEIF) and ".heic" not in Image.registered_extensions():
            raise InputError(f'{name}: HEIC needs an extra. In the fslib folder: pip install ".[heic]"') from error
        raise InputError(f"{name}: {error}") from error


def _open(file: Any, index: int) -> Image.Image:
    """Pillow's limit of pixels is lower than ours. It holds for the whole process, so it is lifted only briefly."""
    with _pillows_limit:
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(file)
            if image.format == "TIFF":  # whose size is checked already
                image.seek(index)
                image.load_prepare()
        finally:
            Image.MAX_IMAGE_PIXELS = usual
    return image


def _turned(image: Image.Image) -> Image.Image | np.ndarray:
    image.load()  # which turns a TIFF upright
    if turn := TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1)):
        image = image.transpose(Image.Transpose[turn])  # `exif_transpose` would also rewrite the EXIF, which can fail
    return np.asarray(image) if image.mode.startswith(("I", "F")) else image  # `convert` would clip these


def _oriented(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if orientation > 4 else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _as_image(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def decode_all(pictures: Iterable[Picture], size: int, fit: str = "crop", reading: Reading = PLAIN) -> Iterator[Any]:
    return read_all(pictures, lambda picture: square(picture, size, fit, reading)[0])


def attempts(pictures: Iterable[Picture], read: Callable[[Picture], Outcome]) -> Iterator[Outcome | str]:
    """Each picture as it is read, in order. In place of a file that can't be read comes a text that names it."""

    def attempt(number: int, picture: Picture) -> Outcome | str:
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


def read_all(pictures: Iterable[Picture], read: Callable[[Picture], Outcome]) -> Iterator[Outcome]:
    """Read the pictures in order. At the end, one error names every file that could not be read."""
    failures = []
    for outcome in attempts(pictures, read):
        if isinstance(outcome, str):
            failures.append(outcome)
        elif not failures:
            yield outcome
    if failures:
        advice = "Mend or remove them. For a data set, skip_unreadable (--skip-unreadable) leaves them out"
        advice = "" if all(deep.CHOOSE in failure for failure in failures) else f". {advice}"
        raise InputError("\n  ".join([f"Can't read {len(failures)} of the images{advice}:", *failures]))


def unreadable(files: list[str], reading: Reading = PLAIN) -> dict[str, str]:
    """The files that can't be decoded, each with a text that names it and the cause."""
    outcomes = zip(files, attempts(files, lambda file: upright(file, 16, reading).size), strict=True)
    return {file: outcome for file, outcome in outcomes if isinstance(outcome, str)}


def _from_array(array: Any) -> Image.Image | np.ndarray:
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
    if array.dtype.kind in "if" and not (np.isfinite(array).all() and array.min() >= -deep.OVERSHOOT):
        raise InputError(
            f"its values run from {array.min():.3g} to {array.max():.3g}. Give 0..1 or 0..255, with no normalisation."
        )
    array = array.astype(np.uint8) * 255 if array.dtype == bool else array
    return _as_image(array) if array.dtype == np.uint8 else array
