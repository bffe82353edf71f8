"""What every reader gives: one table of (image, label, split), and an account of all that it passed over."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fslib.errors import InputError, listed

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "base", "background"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "novel", "evaluation", "holdout", "heldout"], "test"),
}
FILLERS = {"set", "data", "dataset", "images", "img", "imgs", "split", "meta", "seg"}  # as in `train_images`
UNLABELLED = {"unlabelled", "unlabeled", "nolabel", "nolabels", "notlabelled", "notlabeled", "tolabel", "untagged"}
UNLABELLED |= {"unannotated", "unsorted", "unsup", "uncategorised", "uncategorized"}
TABLE = "a CSV with the header filename,label and optionally split"
RECIPES = "A few lines of pandas read any layout: see Recipes in docs/data.md."
NO_SPLIT = {"", "unassigned", "none", "na", "n/a", "nan", "null"}
FEATURES = "ready features"  # the layout whose images are vectors

Row = tuple[Any, str, str]


def table_of(rows: Iterable[Row] = ()) -> pd.DataFrame:
    """An image is a file's path, an array, or a function that loads one. A label or a split may be empty."""
    return pd.DataFrame(list(rows), columns=["image", "label", "split"], dtype=object)


@dataclass(frozen=True)
class Hints:
    """What the user states of a folder. Its `repr` is part of the key of a set that is prepared on first use."""

    labels: str | None = None  # the one table to read, or "none"
    label_column: str | None = None
    path_column: str | None = None
    skip_unreadable: bool = False
    page: int | None = None
    output: Path | None = None  # a file that the command writes, and so does not read
    classes: tuple[str, ...] = ()  # that may have no image here


NO_HINTS = Hints()


@dataclass
class Source:
    """A reading of some data. After `validation.check`, every row of `table` has a label."""

    layout: str
    table: pd.DataFrame = field(default_factory=table_of)
    names: dict[str, str] = field(default_factory=dict)  # by label
    descriptions: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # files, by the reason
    unlabelled: list[str] = field(default_factory=list)  # files that are marked as having no label
    empty: list[Path] = field(default_factory=list)  # class folders with nothing in them
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def ids(self) -> list[str]:
        return list(self.table["label"])

    @property
    def files(self) -> list[str]:
        """Each row's file. Empty where archives hold the images."""
        files = list(self.table["image"])
        return files if all(isinstance(file, str) for file in files) else []

    def leave_out(self, rows: pd.Series, reason: str) -> None:
        """Move the rows of a boolean mask from the table into the account."""
        self.left_out[reason] += list(self.table["image"][rows])
        self.table = self.table[~rows]

    def account(self) -> list[str]:
        """Lines that say what was left out, and what else a user should know of the reading."""
        lines = account_of(len(self.table) + len(self.unlabelled), self.left_out)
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


def split_of(name: str) -> str:
    """The split that a name speaks of, or the empty string if it speaks of none or of several."""
    splits = {SPLIT_WORDS[word] for word in words_of(name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else ""


def stated_split(cell: str, where: str) -> str:
    """The split in a table's cell, which may say that there is none."""
    if not (split := split_of(cell)) and cell.lower() not in NO_SPLIT:
        raise InputError(f"{where}: {cell!r} is no split. Use a column split with {listed(SPLITS)}.")
    return split


def rank(split: str) -> int:
    """A split's number. Images in no split count as training images, so only held-out ones rank above 0."""
    return SPLITS.index(split or "train")


def is_unlabelled(name: str) -> bool:
    """Whether a folder's name or a cell says that there is no label, as `no_label` and `Unlabeled images` do."""
    return "".join(word for word in words_of(name) if word not in FILLERS and word not in SPLIT_WORDS) in UNLABELLED
