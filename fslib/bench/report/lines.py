"""Some rows as the lines of a table or a plot: every evaluation is there, named by the settings that set it apart."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fslib.bench.report import names
from fslib.bench.results import pairing
from fslib.bench.results.rows import evaluations, identity, settings_of
from fslib.models import HEADS

FIRST = ("dataset", "setup", "backbone", "n_labels", "n_shot", "method", "variant", "layers")  # of the columns
# These get no column where the setting that they follow tells the lines apart already.
FOLLOWS = {
    "data": "dataset",
    "semantics": "words",
    "method_revision": "method",
    "backbone_revision": "backbone",
    "weights": "backbone",
    "frozen": "backbone",
    "whitening": "backbone",
    "pretraining": "recipe",
}


@dataclass(frozen=True, eq=False)
class Line:
    """Evaluations that differ only in the settings that run across the table."""

    settings: dict[str, Any]
    cells: dict[tuple[Any, ...], pd.DataFrame]  # each evaluation's rows, by its values of those settings

    @property
    def row(self) -> pd.Series:
        return next(iter(self.cells.values())).iloc[0]

    @property
    def uses(self) -> list[str]:
        """Which of `queries` and `names` its method may use. Older rows don't say."""
        head = HEADS.get(self.settings["method"])
        flags = {"queries": head.TRANSDUCTIVE, "names": head.NAMES} if head else {}
        return settings_of(self.row).get("uses", [what for what, used in flags.items() if used])


def lines_of(rows: pd.DataFrame, across: Sequence[str], hidden: Sequence[str] = ()) -> list[Line]:
    """In the order of a table. `hidden` names settings that are stated elsewhere, as a study's options are."""
    found: dict[str, Line] = {}
    for each in evaluations(rows):
        full = identity(each.iloc[0]) | {"setup": settings_of(each.iloc[0]).get("setup", "")}
        if "n_labels" in full:  # there `variant` only repeats other settings
            full.pop("variant", None)
        settings = {name: value for name, value in full.items() if name not in (*across, *hidden)}
        line = found.setdefault(json.dumps(settings, sort_keys=True), Line(settings, {}))
        line.cells[tuple(full.get(name) for name in across)] = each
    join = _joined if "layers" in across else _tuned_by_protocol
    return sorted(join(list(found.values())), key=_place)


def _tuned_by_protocol(lines: list[Line]) -> list[Line]:
    """Lines that differ in their options alone become one, if each has protocols of its own."""
    alike: dict[str, list[Line]] = {}
    for line in lines:
        alike.setdefault(json.dumps(line.settings | {"options": {}}, sort_keys=True), []).append(line)
    found = list(lines)
    for first, *others in alike.values():
        keys = [key for line in (first, *others) for key in line.cells]
        if len(set(keys)) == len(keys):
            for other in others:
                first.cells.update(other.cells)
                found.remove(other)
    return found


def _joined(lines: list[Line]) -> list[Line]:
    """With 0 layers, some options are unused. Such a row belongs to each line that only adds to its options."""

    def extends(line: Line, part: Line) -> bool:
        has_more = part.settings.get("options", {}).items() < line.settings.get("options", {}).items()
        is_alike = line.settings | {"options": {}} == part.settings | {"options": {}}
        return has_more and is_alike and line.cells.keys().isdisjoint(part.cells)

    pairs = [(line, part) for line in lines for part in lines if extends(line, part)]
    for line, part in pairs:
        line.cells.update(part.cells)
    return [line for line in lines if not any(line is part for _, part in pairs)]


def _place(line: Line) -> tuple[Any, ...]:
    settings, uses = line.settings, line.uses
    order = {name: place for place, name in enumerate([*names.TITLES["method"], *names.TITLES["variant"]])}
    block = [settings.get(name, 0) for name in ("dataset", "setup", "backbone", "steps", "n_labels", "n_shot")]
    method = "queries" in uses, "names" in uses, order.get(settings["method"], 0), settings["method"]
    return *block, *method, order.get(settings.get("variant", ""), 0), settings.get("layers", 0)


def differences(lines: Sequence[Line]) -> pd.DataFrame:
    """A column for each setting in which the lines differ. A cell is empty where a method doesn't read it."""
    shown = [name for name in pairing.differing([line.settings for line in lines]) if _needs_column(name, lines)]
    shown.sort(key=lambda name: FIRST.index(name) if name in FIRST else len(FIRST))
    cells = pd.DataFrame(
        {name: [str(line.settings.get(name, "")) for line in lines] for name in shown}, range(len(lines))
    )
    if any(options := [_options(line, lines) for line in lines]):
        cells["options"] = options
    return cells


def _needs_column(name: str, lines: Sequence[Line]) -> bool:
    having = [line for line in lines if name in line.settings]
    if name == "options" or all(names.setup_settings(line.row).get(name) == line.settings[name] for line in having):
        return False
    if name not in FOLLOWS:
        return True
    pairs = {(line.settings.get(FOLLOWS[name]), line.settings[name]) for line in having}
    return len(pairs) > len({leader for leader, _ in pairs})


def _options(line: Line, lines: Sequence[Line]) -> str:
    """The options that differ from the head's defaults, or from those of another line of the same method."""
    method = line.settings["method"]
    if "options" not in line.settings:
        return ""
    others = [other.settings.get("options", {}) for other in lines if other.settings["method"] == method]
    others += [HEADS[method].resolve({})] if method in HEADS else []

    def text(own: dict[str, float]) -> str:
        differing = [name for name, value in own.items() if any(each.get(name, value) != value for each in others)]
        return ", ".join(f"{name}={own[name]:g}" for name in differing)

    texts = {rows["protocol"].iloc[0]: text(identity(rows.iloc[0])["options"]) for rows in line.cells.values()}
    if len(texts) == 1 or len(set(texts.values())) == 1:
        return text(line.settings["options"])
    return "; ".join(f"{protocol}: {each or 'defaults'}" for protocol, each in texts.items())


def shared(lines: Sequence[Line], published_names: bool) -> str:
    """For a caption: the data, the backbone and the departures from the usual that all lines have in common."""
    found = {name: value for line in lines for name, value in line.settings.items()}
    found = {name: found[name] for name in found.keys() - pairing.differing([line.settings for line in lines])}
    usual = {"variant": "full", "layers": 1 if "n_labels" in lines[0].settings else 3, "supplementary": "training"}
    usual |= {"words": "glove", "transfer": "", "shot_range": "", "k": 5, "shift": "normalised"}

    def text(name: str) -> str:
        value = names.title(name, found[name]) if published_names else found[name]
        if name in ("dataset", "backbone", "method"):
            return value
        return f"{name.replace('_', ' ')} {value}" if published_names else f"{name}={value}"

    setups = {names.setup(line.row) for line in lines}
    parts = [text(name) for name in ("dataset", "method") if name in found]
    if len(setups) == 1 and "" not in setups:
        parts += setups
    elif "" in setups:
        parts += [text(name) for name in ("backbone", *names.TRAINING) if name in found]
    return ", ".join(parts + [text(name) for name, value in usual.items() if found.get(name, value) != value])


def with_published_names(cells: pd.DataFrame) -> pd.DataFrame:
    """The columns of `differences` for a manuscript."""
    cells = cells.apply(lambda column: column.map(lambda value: names.title(str(column.name), value)))
    return cells.rename(columns=lambda name: names.HEADINGS.get(name, name.replace("_", " ")))
