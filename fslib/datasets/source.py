"""What a reader finds: images with their class and part, and an account of all that it passed over."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from fslib.datasets.images import Picture

SPLITS = ("train", "val", "test")
PARTS = {
    **dict.fromkeys(["train", "training", "base", "background"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "novel", "evaluation", "holdout", "heldout"], "test"),
}
UNLABELLED = "in a folder for unlabelled images"


@dataclass
class Source:
    """Each image's class id and part, in the order of `pictures`. A part is one of SPLITS, or empty."""

    layout: str
    ids: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # the pictures, where they are files
    groups: list[Iterable[Picture]] = field(default_factory=list)  # the pictures, where archives hold them
    features: np.ndarray | None = None  # ready vectors, in place of pictures
    names: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # image files, by the reason
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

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

    def account(self) -> list[str]:
        """Lines that say what was left out, and what else a user should know of the reading."""
        left_out = {reason: files for reason, files in self.left_out.items() if files}
        if not left_out:
            return self.notes
        total = len(self.ids) + sum(map(len, left_out.values()))
        counts = [f"{len(files)} {reason} (such as {files[0]})" for reason, files in left_out.items()]
        return [f"Read {len(self.ids)} of {total} images. Left out: {'; '.join(counts)}.", *self.notes]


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
