"""What a reader finds: images with their class and part, and an account of all that it passed over."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fslib.bench.datasets.images import Picture
from fslib.bench.datasets.tree import Folder
from fslib.errors import listed

SPLITS = ("train", "val", "test")
PARTS = {
    **dict.fromkeys(["train", "training", "base", "background"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "novel", "evaluation", "holdout", "heldout"], "test"),
}
FILLERS = {"set", "data", "dataset", "images", "img", "imgs", "split", "meta", "seg"}  # as in `train_images`
TABLE = "a CSV with the header filename,label and optionally split"

# Why an image has no class. The first is no reason to leave it out.
UNLABELLED, LOOSE = "unlabelled", "in no class folder"
BESIDE, HELD_OUT = "beside the split folders", "held out, with no label"

# How people say that there is no label: in a folder's name or a cell, in a cell alone, and perhaps.
MARKS = {"unlabelled", "unlabeled", "nolabel", "nolabels", "notlabelled", "notlabeled", "tolabel", "untagged"}
MARKS |= {"unannotated", "unsorted", "unsup", "uncategorised", "uncategorized"}
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "?", "-"}
DOUBTFUL = {"unknown", "unclassified", "none", "na", "nan", "null", "todo"}


class Place(NamedTuple):
    """What a reader says of one image file. A part is one of SPLITS, or empty."""

    label: str
    part: str
    reason: str = UNLABELLED  # why the label is empty, if it is. A table with no column of labels gives none


@dataclass(frozen=True)
class Hints:
    """What the user states of a folder, so that nothing need be guessed."""

    labels: str | None = None  # the one table to read, or "none"
    label_column: str | None = None
    path_column: str | None = None
    skip_unreadable: bool = False
    output: Path | None = None  # a file that the command writes, and so does not read
    classes: tuple[str, ...] = ()  # that may have no image here


NO_HINTS = Hints()


@dataclass
class Source:
    """Each image's class id and part, in the order of `pictures`."""

    layout: str
    ids: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # the pictures, where they are files
    groups: list[Iterable[Picture]] = field(default_factory=list)  # the pictures, where archives hold them
    features: np.ndarray | None = None  # ready vectors, in place of pictures
    names: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # image files, by the reason
    unlabelled: list[str] = field(default_factory=list)  # files that are marked as having no label
    empty: list[Path] = field(default_factory=list)  # class folders with nothing in them
    notes: list[str] = field(default_factory=list)
    split_notes: list[str] = field(default_factory=list)  # how the classes were split, for few-shot runs
    warnings: list[str] = field(default_factory=list)
    numbering: dict[str, str] = field(default_factory=dict)  # the class folder that a list calls by a number
    doubts: list[str] = field(default_factory=list)  # of tables that list the images, and were not understood

    def place(self, places: dict[str, Place]) -> None:
        """Take what a reader gave, with the training images first."""
        for file, (label, part, reason) in sorted(places.items(), key=lambda item: rank(item[1].part)):
            if label:
                self.files.append(file)
                self.ids.append(label)
                self.parts.append(part)
            elif rank(part) and reason in (UNLABELLED, LOOSE):
                self.left_out[HELD_OUT].append(file)
            else:
                (self.unlabelled if reason == UNLABELLED else self.left_out[reason]).append(file)

    def add(self, part: str, ids: Sequence[str], pictures: Iterable[Picture]) -> None:
        self.ids += ids
        self.parts += [part] * len(ids)
        self.groups.append(pictures)

    def pictures(self) -> Iterator[Picture]:
        return chain(self.files, *self.groups)

    def leave_out(self, unwanted: Sequence[bool], reason: str) -> None:
        """Move the files that are marked into the account."""
        self.left_out[reason] += [file for file, marked in zip(self.files, unwanted, strict=True) if marked]
        for column in (self.files, self.ids, self.parts):
            column[:] = [value for value, marked in zip(column, unwanted, strict=True) if not marked]

    def note_unread(self, paths: list[Path], root: Folder) -> None:
        accounted = {"names.csv", "words.txt", *(Path(file).name.lower() for file in chain(*root.unusable().values()))}
        if names := [path.relative_to(root.path) for path in paths if path.name.lower() not in accounted]:
            self.notes.append(f"Other files, not read: {listed(sorted(names, key=lambda path: len(path.parts)), 5)}.")
        if outputs := [folder.path for folder in root.walk() if folder.is_output]:
            self.notes.append(f"Folders of saved models or results, not read: {listed(outputs, 3)}.")

    def account(self) -> list[str]:
        """Lines that say what was left out, and what else a user should know of the reading."""
        lines = account_of(len(self.ids) + len(self.unlabelled), self.left_out)
        if self.unlabelled:
            count, first = len(self.unlabelled), self.unlabelled[0]
            lines.append(f"{count} unlabelled images (such as {first}) are no class. Notebook 06 learns from them.")
        return lines + self.notes


def account_of(count: int, left_out: dict[str, list[str]]) -> list[str]:
    """A line on the files that are left out beside `count` others, if there are any."""
    total = count + sum(map(len, left_out.values()))
    counts = [f"{len(files)} {reason} (such as {files[0]})" for reason, files in left_out.items() if files]
    return [f"Read {count} of {total} images. Left out: {'; '.join(counts)}."] if counts else []


def words_of(name: str) -> list[str]:
    """The lower-case words of a file's or a column's name: `seg_train2017` and `TrainSet` have two each."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-z])(?=set$)", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def part_of(name: str) -> str:
    """The part that a name speaks of, or the empty string if it speaks of none or of several."""
    parts = {PARTS[word] for word in words_of(name) if word in PARTS}
    return parts.pop() if len(parts) == 1 else ""


def rank(part: str) -> int:
    """A part's number. Images in no part count as training images."""
    return SPLITS.index(part or "train")


def is_unlabelled(name: str) -> bool:
    """Whether a folder's name or a cell says that there is no label, as `no_label` and `Unlabeled images` do."""
    return "".join(word for word in words_of(name) if word not in FILLERS and word not in PARTS) in MARKS
