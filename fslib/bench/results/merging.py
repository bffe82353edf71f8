"""Joining what several runs have measured in one folder."""

import shutil

import numpy as np
import pandas as pd

from fslib.bench import migrate
from fslib.bench.results import npz
from fslib.bench.results.table import Results, copy_rows, filled_table, locked

SEARCH = ["backbone", "n_shot", "method", "protocol"]  # the columns that tell one search from another
ANY_PROTOCOL = "any"  # of a search that serves them all


def add_trials(results: Results, dataset: str, trials: pd.DataFrame) -> None:
    """Store what some searches tried. Earlier searches of other methods, setups, shots and protocols stay."""
    with locked(results.folder):
        if earlier := results.arrays("search", dataset):
            kept = trials_in(earlier)
            trials = pd.concat([kept[~kept.set_index(SEARCH).index.isin(trials.set_index(SEARCH).index)], trials])
        results.add_arrays("search", dataset, **{str(name): trials[name].fillna("").tolist() for name in trials})


def trials_in(arrays: dict[str, np.ndarray]) -> pd.DataFrame:
    """Stored searches, with a line for each candidate."""
    return pd.DataFrame(migrate.upgraded_trials({name: values for name, values in arrays.items() if values.ndim}))


def copy_arrays(source: Results, target: Results) -> None:
    """The arrays behind pictures replace the target's own of that name. Searches and code are joined."""
    if (source.folder / "code").is_dir():
        shutil.copytree(source.folder / "code", target.folder / "code", dirs_exist_ok=True)
    for path in sorted(source.folder.glob("arrays/*.npz")):
        name, _, dataset = path.stem.partition("-")
        arrays = source.arrays(name, dataset) or {}
        if name == "search":
            add_trials(target, dataset, trials_in(arrays))
        else:
            npz.write(target.folder / "arrays" / path.name, arrays)


def merge(sources: list[Results], target: Results) -> None:
    """Add the rows of some folders to another. Of two with the same identity and seed, the later folder's stays."""
    tables = [filled_table(source) for source in sources]
    for source, table in zip(sources, tables, strict=True):
        if source.folder.resolve() != target.folder.resolve():
            copy_rows(table, source, target)
            copy_arrays(source, target)
