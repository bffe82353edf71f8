"""Tables of accuracies. A paper's table names its lines and columns, and any other takes them from its rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from fslib.bench.report import names
from fslib.bench.report.lines import Line, labels, lines_of, shared
from fslib.bench.report.markup import Table
from fslib.bench.report.verdicts import INTERVALS, outcome, with_intervals
from fslib.bench.results import Estimate, Results
from fslib.bench.results.pairing import differing, with_followers
from fslib.bench.results.rows import identity, settings_of
from fslib.bench.results.table import matching
from fslib.models import HEADS

SUBJECTS = {
    "comparison": "Methods compared",
    "ablation": "The semantic module",
    "layers": "Propagation layers",
    "scuttle": "SCUTTLE",
    "self-training": "SCUTTLE, trained longer",
}
PROTOCOLS = ("balanced", "unbalanced", "inductive", "shuffled", "sorted")
TASK = (  # like rows agree in these
    *("dataset", "data", "split", "n_way", "n_shot", "shot_range", "n_query"),
    *("n_unlabelled", "distractors", "n_labels"),
)
OVERLAP = {
    "yes": " It was trained on these very classes.",
    "likely": " Its pretraining most likely included these classes.",
    "unknown": " Its pretraining may have included these classes.",
}


def caveat(row: pd.Series) -> str:
    """Why a row can't be set beside the papers' figures. It is empty if it can."""
    overlap = OVERLAP.get(settings_of(row).get("overlap", "no"), "")
    if row["pretraining"] != "external" and not overlap:
        return ""
    return f"Not comparable with the paper, and in no verdict: this backbone saw outside images.{overlap}"


def accuracy(results: Results, rows: pd.DataFrame) -> Estimate | None:
    """One evaluation's accuracy as tables and plots give it: with an interval over episodes and seeds."""
    estimate = results.estimate(rows)
    return estimate.with_seeds() if estimate else None


def accuracy_table(
    results: Results,
    labels: Any,
    lines: Iterable[pd.DataFrame],
    columns: Mapping[str, Mapping[str, Any]],
    caption: str,
    note: str = "",
    number: str = "",
    decimals: int = 1,
    bold: bool = True,
) -> Table:
    """A table with the text columns `labels`, the number of seeds, and then accuracies with their 95% intervals.

    `labels` is whatever makes a DataFrame. Each of `lines` holds the rows of one line, and `columns` picks a cell's
    rows among them, as in `{"1-shot": {"n_shot": 1}}`. The `note` is followed by what was measured. `bold` marks
    the best of each column. Further columns can be added to the table's `cells`.
    """
    grid = [{heading: matching(rows, **where) for heading, where in columns.items()} for rows in lines]
    cells, best = pd.DataFrame(labels).copy(), set()
    counts = [sorted({rows["seed"].nunique() for rows in line.values()} - {0}) for line in grid]
    cells["seeds"] = [" or ".join(map(str, each)) for each in counts]
    for heading, where in columns.items():
        found = [accuracy(results, line[heading]) for line in grid]
        cells[heading] = [f"{x.mean:.{decimals}f} ± {x.ci95:.{decimals}f}" if x else "" for x in found]
        if bold and where.get("protocol") != "sorted":
            best |= {(place, heading) for place in _best(results, [line[heading] for line in grid])}
    shown = [rows for line in grid for rows in line.values() if len(rows)]
    notes = [note, _measured(pd.concat(shown))] if shown else [note]
    notes += ["Bold: the best among like rows, and the next ones that tie with it in a paired test."] if best else []
    return Table(caption, cells, " ".join(notes).strip(), number, frozenset(best))


def _best(results: Results, cells: Sequence[pd.DataFrame]) -> Iterable[int]:
    """The places of the best cell on each task that has several, and of those that are not `worse` than it."""
    identities = {place: identity(rows.iloc[-1]) for place, rows in enumerate(cells) if len(rows)}
    means = {place: cells[place]["accuracy"].mean() for place in identities}
    tasks: dict[tuple[Any, ...], list[int]] = {}
    for place in sorted(means, key=lambda place: -means[place]):
        tasks.setdefault(tuple(map(identities[place].get, TASK)), []).append(place)
    for top, *others in (each for each in tasks.values() if len(each) > 1):
        yield top
        for place in others:  # from the second best down, until one is worse
            varies = differing([identities[place], identities[top]])
            if outcome(results.difference((1, cells[place]), (-1, cells[top]), varies=varies)) == "worse":
                break
            yield place


def _measured(rows: pd.DataFrame) -> str:
    episodes, ways, split, queries = (
        " or ".join(map(str, rows[name].unique())) for name in ("episodes", "n_way", "split", "n_query")
    )
    on, unit = f"{episodes} {split} images", "images"
    if rows["n_labels"].isna().all():
        on, unit = f"{episodes} {ways}-way episodes of the {split} classes, {queries} queries per class", "episodes"
    notes = [f"Accuracy (%) on {on}: the mean over seeds, with a 95% interval over {unit} and seeds."]
    notes += [f"Setup: {setups}."] if (setups := names.setups(rows)) else []
    if copies := max(settings_of(row).get("copies_left_out", 0) for _, row in rows.iterrows()):
        notes.append(f"{copies} {split} images were left out as copies.")
    if rows["settings"].str.contains('"pretraining_declared": true').any():
        notes.append("That the backbone saw only the training classes was declared by its user.")
    return " ".join(notes + (["A demo is no verdict on the papers."] if (rows["profile"] == "demo").any() else []))


