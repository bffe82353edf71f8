"""One reader for each layout that image sets come in. A reader returns None for a folder that is not its own."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fslib.datasets.classes import benchmarks
from fslib.datasets.files import as_text, read_pickle, read_table, refuse_placeholder
from fslib.datasets.images import Picture, image_files
from fslib.datasets.tree import scan
from fslib.errors import InputError, listed

PARTS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
UNLABELLED = ("unlabelled", "unlabeled")


@dataclass
class Source:
    """Images as a reader found them: each one's class id and part, and the pictures in the same order."""

    layout: str
    ids: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    groups: list[Iterable[Picture]] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    def account(self) -> list[str]:
        """Lines that say what was left out."""
        return []

    def add(self, part: str, ids: Sequence[str], pictures: Iterable[Picture]) -> None:
        self.ids += ids
        self.parts += [part] * len(ids)
        self.groups.append(pictures)

    def pictures(self) -> Iterator[Picture]:
        return chain.from_iterable(self.groups)


def _by_part(folder: Path, pattern: str) -> dict[str, Path]:
    """The entries whose names match, by the part that stands in place of `{}`."""
    matches = {path: re.fullmatch(pattern.format(f"({'|'.join(PARTS)})"), path.name, re.I) for path in folder.iterdir()}
    found = {PARTS[match[1].lower()]: path for path, match in matches.items() if match}
    return {part: found[part] for part in dict.fromkeys(PARTS.values()) if part in found}


def class_files(folder: Path) -> dict[str, list[str]]:
    """The image files of each class folder."""
    files = {path.name: image_files(path) for path in subfolders(folder) if path.name.lower() not in UNLABELLED}
    if not files:
        raise InputError(f"{folder} has no class folders. Put each class's images in a folder named after it.")
    if empty := [str(folder / name) for name in files if not files[name]]:
        raise InputError(f"Each class needs at least 1 image, but there is none in {listed(empty)}.")
    return files


def given_names(folder: Path) -> dict[str, str]:
    """The names that a `names.csv` beside the class folders gives to them."""
    path = folder / "names.csv"
    return dict(read_table(path, ("id", "name")).to_numpy()) if path.exists() else {}


def class_folders(folder: Path) -> Source:
    """`<class>/*.jpg`, with or without train, val and test above."""
    parts = {part: path for part, path in _by_part(folder, "{}").items() if path.is_dir() and subfolders(path)}
    source = Source("class folders")
    for part, path in (parts or {"": folder}).items():
        for id_, files in class_files(path).items():
            source.add(part, [id_] * len(files), map(Path, files))
    return source


def split_csvs(folder: Path) -> Source | None:
    """Ravi's flat `images/` with a CSV a split, and easyfsl's CSVs with class folders."""
    tables = _by_part(folder / "split" if (folder / "split").is_dir() else folder, r"{}\.csv")
    if not tables or _by_part(folder, "{}"):
        return None
    source, root = Source("split CSVs"), folder / "images" if (folder / "images").is_dir() else folder
    for part, path in tables.items():
        table = read_table(path, ("filename", "label"), ("image_name", "class_name"))
        files = [_listed_file(root, name, label) for name, label in table.to_numpy()]
        source.add(part, list(table["label"]), files)
    return source


def _listed_file(root: Path, name: str, label: str) -> Path:
    candidates = (root / name, root / label / name, root / label / f"{name}.JPEG")  # easyfsl omits the extension
    return next((path for path in candidates if path.is_file()), candidates[0])


def ren_pickles(folder: Path) -> Source | None:
    """Ren's and learn2learn's `mini-imagenet-cache-*.pkl`."""
    source = Source("Ren pickles")
    for part, path in _by_part(folder, r"mini-imagenet-cache-{}\.pkl").items():
        images, classes = _fields(path, "image_data", "class_dict")
        for id_, rows in classes.items():
            source.add(part, [id_] * len(rows), map(images.__getitem__, rows))
    return source if source.ids else None


