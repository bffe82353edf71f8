"""The class table of a set: each class's split and names."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from fslib.bench.datasets.source import SPLITS, Source
from fslib.errors import InputError, listed

BUNDLED = Path(__file__).parent / "bundled"


@cache
def benchmarks() -> pd.DataFrame:
    """The classes of the four few-shot benchmarks: dataset, split, id, names, definition."""
    return pd.read_csv(BUNDLED / "benchmark-classes.csv", dtype=str, keep_default_na=False)


def recognise(source: Source) -> str | None:
    """The one benchmark with exactly these classes, unless the source splits them otherwise.

    CIFAR-FS and FC100 share their classes, so neither is recognised.
    """
    ids = set(source.ids)
    matches = [str(name) for name, table in benchmarks().groupby("dataset") if set(table["id"]) == ids]
    return matches[0] if len(matches) == 1 and not _overruled(_published(matches[0]), source) else None


def describe(
    ids: Sequence[str], names: Mapping[str, str], descriptions: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """Names and definitions of classes. What is given overrules; a WordNet id of a benchmark brings its own."""
    known = benchmarks().drop_duplicates("id").set_index("id")
    all_names = known["names"].to_dict() | dict(names)
    definitions = known["definition"].to_dict() | dict(descriptions or {})
    return pd.DataFrame(
        {
            "id": ids,
            "names": [all_names.get(id_, id_) for id_ in ids],
            "definition": [definitions.get(id_, "") for id_ in ids],
        }
    )


def class_table(name: str, source: Source) -> pd.DataFrame:
    """One row a class, sorted by id. How the split came about is added to the source's notes."""
    table = describe(sorted(set(source.ids)), source.names, source.descriptions)
    published = _published(name)
    if not published:
        return table.assign(split=table["id"].map(_own_split(source)))

    missing, extra = published.keys() - set(source.ids), set(source.ids) - published.keys()
    if missing or extra:
        raise InputError(
            f"These are not the {len(published)} classes of {name}. Missing: {listed(sorted(missing)) or 'none'}. "
            f"Extra: {listed(sorted(extra)) or 'none'}. Another --name prepares them as your own set."
        )
    if overruled := _overruled(published, source):
        source.warnings.append(
            f"The split of {name} trains on classes that the source holds out: {listed(overruled, 5)}. "
            "Another --name keeps the source's split."
        )
    source.split_notes.append(f"Each class's images are pooled, and the classes are split as published for {name}.")
    return table.assign(split=table["id"].map(published))


def _published(name: str) -> dict[str, str]:
    return dict(benchmarks().query("dataset == @name")[["id", "split"]].to_numpy())


def _by_part(source: Source) -> dict[str, set[str]]:
    """The classes that have images in each part."""
    pairs = set(zip(source.ids, source.parts, strict=True))
    return {split: {id_ for id_, part in pairs if (part or "train") == split} for split in SPLITS}


def _overruled(published: dict[str, str], source: Source) -> list[str]:
    """The classes that the source holds out and a published split trains on."""
    training = _by_part(source)["train"]
    return [id_ for id_, split in published.items() if training and split == "train" and id_ not in training]


def _own_split(source: Source) -> dict[str, str]:
    """A class with no training image stays held out. A part that repeats the training classes was split by image."""
    classes = _by_part(source)
    if not classes["train"]:
        raise InputError("Every image is held out for val or test. Add a train split, or give the inner folder's path.")
    splits, given = dict.fromkeys(classes["train"], "train"), set()
    for part in ("val", "test"):
        shared = classes[part] & classes["train"]
        if len(shared) > len(classes[part]) / 2:
            source.split_notes.append(
                f"{part} shares {len(shared)} classes with train, so it is a split by image. Semi-supervised runs "
                "keep it. Few-shot runs pool each class's images, and hold out whole classes."
            )
        elif shared:
            raise InputError(
                f"The set is split by class, but more than one split holds {listed(map(repr, sorted(shared)))}. "
                "Keep each class in one split, or give most classes images in all of them."
            )
        elif classes[part]:
            given.add(part)
        splits |= dict.fromkeys(classes[part] - shared, part)
    if both := (classes["val"] & classes["test"]) - classes["train"]:
        source.split_notes.append(f"{len(both)} classes stand in both val and test, and count as test classes.")
    return _complete(splits, given & set(splits.values()), source)


def _complete(splits: dict[str, str], given: set[str], source: Source) -> dict[str, str]:
    """Fill a split that is not given from the training classes: 20% to test, 16% to validate, 5 each from 15."""
    spare = [id_ for id_ in splits if splits[id_] == "train"]
    spare.sort(key=lambda id_: hashlib.sha256(id_.encode(errors="surrogateescape")).digest())
    for split, share in (("test", 0.2), ("val", 0.16)):
        wanted = max(round(share * len(splits)), min(5, len(splits) // 3))
        count = min(wanted - list(splits.values()).count(split), len(spare))
        if split not in given and count > 0:
            splits |= dict.fromkeys(spare[:count], split)
            spare = spare[count:]
            source.split_notes.append(f"fslib chose {count} of the classes for the few-shot {split} split.")
    return splits
