"""The class table of a set: each class's split and names."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from fslib.errors import InputError, listed

BUNDLED = Path(__file__).parent / "bundled"
SPLITS = ("train", "val", "test")


@cache
def benchmarks() -> pd.DataFrame:
    """The classes of the four few-shot benchmarks: dataset, split, id, names, definition."""
    return pd.read_csv(BUNDLED / "benchmark-classes.csv", dtype=str, keep_default_na=False)


def recognise(ids: Sequence[str]) -> str | None:
    """The benchmark with exactly these classes, if only one has them. CIFAR-FS and FC100 share theirs."""
    matches = [str(name) for name, table in benchmarks().groupby("dataset") if set(table["id"]) == set(ids)]
    return matches[0] if len(matches) == 1 else None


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


def class_table(name: str, ids: Sequence[str], parts: Sequence[str], names: Mapping[str, str]) -> pd.DataFrame:
    """One row a class, sorted by id, from each image's class and the part of the source that it lay in."""
    places = pd.DataFrame({"id": ids, "part": parts}).drop_duplicates()
    table = describe(sorted(set(ids)), names)
    shared = sorted(set(places["id"][places["id"].duplicated()]))
    if 0 < len(shared) <= len(table) / 2:
        raise InputError(f"The set is split by class, but more than one split holds {listed(map(repr, shared))}.")

    published = benchmarks().query("dataset == @name").set_index("id")["split"]
    if len(published):
        missing, extra = set(published.index) - set(ids), set(ids) - set(published.index)
        if missing or extra:
            raise InputError(
                f"These are not the {len(published)} classes of {name}. Missing: {listed(sorted(missing)) or 'none'}. "
                f"Extra: {listed(sorted(extra)) or 'none'}. Another name prepares them as your own set."
            )
        return table.assign(split=table["id"].map(published))
    # Classes that stand in several parts were split by image: pool them.
    given = places.drop_duplicates("id").set_index("id")["part"].replace("", "train")
    return table.assign(
        split=table["id"].map(_complete(dict.fromkeys(given.index, "train") if shared else dict(given)))
    )


def _complete(splits: dict[str, str]) -> dict[str, str]:
    """Fill a missing split from the training classes: 16% to validate, 20% to test, and 5 each if there are 15."""
    spare = [id_ for id_ in splits if splits[id_] == "train"]
    spare.sort(key=lambda id_: hashlib.sha256(id_.encode(errors="surrogateescape")).digest())
    for split, share in (("test", 0.2), ("val", 0.16)):
        if split not in splits.values():
            count = max(round(share * len(splits)), min(5, len(splits) // 3))
            splits |= dict.fromkeys(spare[:count], split)
            spare = spare[count:]
    return splits