def protocols_of(rows: pd.DataFrame) -> list[str]:
    """In the order of columns and series: ours, then any of a user's own."""
    return sorted(rows["protocol"].unique(), key=lambda name: (*PROTOCOLS, name).index(name))


def is_study(rows: pd.DataFrame) -> bool:
    """Whether the rows are of one study. Its file states their options, so tables leave those out."""
    return rows["study"].nunique() == 1 and rows["study"].iloc[0] != ""


def tables(results: Results, rows: pd.DataFrame, manuscript: bool = False) -> list[Table]:
    """A table for each experiment among any rows, and another for those whose backbone saw outside images."""
    caveats = [caveat(row) for _, row in rows.iterrows()]
    blocks = rows.assign(caveat=caveats, semi=rows["n_labels"].notna()).groupby(["experiment", "semi", "caveat"])
    return [_table(results, block, manuscript or is_study(block)) for _, block in blocks]


def _table(results: Results, rows: pd.DataFrame, titles: bool) -> Table:
    experiment, is_few_shot = rows["experiment"].iloc[0], rows["n_labels"].isna().all()
    across = (
        ["n_shot", "protocol"] if is_few_shot and (is_study(rows) or rows["n_shot"].nunique() == 1) else ["protocol"]
    )
    keys = rows.sort_values("protocol", key=lambda each: each.map(protocols_of(rows).index))[across].drop_duplicates()
    columns = {_heading(where): where for where in keys.sort_values(across[:-1], kind="stable").to_dict("records")}

    lines = lines_of(rows, across)
    cells = labels(lines, titles)
    if "method" not in cells and experiment not in ("ablation", "layers"):
        cells.insert(0, "method", lines[0].text("method", titles))
    if is_study(rows) and not (brief := cells.drop(columns="options", errors="ignore")).duplicated().any():
        cells = brief
    if experiment == "comparison":
        cells["may use"] = [", ".join(line.uses).replace("queries", "other queries") for line in lines]

    gains = _gains(results, lines, next(iter(columns.values())), experiment, titles)
    notes = [INTERVALS] if gains and is_few_shot else []
    notes += [f"Differences are those of the column {next(iter(columns))}."] if notes and len(columns) > 1 else []
    notes += ["Current is the version that was stored last."] if cells.isin(["current"]).any(axis=None) else []
    caption = f"{SUBJECTS.get(experiment, experiment)}: {shared(lines, titles)}. {rows['caveat'].iloc[0]}".strip()
    table = accuracy_table(results, cells, [x.rows for x in lines], columns, caption, " ".join(notes), "", 2, titles)
    table.cells[list(columns)] = table.cells[list(columns)].replace("", "not run")
    for heading, column in gains.items():
        table.cells[heading] = column
    return table


def _heading(where: Mapping[Any, Any]) -> str:
    if where["protocol"] == "sorted":
        return "sorted by class (leaks labels)"
    return f"{where['n_shot']}-shot {where['protocol']}" if "n_shot" in where else where["protocol"]


def _gains(results: Results, lines: list[Line], where: Any, experiment: str, titles: bool) -> dict[str, list[str]]:
    """Columns of paired differences, between each line and the one control that differs from it in one setting."""
    fewest = min(line.settings.get("layers", 0) for line in lines)
    semi = {"minus cnn": ("method", "cnn", 1), "minus pseudo-label": ("method", "pseudo-label", 1)}
    own = {line.settings["method"]: line.text("method", titles) for line in lines}
    own = {method: title for method, title in own.items() if method not in HEADS}
    compared = {f"{title} minus this": ("method", method, -1) for method, title in own.items() if len(own) == 1}
    controls = {
        "ablation": {"minus image": ("variant", "image", 1), "full minus this": ("variant", "full", -1)},
        "layers": {f"minus {fewest} layers": ("layers", fewest, 1)},
        "scuttle": semi,
        "self-training": semi,
    }.get(experiment, compared)

    def gain(line: Line, name: str, value: Any, sign: int) -> Estimate | None:
        fitting = [x for x in lines if x.settings.get(name) == value != line.settings.get(name)]
        fitting = [x for x in fitting if {*differing([x.settings, line.settings])} <= with_followers([name])]
        if len(fitting) != 1 or (value == "pseudo-label" and line.settings["method"] != "scuttle+"):
            return None  # pseudo-labelling is the control of our extension alone
        own, control = matching(line.rows, **where), matching(fitting[0].rows, **where)
        return results.difference((sign, own), (-sign, control), varies=name)

    columns = {
        heading: [with_intervals(gain(line, *control)) for line in lines] for heading, control in controls.items()
    }
    return {heading.replace("cnn", "CNN") if titles else heading: x for heading, x in columns.items() if any(x)}
