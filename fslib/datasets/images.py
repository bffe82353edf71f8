"""Image files as a viewer shows them: upright, in RGB, with transparency on white."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fslib.errors import InputError

EXTENSIONS = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}
# Photos that Pillow needs a plug-in for. They are reported as unreadable, so that none goes missing unseen.
EXTENSIONS |= {".heic", ".heif"}

Picture = Path | bytes | np.ndarray | Image.Image


def is_stray(name: str) -> bool:
    """Whether a file or folder is what an editor or an operating system left behind."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder." if folder.exists() else f"The folder {folder} does not exist.")
    return sorted(Path(entry) for entry in os.scandir(folder) if entry.is_dir() and not is_stray(entry.name))


def image_files(folder: Path) -> list[str]:
    """The image files in a folder and below it, sorted. Strings take a third of the memory of paths."""
    below = [file for subfolder in subfolders(folder) for file in image_files(subfolder)]
    entries = (entry for entry in os.scandir(folder) if not entry.is_dir() and not is_stray(entry.name))
    return sorted(entry.path for entry in entries if Path(entry.name).suffix.lower() in EXTENSIONS) + below


def decode(picture: Picture, size: int) -> np.ndarray:
    """The central square of a picture, as (size, size, 3) uint8."""
    if isinstance(picture, np.ndarray):
        if picture.dtype not in (np.uint8, np.uint16) or picture.ndim < 2 or picture.shape[2:] not in ((), (3,), (4,)):
            raise ValueError(f"an array must be uint8 (height, width[, 3 or 4]), not {picture.dtype} {picture.shape}")
        return _square(Image.fromarray(picture), size)
    if isinstance(picture, Image.Image):
        return _square(ImageOps.exif_transpose(picture), size)
    with Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture) as image:
        if Image.MAX_IMAGE_PIXELS and image.width * image.height > Image.MAX_IMAGE_PIXELS:
            raise ValueError(f"{image.width}x{image.height} is past the limit of {Image.MAX_IMAGE_PIXELS} pixels")
        return _square(ImageOps.exif_transpose(image), size)


def _square(image: Image.Image, size: int) -> np.ndarray:
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BICUBIC))


def decode_all(pictures: Iterable[Picture], size: int) -> Iterator[np.ndarray]:
    """Decode the pictures in order. At the end, one error names every picture that could not be read."""

    def attempt(numbered: tuple[int, Picture]) -> np.ndarray | str:
        number, picture = numbered
        try:
            return decode(picture, size)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            return f"{picture if isinstance(picture, Path) else f'image number {number}'}: {error}"

    failures, numbered = [], enumerate(pictures)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `decode` refuses these itself
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        while chunk := list(islice(numbered, 256)):
            for outcome in pool.map(attempt, chunk):
                if isinstance(outcome, str):
                    failures.append(outcome)
                elif not failures:
                    yield outcome
    if failures:
        raise InputError("\n  ".join([f"Can't read {len(failures)} of the images. Mend or remove:", *failures]))
