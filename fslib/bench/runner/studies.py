"""Studies. Each is one table or figure: a notebook, and a file of its parameters in notebooks/studies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

import fslib
from fslib.bench.config import Common
from fslib.bench.parameters import checked
from fslib.bench.setups import SETUPS
from fslib.bench.shipped import SHIPPED
from fslib.bench.yaml_file import read_yaml
from fslib.errors import InputError, unknown

OF_THE_PAPERS = ("table1", "table2", "table3", "figure3", "scuttle")


class _RunEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")
    changes: dict[str, Any] = {}
    cost: str = "not measured"
    depths: list[Literal["features", "backbone", "scratch"]] = []  # where its setup's shipped files don't tell


class _StudyEntry(BaseModel):
    """The key `study` of a file. All other keys are the notebook's parameters."""

    model_config = ConfigDict(extra="forbid")
    notebook: str
    title: str = ""
    runs: list[_RunEntry] = [_RunEntry()]


@dataclass(frozen=True, eq=False)
class Run:
    """One execution of a study's notebook. A study has several where it spans setups or data sets."""

    study: str
    title: str
    number: int
    notebook: Path
    parameters: dict[str, Any]
    settings: Common
    cost: str
    stated_depths: list[str]

    @property
    def dataset(self) -> str:
        return self.settings.pick("dataset")["dataset"]

    @property
    def setup(self) -> str:
        return self.parameters.get("setup") or ""

    @property
    def depths(self) -> list[str]:
        """Where it can start from."""
        if self.stated_depths:
            return self.stated_depths
        heads = fslib.models.HEADS  # only now, since torch takes seconds to import
        needs_images = any(heads[name].INPUT != "vectors" for name in heads.keys() & self.parameters.get("methods", ()))
        starts = ["backbone"] if needs_images else ["features", "backbone"]
        return [*(what for what in starts if self.setup and SETUPS[self.setup].shipped(what, self.dataset)), "scratch"]

    def may_make(self, study: str, dataset: str, setup: str, method: str) -> bool:
        """Whether a row of this kind is among its own. A user's method has another name in a row than in a file."""
        is_its_method = method in self.parameters.get("methods", [method]) or method not in fslib.models.HEADS
        return (study, dataset, setup) == (self.study, self.dataset, self.setup) and is_its_method

    def __str__(self) -> str:
        return f"{self.study} ({', '.join(filter(None, [self.dataset, self.setup]))})"


def shipped() -> dict[str, Path]:
    """The studies that come with fslib, the papers' own first."""
    paths = {path.stem: path for path in sorted(SHIPPED.glob("notebooks/studies/*.yaml"))}
    return {name: paths[name] for name in (*OF_THE_PAPERS, *paths)}


def find(name: str) -> Path:
    """A study's file, by name or by path."""
    if name.endswith((".yaml", ".yml")):
        return Path(name).expanduser()
    if name not in shipped():
        raise unknown("study", name, shipped())
    return shipped()[name]


def read(path: Path) -> list[Run]:
    """A study's runs, with every parameter checked."""
    parameters = read_yaml(path)
    try:
        if "study" not in parameters:
            raise InputError("it has no key `study`, which names its notebook.")
        entry = _StudyEntry.model_validate(parameters.pop("study"))
        notebook = path.parent / entry.notebook
        if not notebook.is_file():
            notebook = SHIPPED / "notebooks" / entry.notebook
        runs = []
        for number, run in enumerate(entry.runs, 1):
            values, s = checked([notebook], {"profile": "demo", **parameters, **run.changes})
            runs.append(Run(path.stem, entry.title, number, notebook, values[notebook], s, run.cost, [*run.depths]))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, ['study', *fault['loc']]))}: {fault['msg']}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return runs


def listing(runs: list[Run]) -> str:
    """What each study needs, and what it cost where it was measured."""
    lines = []
    for run in runs:
        if run.number == 1:
            lines.append(f"{run.study}: {run.title}")
        needs = "nothing, from features. Or the images" if "features" in run.depths else "the images"
        depths = " or ".join(depth for depth in run.depths if depth != "features")
        lines.append(f"  {run}\n    needs: {needs}, and --from {depths}\n    cost:  {run.cost}")
    return "\n".join(lines)
