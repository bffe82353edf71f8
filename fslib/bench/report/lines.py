"""Any rows as the lines of a table or a plot, labelled by the settings in which the lines differ."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fslib.bench.report import names
from fslib.bench.results.pairing import differing
from fslib.bench.results.rows import identities, identity, settings_of
from fslib.models import HEADS

FIRST = ("dataset", "setup", "backbone", "n_labels", "n_shot", "method", "variant", "layers")  # of the columns
HEADINGS = {"n_shot": "shots", "n_way": "ways", "n_query": "queries per class", "n_labels": "labels"}
HEADINGS |= {"n_unlabelled": "unlabelled per class"}
# A setting gets no column where the one that it follows tells the lines apart already.
FOLLOWS = {"data": "dataset", "semantics": "words", "method_revision": "method", "pretraining": "recipe"}
FOLLOWS |= dict.fromkeys(("backbone_revision", "weights", "frozen", "whitening"), "backbone")
# The headings of the settings that hold a digest. Their columns say which value is the current one.
DIGESTS = {"method_revision": "version", "backbone_revision": "backbone version", "weights": "weights"}
DIGESTS |= {"data": "data version", "semantics": "word vectors", "revisions": "fslib version"}
DIGESTS |= {"loss": "own loss", "augment": "own augmentation"}
# A caption gives the training where no setup does, and any departure from the usual.
TRAINING = ("backbone", "recipe", "image_size", "width", "epochs", "train_episodes", "steps")
USUAL = {"variant": "full", "supplementary": "training", "words": "glove", "transfer": "", "shot_range": ""}
USUAL |= {"n_unlabelled": "0", "distractors": "0", "k": "5", "shift": "normalised"}


@dataclass(frozen=True, eq=False)
class Line:
    """The `rows` of one line, and the `settings` that they share."""

    settings: dict[str, Any]
    rows: pd.DataFrame

    @property
    def uses(self) -> list[str]:
        """Which of the other `queries` and the class `names` its method may use."""
        head = HEADS.get(self.settings["method"])
        flags = {"queries": head.TRANSDUCTIVE, "names": head.NAMES} if head else {}
        return settings_of(self.rows.iloc[-1]).get("uses", [what for what, used in flags.items() if used])

    def text(self, name: str, titles: bool) -> str:
        """One setting's value, as it is typed or by its title. It is empty if the method doesn't read it."""
        value = str(self.settings.get(name, ""))
        if name == "transfer":  # it holds the digest of the training set
            return re.sub(r" [0-9a-f]{16},", ",", value)
        own_title = name == "method" and settings_of(self.rows.iloc[-1]).get("title")
        return (own_title or names.title(name, value)) if titles else value


def lines_of(rows: pd.DataFrame, across: Sequence[str]) -> list[Line]:
    """The lines of a table whose columns are the values of the settings `across`. No evaluation is left out."""
    alike: dict[str, list[Line]] = {}
    for _, seeds in rows.reset_index(drop=True).groupby(identities(rows), sort=False):
        each = seeds.drop_duplicates("seed", keep="last").sort_values("seed")  # after a merge, a seed may stand twice
        settings = identity(each.iloc[0]) | {"setup": settings_of(each.iloc[0]).get("setup", "")}
        hidden = [*across, "variant"] if "n_labels" in settings else across  # SCUTTLE's repeats other settings
        settings = {name: value for name, value in settings.items() if name not in hidden}
        alike.setdefault(json.dumps(settings | {"options": {}}, sort_keys=True), []).append(Line(settings, each))

    found = []
    for group in alike.values():
        # Options that were tuned for each column share a line. Where they compete for a cell, each has its own.
        compete = len({tuple(each.rows.iloc[0][list(across)]) for each in group}) < len(group)
        keys = [json.dumps(each.settings.get("options"), sort_keys=True) if compete else "" for each in group]
        for key in dict.fromkeys(keys):
            members = [each for each, own in zip(group, keys, strict=True) if own == key]
            found.append(Line(members[0].settings, pd.concat([each.rows for each in members])))
    return sorted(found, key=_place)


def _place(line: Line) -> tuple[Any, ...]:
    settings, uses = line.settings, line.uses
    order = {name: place for place, name in enumerate([*names.TITLES["method"], *names.TITLES["variant"]])}
    block = [settings.get(name, 0) for name in ("dataset", "setup", "backbone", "steps", "n_labels", "n_way", "n_shot")]
    method = "queries" in uses, "names" in uses, order.get(settings["method"], 0), settings["method"]
    return *block, *method, order.get(settings.get("variant", ""), 0), settings.get("layers", 0)


def labels(lines: Sequence[Line], titles: bool) -> pd.DataFrame:
    """A column for each setting in which the lines differ, and `options` last."""
    shown = [name for name in differing([line.settings for line in lines]) if _needs_column(name, lines)]
    columns = {}
    for name in sorted(shown, key=lambda name: FIRST.index(name) if name in FIRST else len(FIRST)):
        if name in DIGESTS:
            columns[DIGESTS[name]] = [_version(name, line, lines) for line in lines]
        else:
            heading = HEADINGS.get(name, name.replace("_", " ")) if titles else name
            columns[heading] = [line.text(name, titles) for line in lines]
    if any(options := [_options(line, lines) for line in lines]):
        columns["options"] = options
    return pd.DataFrame(columns, range(len(lines)))


def _needs_column(name: str, lines: Sequence[Line]) -> bool:
    having = [line for line in lines if name in line.settings]
    if name == "options" or all(names.setup_settings(x.rows.iloc[0]).get(name) == x.settings[name] for x in having):
        return False
    pairs = {(line.settings.get(FOLLOWS.get(name, "")), str(line.settings[name])) for line in having}
    return len(pairs) > len({leader for leader, _ in pairs})


def _version(name: str, line: Line, lines: Sequence[Line]) -> str:
    """`current` for the digest that was stored last, then `earlier 1`, `earlier 2` and so on."""
    leader = FOLLOWS.get(name, "")
    peers = [each for each in lines if each.settings.get(leader) == line.settings.get(leader)]
    peers.sort(key=lambda each: each.rows.index.max(), reverse=True)
    digests = list(dict.fromkeys(each.text(name, False) for each in peers))
    if len(digests) == 1 or not line.text(name, False):
        return ""
    age = [digest for digest in digests if digest].index(line.text(name, False))
    return f"earlier {age}" if age else "current"


def _options(line: Line, lines: Sequence[Line]) -> str:
    """The options that differ from the head's defaults, or from those of another line of the same method."""
    method = line.settings["method"]
    others = [other.settings.get("options", {}) for other in lines if other.settings["method"] == method]
    others += [HEADS[method].resolve({})] if method in HEADS else []
    texts = {}
    for _, row in line.rows.drop_duplicates("protocol").iterrows():
        own = identity(row).get("options", {})
        changed = {name: x for name, x in own.items() if any(each.get(name, x) != x for each in others)}
        parts = [f"{name}={x:g}" if isinstance(x, float) else f"{name}={x}" for name, x in changed.items()]
        texts[row["protocol"]] = ", ".join(parts)
    if len(set(texts.values())) == 1:
        return texts.popitem()[1]
    return "; ".join(f"{protocol}: {text or 'defaults'}" for protocol, text in texts.items())


def shared(lines: Sequence[Line], titles: bool) -> str:
    """For a caption: the data, the training and the departures from the usual that all lines have in common."""
    varied = differing([line.settings for line in lines])
    texts = {name: line.text(name, titles) for line in lines for name in line.settings if name not in varied}
    usual = USUAL | {"layers": "1" if "n_labels" in lines[0].settings else "3"}
    unusual = [name for name, x in usual.items() if texts.get(name, x) not in (x, names.title(name, x))]
    has_setups = all(line.settings["setup"] for line in lines)
    if texts.get("setup"):
        texts["setup"] = names.setups(pd.concat([line.rows for line in lines]))

    def text(name: str) -> str:
        if name in ("dataset", "method", "setup", "backbone"):
            return texts[name]
        return f"{name.replace('_', ' ')} {texts[name]}" if titles else f"{name}={texts[name]}"

    shown = ["dataset", "method", *(["setup"] if has_setups else TRAINING), *unusual]
    return ", ".join(text(name) for name in shown if name in texts)
