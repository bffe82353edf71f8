"""What lies on disk under a folder: one listing, which every reader and count goes by."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fslib.errors import InputError, listed

HEIF = (".heic", ".heif", ".hif")
IMAGES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", *HEIF, ".ppm", ".pgm", ".pbm"),
)
# Pictures that fslib can't decode. They are counted, so that none goes missing unseen.
RAW = (".raw", ".dng", ".crw", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".x3f")
FOREIGN = (*RAW, ".3fr", ".iiq", ".rwl", ".gpr", ".svg", ".psd", ".xcf", ".jxl", ".exr", ".dcm", ".nii", ".nii.gz")
VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".mpg", ".mpeg", ".mts", ".m2ts", ".3gp")
# Files that may hold labels or a split: those that fslib reads, those that it can search, and the others.
TABLES = (".csv", ".tsv", ".txt")
STRUCTURED = (".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".xml", ".lst", ".manifest")
SEALED = (".xlsx", ".xls", ".ods", ".numbers", ".mat", ".parquet", ".npy", ".xmp", ".ddb")
DATA = TABLES + STRUCTURED + SEALED
ARRAYS = (".npz", ".pkl", ".pickle")
PACKED = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", ".h5", ".hdf5", ".bin", ".pt", ".arrow", ".tfrecord", ".mdb")
WATCHED = (*DATA, *FOREIGN, *VIDEOS, *ARRAYS, "")  # beside images, what a reading depends on
STRAYS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"}
# A folder with one of these sets of files is fslib's own output, whose plots are no data.
OUTPUTS = (
    *({"set.json", "images.npy"}, {"results.csv", "scores.npz"}, {"results.csv", "scores"}),
    *({"model.safetensors"}, {"stage.json"}),
)


@dataclass(eq=False)
class Folder:
    """A folder's files, as sorted paths, and its subfolders."""

    path: Path
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)
    is_output: bool = False  # then it is not listed

    @property
    def name(self) -> str:
        return self.path.name

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def all_images(self) -> list[str]:
        return [file for folder in self.walk() for file in folder.images]

    def all_others(self) -> list[str]:
        return [file for folder in self.walk() for file in folder.others]

    def unusable(self) -> dict[str, list[str]]:
        """The videos and pictures in and below it that fslib can't decode, by what they are."""
        kinds = {"videos": VIDEOS, "in a format that needs converting to PNG or JPEG": FOREIGN}
        return {kind: [file for file in self.all_others() if file.lower().endswith(kinds[kind])] for kind in kinds}

    def notes_on_unread(self, paths: list[Path]) -> list[str]:
        """Name the files that gave nothing, and the folders of results."""
        unread = [p for p in paths if not p.name.lower().endswith(("names.csv", "words.txt", *FOREIGN, *VIDEOS))]
        unread = sorted(unread, key=lambda path: len(path.parts)) + [f.path for f in self.walk() if f.is_output]
        return [f"Other files, not read: {listed((p.relative_to(self.path) for p in unread), 5)}."] if unread else []

    def filled(self) -> list["Folder"]:
        """The subfolders with an image in or below them."""
        return [folder for folder in self.folders if any(inner.images for inner in folder.walk())]


def scan(path: Path, above: tuple[Path, ...] = ()) -> Folder:
    """List a folder and all below it. Links are followed, except those that lead back up."""
    if not path.is_dir():
        raise InputError(f"{path} is not a folder." if path.exists() else f"The folder {path} does not exist.")
    folder, real = Folder(path), path.resolve()
    entries = [entry for entry in os.scandir(path) if not entry.name.startswith((".", "~$"))]
    entries = sorted((entry for entry in entries if entry.name not in STRAYS), key=lambda entry: entry.name)
    names = {entry.name for entry in entries}
    if above and any(output <= names for output in OUTPUTS):
        return Folder(path, is_output=True)
    for entry in entries:
        if not entry.is_dir():
            (folder.images if entry.name.lower().endswith(IMAGES) else folder.others).append(entry.path)
        elif not (entry.is_symlink() and any(seen.is_relative_to(Path(entry).resolve()) for seen in (*above, real))):
            folder.folders.append(scan(Path(entry), (*above, real)))
    return folder


def fingerprint(path: Path, table: str | None = None) -> str:
    """Changes whenever a file that a reader may use does. The label `table` may lie elsewhere."""
    digest = hashlib.sha256()
    if table and Path(table).expanduser().is_file():
        digest.update(Path(table).expanduser().read_bytes())
    for folder in [Folder(path, others=[str(path)])] if path.is_file() else scan(path).walk():
        for file in folder.images + [file for file in folder.others if Path(file).suffix.lower() in WATCHED]:
            with suppress(FileNotFoundError):  # a broken link, which the reader reports
                stat = os.stat(file)  # noqa: PTH116 (a Path for each image is slow)
                digest.update(f"{file!r} {stat.st_size} {stat.st_mtime_ns}".encode())
    return digest.hexdigest()[:16]
