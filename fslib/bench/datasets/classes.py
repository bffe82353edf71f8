"""The class table of a set: each class's names and its few-shot split."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from fslib.bench.datasets.files import read_csv, read_rows, tidy
from fslib.bench.datasets.source import TABLE, Source
from fslib.errors import InputError, listed

BUNDLED = Path(__file__).parent / "bundled"


@cache
def benchmarks() -> pd.DataFrame:
    """The classes of the four few-shot benchmarks: dataset, split, id, names, definition."""
    return pd.read_csv(BUNDLED / "benchmark-classes.csv", dtype=str, keep_default_na=False)


def published_split(name: str) -> dict[str, str]:
    """The split of each class of a benchmark. Empty for any other name."""
    return dict(benchmarks().query("dataset == @name")[["id", "split"]].to_numpy())


def recognise(source: Source) -> str | None:
    """The one benchmark with exactly these classes, unless the source splits them otherwise."""
    ids = set(source.table["label"])
    matches = [str(name) for name, table in benchmarks().groupby("dataset") if set(table["id"]) == ids]
    return matches[0] if len(matches) == 1 and not _overruled(published_split(matches[0]), source) else None


def describe(
    ids: Sequence[str], names: Mapping[str, str], descriptions: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """Names and definitions of classes. What is given overrules; a WordNet id of a benchmark brings its own."""
    known = benchmarks().drop_duplicates("id").set_index("id")
    all_names = known["names"].to_dict() | dict(names)
    definitions = known["definition"].to_dict() | dict(descriptions or {})
    rows = [(id_, all_names.get(id_, id_), definitions.get(id_, "")) for id_ in ids]
    return pd.DataFrame(rows, columns=["id", "names", "definition"])


def add_names(source: Source, files: list[str], others: tuple[str, ...]) -> None:
    """Name the source's classes, and some `others`, by Tiny ImageNet's words.txt and then by any names.csv."""
    ids = {tidy(id_): id_ for id_ in {*source.table["label"], *others, *(path.name for path in source.empty)} if id_}
    for path in (path for path in map(Path, files) if path.name.lower() == "words.txt"):
        rows = read_rows(path).values()
        source.names |= {ids[id_]: ", ".join(names) for id_, *names in rows if id_ in ids and any(names)}
    tables = [path for path in map(Path, files) if path.name.lower() == "names.csv"]
    given, descriptions, strangers = names_in(tables, ids.values())
    source.names |= given
    source.descriptions |= descriptions
    source.warnings += strangers


def names_in(paths: list[Path], classes: Iterable[str]) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """What some CSVs of id, name and description say of some classes, and warnings of the ids that match none."""
    ids, warnings = {tidy(id_): id_ for id_ in classes}, []
    found: dict[str, dict[str, str]] = {"name": {}, "description": {}}
    for path in paths:
        table = read_names(path)
        for line, id_, *cells in table[table["id"].isin(ids)].itertuples():
            for (kind, known), text in zip(found.items(), cells, strict=True):
                if text and known.setdefault(ids[id_], text) != text:
                    raise InputError(
                        f"{path}, line {line}, gives {id_!r} a second {kind}: {text!r}, {known[ids[id_]]!r}."
                    )
        if strangers := listed((repr(id_) for id_ in table["id"] if id_ not in ids), 5):
            warnings.append(f"{path} has ids that match no class: {strangers}.")
    return found["name"], found["description"], warnings


def read_names(path: Path) -> pd.DataFrame:
    """The id, name and description on each line of a names.csv."""
    table = read_csv(path, "id")
    if table.columns.has_duplicates or "split" in table or not {"name", "description"} & set(table.columns):
        raise InputError(f"{path} needs the header id,name or id,name,description. A split belongs in {TABLE}.")
    return table.reindex(columns=["id", "name", "description"], fill_value="").map(tidy)


def class_table(name: str, source: Source) -> tuple[pd.DataFrame, list[str]]:
    """One row a class, sorted by id, and notes on how the split came about."""
    ids, splits = set(source.table["label"]), published_split(name)
    notes = [f"Each class's images are pooled, and the classes are split as published for {name}."]
    if not splits:
        splits, notes = _own_split(source)
    elif ids != splits.keys():
        raise InputError(
            f"These are not the {len(splits)} classes of {name}. Missing: {listed(sorted({*splits} - ids)) or 'none'}. "
            f"Extra: {listed(sorted(ids - {*splits})) or 'none'}. Another --name prepares them as your own set."
        )
    elif overruled := _overruled(splits, source):
        source.warnings.append(
            f"The split of {name} trains on classes that the source holds out: {listed(overruled, 5)}. "
            "Another --name keeps the source's split."
        )
    table = describe(sorted(ids), source.names, source.descriptions)
    return table.assign(split=table["id"].map(splits)), notes


def _classes_in(source: Source, *splits: str) -> set[str]:
    return set(source.table["label"][source.table["split"].isin(splits)])


def _overruled(published: dict[str, str], source: Source) -> list[str]:
    """The classes that the source holds out and a published split trains on."""
    training = _classes_in(source, "train", "")
    return [id_ for id_, split in published.items() if training and split == "train" and id_ not in training]


def _own_split(source: Source) -> tuple[dict[str, str], list[str]]:
    """A class with no training image stays held out. A split that repeats the training classes was made by image."""
    training = _classes_in(source, "train", "")
    if not training:
        raise InputError("Every image is held out for val or test. Add a train split, or give the inner folder's path.")
    splits, given, notes = dict.fromkeys(training, "train"), set(), []
    for split in ("val", "test"):
        classes = _classes_in(source, split)
        shared = classes & training
        if len(shared) > len(classes) / 2:
            notes.append(
                f"{split} shares {len(shared)} classes with train, so it is a split by image. Semi-supervised runs "
                "keep it. Few-shot runs pool each class's images, and hold out whole classes."
            )
        elif shared:
            raise InputError(
                f"The set is split by class, but more than one split holds {listed(map(repr, sorted(shared)))}. "
                "Keep each class in one split, or give most classes images in all of them."
            )
        else:
            given.add(split)
        if both := (classes - shared) & splits.keys():
            notes.append(f"{len(both)} classes stand in both val and test, and count as test classes.")
        splits |= dict.fromkeys(classes - shared, split)

    # A split that is not given is filled from the training classes: 20% to test, 16% to validate, 5 each from 15.
    spare = sorted(training, key=lambda id_: hashlib.sha256(id_.encode(errors="surrogateescape")).digest())
    for split, share in (("test", 0.2), ("val", 0.16)):
        present = list(splits.values()).count(split)
        count = min(max(round(share * len(splits)), min(5, len(splits) // 3)) - present, len(spare))
        if count > 0 and not (split in given and present):
            splits |= dict.fromkeys(spare[:count], split)
            spare = spare[count:]
            notes.append(f"fslib chose {count} of the classes for the few-shot {split} split.")
    return splits, notes
