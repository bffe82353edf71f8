"""`--dry-run`: what a command would compute, what the store holds already, and a rough time."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fslib.bench import hardware, methods, parameters, pipeline, semi, store, tuning
from fslib.bench.experiment import Experiment
from fslib.bench.notebook.plans import Planned
from fslib.bench.resolve import resolve
from fslib.bench.runner import kernel, timing
from fslib.bench.semi import pipeline as semi_pipeline
from fslib.bench.settings import Settings

# The store's stages in their order. A stage can be stored only if those before it are.
ORDER = {"networks": 0, "features": 1, "heads": 2, "maps": 3, "scores": 3}
SAME_COST = ("seed", "options", "semantics", "split", "n_labels")  # these hardly change a time


@dataclass(frozen=True)
class Step:
    what: str
    identity: dict[str, Any]
    is_stored: bool
    seconds: Callable[[], float]


def planned_by(notebook: Path, values: Mapping[str, Any], run: str) -> list[Planned]:
    """Run the cells in which a notebook states its experiments, in this process. `run` is as for `in_one_run`."""
    cells, variables = parameters.read(notebook)[0], dict[str, Any](__name__="__main__")
    if not any("plan" in tags for tags, _ in cells):
        return []
    with redirect_stdout(io.StringIO()), kernel.in_run(run):
        for tags, source in cells:
            if {"parameters", "setup", "plan"} & set(tags):
                exec(source, variables)
                variables |= values if "parameters" in tags else {}
    return variables.get("planned", [])


def _missing(work: Callable[[], object]) -> store.Missing | None:
    try:
        with store.dry():
            work()
    except store.Missing as missing:
        return missing
    return None


def _steps_of(e: Experiment, protocols: Sequence[str]) -> Iterator[Step]:
    missing = _missing(partial(pipeline.scores_of, e, protocols))
    stored, subject = ORDER[missing.kind] if missing else 4, f"{e.s.setup or e.backbone.name} on {e.data.name}"
    verb = "load" if e.kept_network or e.backbone.frozen else "train"
    verb = "resume" if missing and missing.has_checkpoint and not stored else verb
    how = " end to end" if e.recipe.BACKBONE_NEEDS else ""
    start = e.s.pick("start_from")
    yield Step(f"{verb} {subject}{how}", e.identity("network") | start, stored > 0, partial(timing.backbone, e))
    yield Step(f"features of {subject}", e.identity("features") | start, stored > 1, partial(timing.all_features, e))
    verb = "train" if e.trains_head and not how else "calibrate"
    yield Step(f"{verb} the head {e.method.name}", e.identity("head") | start, stored > 2, partial(timing.head, e))
    identity = e.identity("scores") | start | {"protocols": list(protocols)}
    yield Step("evaluate", identity, stored > 3, partial(timing.evaluation, e, protocols))


def _few_shot_steps(planned: Planned, s: Settings) -> Iterator[Step]:
    if not planned.search:
        for each in pipeline.by_seed(resolve(s, planned.head)):
            yield from _steps_of(each, planned.protocols)
        return
    for protocol in planned.protocols:
        stated, needed = tuning.plan(s, methods.find(s.method, planned.head), protocol)
        e = resolve(stated, planned.head)
        if needed:
            for trial in pipeline.trials_of(e, pipeline.combinations(needed.grid)):
                yield from _steps_of(trial, needed.protocols)
            with suppress(store.Missing), store.dry():  # until a search is stored, the defaults stand in for its winner
                best, _ = pipeline.search(s, needed.grid, planned.head, protocols=needed.protocols)
                e = e.but(options=best.options)
        for each in pipeline.by_seed(e):
            yield from _steps_of(each, [protocol])


def _semi_steps(s: semi.Settings) -> Iterator[Step]:
    for each in (s.but(seed=s.seed + offset) for offset in range(s.seeds)):
        data = semi.load(each)
        is_stored, seconds = not _missing(partial(semi.train, each)), partial(timing.semi_supervised, each, data)
        yield Step(f"train {s.method} on {data.name}", semi_pipeline.identity(each, data), is_stored, seconds)


def _steps(planned: Planned) -> Iterator[Step]:
    if isinstance(planned.s, Settings):
        return _few_shot_steps(planned, planned.s)
    assert isinstance(planned.s, semi.Settings)
    return _semi_steps(planned.s)


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def table(plans: Mapping[str, Sequence[Planned]]) -> pd.DataFrame:
    """A line for each kind of work of each plan. What an earlier plan computes is left out of the later ones."""
    seen, costs, lines = set(), dict[str, float](), []
    for name, step in ((name, step) for name, plan in plans.items() for each in plan for step in _steps(each)):
        if (key := store.digest(step.identity)) in seen:
            continue
        seen.add(key)
        alike = store.digest({name: value for name, value in step.identity.items() if name not in SAME_COST})
        if not step.is_stored and alike not in costs:
            costs[alike] = step.seconds()
        lines.append((name, step.what, step.is_stored, not step.is_stored, 0 if step.is_stored else costs[alike]))
    found = pd.DataFrame(lines, columns=["for", "work", "stored", "to do", "seconds"])
    return found.groupby(["for", "work"], sort=False).sum().reset_index()


def report(plans: Mapping[str, Sequence[Planned]]) -> str:
    found, lines = table(plans), []
    if len(found):
        s = next(each.s for plan in plans.values() for each in plan)
        shown = found.assign(time=found["seconds"].map(in_words).where(found["to do"] > 0, ""))
        lines += [
            shown.drop(columns="seconds").to_string(index=False),
            f"About {in_words(found['seconds'].sum())} in all, one after another, on "
            f"{hardware.describe(hardware.choose(s.device), s.precision)}. That is a guess from a few steps, "
            "without start-up, drawing, checkpoints or early stopping.",
        ]
    if silent := [name for name, plan in plans.items() if not plan]:
        lines.append(f"These state no training: {', '.join(silent)}.")
    return "\n".join([*lines, "Nothing was trained."])