def metaoptnet_pickles(folder: Path) -> Source | None:
    """MetaOptNet's pickles. Its `train_phase_val` and `train_phase_test` hold training classes, and stay out."""
    source = Source("MetaOptNet pickles")
    for part, path in _by_part(folder, r"miniImageNet_category_split_(?:train_phase_(?=train))?{}\.pickle").items():
        images, labels, numbers = _fields(path, "data", "labels", "catname2label")
        ids = {number: id_ for id_, number in numbers.items()}
        source.add(part, [ids[label] for label in labels], images)
    return source if source.ids else None


def tiered_archives(folder: Path) -> Source | None:
    """tiered-ImageNet's `*_labels.pkl`, each beside a pickle of PNGs or an array in BGR order."""
    source = Source("tiered archives")
    known = benchmarks().query("dataset == 'tiered-imagenet'")
    for part, path in _by_part(folder, r"(?:tiered-imagenet-)?{}_labels\.pkl").items():
        content = read_pickle(path)
        if "label_specific" in content:
            labels, names = _fields(path, "label_specific", "label_specific_str")
            ids = dict(known[known["split"] == part][["names", "id"]].to_numpy())
            classes = [ids.get(as_text(name), as_text(name)) for name in names]
            source.add(part, [classes[label] for label in labels], _tiered_images(path))
        else:  # bare numbers say nothing of the classes' names
            source.add(part, [f"{part}_{label}" for label in _fields(path, "labels")[0]], _tiered_images(path))
    return source if source.ids else None


def _tiered_images(labels: Path) -> Iterator[Picture]:
    """One split's images, loaded only when their turn comes."""
    pngs, array = (labels.with_name(labels.name.replace("labels.pkl", end)) for end in ("images_png.pkl", "images.npz"))
    if pngs.exists():
        yield from map(bytes, read_pickle(pngs))
    elif array.exists():
        refuse_placeholder(array)
        yield from np.load(array)["images"][..., ::-1]
    else:
        raise InputError(f"{labels} needs {pngs.name} or {array.name} beside it.")


def cifar_pickles(folder: Path) -> Source | None:
    """torchvision's `cifar-100-python` and `cifar-10-batches-py`, or the folder that holds one."""
    source = Source("CIFAR pickles")
    for root in (folder, folder / "cifar-100-python", folder / "cifar-10-batches-py"):
        if (root / "meta").is_file():
            prefix, meta, batches = "fine_", "meta", ["train", "test"]
        elif (root / "batches.meta").is_file():
            prefix, meta, batches = ("", "batches.meta", [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"])
        else:
            continue
        names = [as_text(name) for name in _fields(root / meta, f"{prefix}label_names")[0]]
        for batch in batches:
            images, labels = _fields(root / batch, "data", f"{prefix}labels")
            pictures = images.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            source.add("test" if "test" in batch else "train", [names[label] for label in labels], pictures)
        return source
    return None


def _fields(path: Path, *keys: str) -> list[Any]:
    content = read_pickle(path)
    if not isinstance(content, dict) or not content.keys() >= set(keys):
        raise InputError(f"{path} should hold a dictionary with {', '.join(keys)}.")
    return [content[key] for key in keys]


READERS: tuple[Callable[[Path], Source | None], ...] = (
    ren_pickles,
    metaoptnet_pickles,
    tiered_archives,
    cifar_pickles,
    split_csvs,
)


def read(folder: Path) -> Source:
    """The images in a folder, whichever layout it has."""
    subfolders(folder)  # refuses a missing folder
    source = next(filter(None, (reader(folder) for reader in READERS)), None) or class_folders(folder)
    source.names = given_names(folder)
    return source


def subfolders(folder: Path) -> list[Path]:
    return [inner.path for inner in scan(folder).folders]


def read_examples(folder: Path) -> Source:
    """A folder's labelled image files, to classify others by."""
    source = Source("class folders", names=given_names(folder))
    for id_, files in class_files(folder).items():
        source.ids += [id_] * len(files)
        source.files += files
    return source
