"""The reader of class folders: what the folders that an image lies in say of its class and its split."""

from collections import Counter
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from fslib.bench.datasets.files import tidy
from fslib.bench.datasets.source import FILLERS, RECIPES, SPLIT_WORDS, TABLE, is_unlabelled, rank, split_of, words_of
from fslib.bench.datasets.tree import Folder
from fslib.errors import listed

CONTAINERS = {"images", "imgs", "img", "jpg", "jpegimages", "data", "dataset"}  # these never name a class
LOOSE, BESIDE = "in no class folder", "beside the split folders"
REMEDY = f"give the path of one folder of classes, or label the images in {TABLE}. {RECIPES}"


class Place(NamedTuple):
    """What is known of one image file. With no label and no reason to leave it out, it is an unlabelled image."""

    label: str = ""
    split: str = ""
    left_out: str = ""


class ClassFolders:
    """The place of each image. The other findings matter only if no table gives the classes."""

    def __init__(self, root: Folder) -> None:
        self.places: dict[str, Place] = {}
        self.refusals: list[str] = []
        self.warnings: list[str] = []
        self.without_images: list[Path] = []  # folders among the classes
        self._spellings: dict[str, str] = {}
        self._visit(root, "")

    def _visit(self, folder: Folder, split: str) -> None:
        """Go down through wrappers and splits to the class folders."""
        self.places |= dict.fromkeys(folder.images, Place("", split, LOOSE))
        marked = [child for child in folder.folders if is_unlabelled(child.name)]
        for child in marked:
            self.places |= dict.fromkeys(child.all_images(), Place("", max(split, split_of(child.name), key=rank)))
        inner = [child for child in folder.filled() if child not in marked]
        splits = _splits(inner)
        others = [child for child in inner if child not in splits]
        for child, own in splits.items():
            self._visit(child, max(own, split, key=rank))
        for child, other in permutations(splits, 2):  # as val_pre holds val's images once more, resized
            if child.name.startswith(other.name) and _stems(child) <= _stems(other):
                self.places |= dict.fromkeys(child.all_images(), Place(left_out=f"named as the images of {other.name}"))
        if "train" in splits.values():
            self.places |= {file: Place("", split, BESIDE) for child in others for file in child.all_images()}
        elif len(others) == 1 and _is_wrapper(others[0], split):
            self._visit(others[0], split)
        elif others:
            self.without_images += [each.path for each in folder.folders if not (each.all_images() or each in marked)]
            self._read_classes(others, split)

    def _read_classes(self, folders: list[Folder], split: str) -> None:
        nested: dict[Path, list[str]] = {}  # classes that hold only subfolders may be groups, like Omniglot's alphabets
        for folder in folders:
            if folder.name.lower() in CONTAINERS:
                self.refusals.append(f"{folder.path} lies among other folders, but names no class. Rename it, {REMEDY}")
            label = self._spellings.setdefault(tidy(folder.name), folder.name)
            counts: Counter[str] = Counter()  # of the images in each subfolder, with "" for those in none
            for inner in folder.walk():
                steps = inner.path.relative_to(folder.path).parts
                own = max([*map(split_of, filter(_is_split_name, steps)), split], key=rank)
                self.places |= dict.fromkeys(inner.images, Place(label, own))
                counts[next((step for step in steps if not _is_split_name(step)), "")] += len(inner.images)
            subfolders = [name for name in +counts if name]
            if len(subfolders) > 1 and counts[""] < counts.total() / 2:
                nested[folder.path] = subfolders

        uses = Counter(name for names in nested.values() for name in names)
        if len(repeated := [name for name in uses if uses[name] > max(1, len(folders) / 2)]) > 1:
            cause = f"The folders {listed(nested, 3)} hold the same subfolders ({listed(repeated, 3)})"
            self.refusals.append(f"{cause}, so either level may be the classes. To settle it, {REMEDY}")
        elif nested and all(name[0].lower() == path.name.lower() for path, names in nested.items() for name in names):
            cause = f"The folders {listed(nested, 3)} sort their subfolders by initial, so the classes lie deeper"
            self.refusals.append(f"{cause}. {RECIPES}")
        elif nested:
            reading = f"{listed(nested, 3)}: each holds subfolders, and was read as one class."
            self.warnings.append(f"{reading} If the subfolders are the classes, {REMEDY}")


def _stems(folder: Folder) -> set[str]:
    return {file.removeprefix(str(folder.path)).rpartition(".")[0] for file in folder.all_images()}


def _is_split_name(name: str) -> bool:
    """Whether a name says nothing but a split: `Training Set` does, `bullet_train` doesn't."""
    return bool(split_of(name)) and set(words_of(name)) <= {*SPLIT_WORDS, *FILLERS}


def _splits(folders: list[Folder]) -> dict[Folder, str]:
    """Which of some sibling folders are splits. Beside other names, `train` or `valid` may well be a class."""
    named = {folder: split_of(folder.name) for folder in folders if split_of(folder.name)}
    if len(named) == len(folders) > 1 and len(set(named.values())) == 1 and not any(map(_holds_classes, folders)):
        return {}  # classes that are numbered after their split, such as train_0 and train_1
    if len(named) == len(folders) and (len(folders) > 1 or all(_is_split_name(folder.name) for folder in folders)):
        return named
    splits = {folder: split for folder, split in named.items() if _holds_classes(folder) or _is_held_out(folder.name)}
    is_certain = any(split != "train" or folder.name.lower() == "train" for folder, split in splits.items())
    return splits if is_certain else {}


def _is_held_out(name: str) -> bool:
    return _is_split_name(name) and not {"test", "testing", "val", "validation"}.isdisjoint(words_of(name))


def _holds_classes(folder: Folder) -> bool:
    inner = folder.filled()
    if len(inner) == 1 and inner[0].name.lower() in CONTAINERS:
        return _holds_classes(inner[0])
    return len(folder.images) < len(folder.all_images()) / 2


def _is_wrapper(folder: Folder, split: str) -> bool:
    """Whether a folder that has no siblings only wraps the data, as an unpacked archive's does."""
    return folder.name.lower() in CONTAINERS or (_holds_classes(folder) and (not split or len(folder.filled()) > 1))
