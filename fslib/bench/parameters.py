"""Which parameters a notebook takes, and their checks."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from symtable import symtable
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from fslib.bench import semi
from fslib.bench.config import Common, Kind, Listed, Text, Validated, unknown_name
from fslib.bench.settings import Backbone, FromJson, Method, Options, Settings
from fslib.errors import InputError

KINDS: dict[str, type[Common]] = {"semi": semi.Settings, "fewshot": Settings}
Protocol = Literal["balanced", "unbalanced", "inductive"]


def _by_protocol(given: Any) -> Any:
    """One set of options serves every protocol."""
    is_nested = isinstance(given, dict) and any(isinstance(value, dict) for value in given.values())
    return given if is_nested else dict.fromkeys(get_args(Protocol), given)


ByProtocol = Annotated[dict[Protocol, Options], BeforeValidator(_by_protocol)]
Tuned = Annotated[dict[Method, dict[PositiveInt, ByProtocol]], FromJson]


class OwnParameters(Validated):
    """The types of the parameters that are no settings. Each notebook has its own defaults for them."""

    methods: Annotated[list[Method], Listed] | None = None
    backbones: Annotated[list[Backbone], Listed] | None = Field(default=None, min_length=1)
    shots: Annotated[list[PositiveInt], Listed] | None = Field(default=None, min_length=1)
    paper_shots: Annotated[list[PositiveInt], Listed] | None = None
    protocols: Annotated[list[Protocol], Listed] | None = Field(default=None, min_length=1)
    tuned_options: Tuned | None = None
    one_query_options: Tuned | None = None
    n_unlabelled: PositiveInt | None = None
    distractors: NonNegativeInt | None = None
    base_classes: int | None = Field(default=None, ge=3)
    sessions: PositiveInt | None = None
    max_layers: int | None = Field(default=None, ge=0, le=16)
    query: Text | None = None
    support: Text | list[Text] | None = None
    classes: Text | list[Text] | None = None
    model: Text | None = None
    inductive: bool | None = None
    page: PositiveInt | None = None


def assigned(source: str) -> list[str]:
    """The variables that a cell sets."""
    try:
        return [symbol.get_name() for symbol in symtable(source, "cell", "exec").get_symbols() if symbol.is_assigned()]
    except SyntaxError:  # a mistake, or one of IPython's magics
        return re.findall(r"^(\w+) *(?::[^=\n]+)?=", source, re.MULTILINE)


def accepted(path: Path) -> set[str]:
    """A notebook's parameters. One whose metadata has `fslib.all_settings_but` takes the other settings too."""
    try:
        content = json.loads(path.read_bytes())  # importing nbformat would take a second
        cells = ["".join(c["source"]) for c in content["cells"] if "parameters" in c["metadata"].get("tags", [])]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is no notebook.") from error
    declared = set(assigned("\n".join(cells)))
    fields = _kind(declared).model_fields.keys()
    return declared | fields - set(content.get("metadata", {}).get("fslib", {}).get("all_settings_but", fields))


def _kind(names: set[str]) -> type[Common]:
    return semi.Settings if "n_labels" in names else Settings


def out_folder(s: Common) -> Path:
    folder = Path(s.out).expanduser()
    if file := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise InputError(f"out={s.out!r} must be a folder, but {file} is a file.")
    return folder


def typed(kind: type[Kind], given: Mapping[str, Any]) -> tuple[Kind, dict[str, Any]]:
    """The settings among some parameters, and the notebook's own, both validated."""
    chosen = {name: value for name, value in given.items() if name in kind.model_fields and value is not None}
    s = kind.of(**{"profile": "demo"} | chosen)
    out_folder(s)
    own = {name: given[name] for name in given if name in OwnParameters.model_fields}
    return s, OwnParameters(**own).model_dump(include=set(own))


def checked(paths: Sequence[Path], given: Mapping[str, Any]) -> tuple[dict[Path, dict[str, Any]], Common]:
    """Each notebook's parameters as typed values, so that `false` is False, and the last notebook's settings."""
    known = {"profile", "out"}.union(*map(accepted, paths))
    for name in given.keys() - known:
        raise unknown_name("parameter", name, known)
    values = {}
    for path in paths:
        takes = accepted(path)
        names = given.keys() & {"profile", "out", "device", "precision", *takes}
        s, own = typed(_kind(takes), {name: given[name] for name in names})
        found = {**given, **s.pick(*names), **own}
        values[path] = {name: found[name] for name in given if name in takes}
    return values, s
