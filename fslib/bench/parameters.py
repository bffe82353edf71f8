"""Which parameters a notebook takes, and their checks."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, PositiveInt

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


class OwnParameters(Validated):
    """The types of the parameters that are no settings. Each notebook has its own defaults for them."""

    methods: Annotated[list[Method], Listed] | None = None
    backbones: Annotated[list[Backbone], Listed] | None = Field(None, min_length=1)
    shots: Annotated[list[PositiveInt], Listed] | None = Field(None, min_length=1)
    paper_shots: Annotated[list[PositiveInt], Listed] | None = None
    protocols: Annotated[list[Protocol], Listed] | None = Field(None, min_length=1)
    tuned_options: Annotated[dict[Method, dict[PositiveInt, ByProtocol]], FromJson] | None = None
    max_layers: int | None = Field(None, ge=0, le=16)
    query: Text | None = None
    support: Text | list[Text] | None = None
    classes: Text | list[Text] | None = None
    model: Text | None = None
    inductive: bool | None = None


def read(path: Path) -> tuple[list[tuple[list[str], str]], dict[str, Any]]:
    """The tags and the source of each cell, and the notebook's metadata. Importing nbformat would take a second."""
    try:
        content = json.loads(path.read_bytes())
        cells = [(cell["metadata"].get("tags", []), "".join(cell["source"])) for cell in content["cells"]]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is no notebook.") from error
    return cells, content.get("metadata", {})


def assigned(source: str) -> list[str]:
    """The parameters in a cell's text, which may hold a syntax error."""
    return re.findall(r"^(\w+) *(?::[^=\n]+)?=", source, re.MULTILINE)


def _declared(path: Path) -> set[str]:
    return {name for tags, source in read(path)[0] if "parameters" in tags for name in assigned(source)}


def kind_of(path: Path) -> str:
    return "semi" if "n_labels" in _declared(path) else "fewshot"


def accepted(path: Path) -> set[str]:
    """A notebook's parameters. One whose metadata has `fslib.all_settings_but` takes the other settings too."""
    fields = KINDS[kind_of(path)].model_fields.keys()
    return _declared(path) | fields - set(read(path)[1].get("fslib", {}).get("all_settings_but", fields))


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
        s, own = typed(KINDS[kind_of(path)], {name: given[name] for name in names})
        found = {**given, **s.pick(*names), **own}
        values[path] = {name: found[name] for name in given if name in takes}
    return values, s
