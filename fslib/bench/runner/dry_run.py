"""`--dry-run`: the stages that a command needs, which of them are stored, and what like ones cost."""

import io
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import nbformat
import pandas as pd

from fslib.bench import pipeline, semi, store
from fslib.bench.experiment import Experiment, resolve
from fslib.bench.notebook.plans import Planned, recorded, search_of
from fslib.bench.semi import pipeline as semi_pipeline
from fslib.bench.settings import Settings
from fslib.errors import InputError

KINDS = ["networks", "features", "maps", "heads", "scores"]  # a stage can be stored only if those before it are
SAME_COST = ("seed", "options", "semantics", "n_labels")  # these hardly change a training's time
CHECK = re.compile(r"^[^#\n]*\bnotebook\.check\(", re.MULTILINE)
MAGIC = re.compile(r"^(%%?\w|!).*", re.MULTILINE)


class Stage(NamedTuple):
    work: str
    identity: dict[str, Any]
    is_stored: bool


def planned_by(notebook: Path, values: Mapping[str, Any], run: str | None = None) -> list[Planned]:
    """Run a notebook's cells up to the one that calls `notebook.check`, and return what that states."""
    cells = [cell for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code"]
    count = next((number for number, cell in enumerate(cells, 1) if CHECK.search(cell.source)), 0)
    variables, planned = dict[str, Any](__name__="__main__", __package__=None, display=print), list[Planned]()
    environment = {"FSLIB_RUN": run or uuid.uuid4().hex, "MPLBACKEND": "agg"}
    token = recorded.set(planned)
    try:
        with redirect_stdout(io.StringIO()), patch.dict(os.environ, environment):
            for cell in cells[:count]:
                _execute(MAGIC.sub("", cell.source), variables)
                variables |= values if "parameters" in cell.metadata.get("tags", []) else {}
    finally:
        recorded.reset(token)
    return planned


def _execute(source: str, variables: dict[str, Any]) -> None:
    try:
        with store.dry():
            exec(source, variables)
    except store.Missing as missing:
        if missing.kind in KINDS:
            raise InputError("A notebook that trains before its call of notebook.check has no dry run.") from None
        exec(source, variables)  # it only prepares a data set


def _first_missing(compute: Callable[..., object], *arguments: Any) -> int:
    """The place in KINDS of the first stage that the store lacks for a computation."""
    try:
        with store.dry():
            compute(*arguments)
    except store.Missing as missing:
        return KINDS.index(missing.kind)
    return len(KINDS)


def _stages_of(e: Experiment, protocols: Sequence[str]) -> Iterator[Stage]:
    stored = KINDS[: _first_missing(pipeline.scores_of, e, protocols)]
    subject = f"{e.s.setup or e.backbone.name} on {e.data.name}"
    verb = "load" if e.shipped_network or e.backbone.frozen else "train"
    yield Stage(f"{verb} {subject}", e.identity("network"), "networks" in stored)
    yield Stage(f"features of {subject}", e.identity("features"), "features" in stored)
    verb = "train" if e.trains_head and not e.is_end_to_end else "calibrate"
    yield Stage(f"{verb} the head {e.method.name}", e.identity("head"), "heads" in stored)
    yield Stage("evaluate", e.identity("scores") | {"protocols": list(protocols)}, "scores" in stored)


def _stages_with_search(planned: Planned, s: Settings, protocol: str) -> Iterator[Stage]:
    e = resolve(s, planned.head)
    grid, protocols = search_of(s, e.method, protocol)
    if grid:
        for trial in pipeline.trials_of(e, pipeline.combinations(grid)):
            yield from _stages_of(trial, protocols)
        with suppress(store.Missing), store.dry():  # until a search is stored, the defaults stand in for its winner
            e = e.but(options=pipeline.search(s, grid, planned.head, protocols=protocols)[0].options)
    for each in pipeline.by_seed(e):
        yield from _stages_of(each, [protocol])


def _stages(planned: Planned) -> Iterator[Stage]:
    s: Any = planned.s
    if planned.training:
        name = planned.training.__name__.replace("_", " ")
        yield Stage(f"train the {name}", {"settings": s.model_dump()}, _first_missing(planned.training) > 0)
    elif not isinstance(s, Settings):
        for each in (s.but(seed=s.seed + offset) for offset in range(s.seeds)):
            data, is_stored = semi.load(each), _first_missing(semi.train, each) > 0
            yield Stage(f"train {s.method} on {data.name}", semi_pipeline.identity(each, data), is_stored)
    elif planned.search:
        for protocol in planned.protocols:
            yield from _stages_with_search(planned, s, protocol)
    else:
        for e in pipeline.by_seed(resolve(s, planned.head, loop=planned.loop)):
            yield from _stages_of(e, planned.protocols)


def _likeness(identity: Mapping[str, Any]) -> str:
    return store.digest({name: value for name, value in identity.items() if name not in SAME_COST})


def _measured_seconds() -> dict[str, float]:
    """How long the stored trainings took, by their likeness."""
    found = {}
    for folder in (*store.home().glob("networks/*/"), *store.home().glob("heads/*/")):
        with suppress(OSError, ValueError, LookupError):  # it is unfinished or damaged
            record = store.record(folder)
            found[_likeness(record["key"][0] if isinstance(record["key"], list) else record["key"])] = record["seconds"]
    return found


def report(plans: Mapping[str, Sequence[Planned]]) -> str:
    """A line for each kind of work in each plan. A stage that several plans need counts for the first."""
    measured, lines = _measured_seconds(), dict[str, dict[str, Any]]()
    for name, plan in plans.items():
        for work, identity, is_stored in (stage for planned in plan for stage in _stages(planned)):
            seconds = measured.get(_likeness(identity)) if work.startswith("train") and not is_stored else None
            line = {"for": name, "work": work, "stored": is_stored, "to do": not is_stored, "seconds": seconds}
            lines.setdefault(store.digest([work, identity]), line)
    text = [f"{name} states no training." for name, plan in plans.items() if not plan]
    if lines:
        table = pd.DataFrame(lines.values()).astype({"seconds": float}).groupby(["for", "work"], sort=False)
        counts = table[["stored", "to do"]].sum()
        counts["seconds"] = (table["seconds"].mean() * counts["to do"]).map("{:.0f}".format, na_action="ignore")
        text.append(counts.reset_index().to_string(index=False, na_rep=""))
        text.append("Seconds are for the trainings to do, where the store holds like ones to go by.")
    return "\n".join([*text, "Nothing was trained."])
