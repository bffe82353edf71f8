"""What a classifier has been told: labelled pictures, and classes with their names."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fslib.bench.datasets import classes
from fslib.errors import InputError, listed
from fslib.photos.cache import Encoded

MAX_EXAMPLES = 3000


def check_count(count: int) -> None:
    if count > MAX_EXAMPLES:
        raise InputError(f"There are {count} examples, and the limit is {MAX_EXAMPLES}. Use fewer a class.")


@dataclass(frozen=True)
class Examples:
    """`stated` are classes that count even without an example. Names and descriptions go by a label's text."""

    pictures: Encoded = field(default_factory=lambda: Encoded(torch.empty(0), np.empty(0, object), np.empty(0, object)))
    labels: list[Any] = field(default_factory=list)
    stated: list[Any] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    has_grey_arrays: bool = False

    @cached_property
    def classes(self) -> list[Any]:
        numbers, found = pd.factorize(pd.Series([*self.labels, *self.stated], dtype=object), sort=True)
        if len(found) < 2 or (numbers < 0).any():
            raise InputError(f"Every example needs a label, from at least 2 classes. Found: {listed(found) or 'none'}.")
        return found.tolist()

    @cached_property
    def numbers(self) -> Tensor:
        """Each example's place in `classes`."""
        number_of = {label: number for number, label in enumerate(self.classes)}
        return torch.tensor([number_of[label] for label in self.labels], dtype=torch.long)

    @cached_property
    def number_by_pixels(self) -> dict[str, int]:
        """The class of each picture that was given just one."""
        pairs = pd.DataFrame({"pixels": self.pictures.pixels, "number": self.numbers.numpy()}).drop_duplicates()
        return dict(pairs.drop_duplicates("pixels", keep=False).to_numpy().tolist())

    def described(self) -> pd.DataFrame:
        return classes.describe([str(label) for label in self.classes], self.names, self.descriptions)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, pictures=self.pictures.take(rows), labels=[self.labels[row] for row in rows])

    def in_order(self) -> Self:
        """In an order that their file names and their own order can't change."""
        return self.take(np.lexsort((self.pictures.pixels.astype(str), self.numbers.numpy())))

    def joined(self, later: Self) -> Self:
        """Both together. Where both have a picture, the later label is a correction."""
        again = set(later.pictures.pixels)
        kept = self.take(np.flatnonzero([pixels not in again for pixels in self.pictures.pixels]))
        parts = kept.pictures, later.pictures
        pictures = Encoded(
            torch.cat([part.vectors for part in parts]),
            np.concatenate([part.pixels for part in parts]),
            np.concatenate([part.paths for part in parts]),
        )
        return type(self)(
            pictures,
            kept.labels + later.labels,
            self.stated + later.stated,
            self.names | later.names,
            self.descriptions | later.descriptions,
            self.has_grey_arrays or later.has_grey_arrays,
        )
