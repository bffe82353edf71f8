"""From a notebook's parameters to its settings."""

import os
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from fslib.bench import hardware, parameters, store
from fslib.bench.config import Common, Kind, in_one_pass, in_one_run
from fslib.bench.notebook import session
from fslib.bench.results import check_demo_folder
from fslib.bench.settings import Settings
from fslib.bench.shipped import SHIPPED
from fslib.errors import InputError, notice, unknown
from fslib.models.head import Head

PLAIN = (type(None), str, int, float, list, tuple, range, dict, Path, np.generic, np.ndarray)
PATHS = ("dataset", "unlabelled", "words", "support", "query", "model", "labels")
USUAL = {"labels", "classes"}  # settings that are also usual names for variables of one's own


def notebook_settings(
    variables: Mapping[str, Any],
    kind: type[Kind] = Settings,  # type: ignore[assignment]
    *,
    like: str | None = None,
) -> Kind:
    """Resolve, validate and show the settings that a notebook's parameters give. Pass `globals()`.

    `like` is the number of the shipped notebook whose settings this one uses, such as `"02"`. Any other parameter then
    gets a notice. It also moves from the notebooks' folder up to the project's, where commands read and write.
    """
    session.shorten_messages()
    try:
        session.check_last_cell()
        given = _given(variables, kind, like)
        s = kind.of(**{"profile": "demo", **given})
        if s.profile == "demo":
            check_demo_folder(out_folder(s))
        device = hardware.describe(hardware.choose(s.device), s.precision)
    except InputError as error:
        session.unset(variables, error)
        raise
    print(f"Running on {device}. Results go to {out_folder(s).absolute()}")
    chosen = {name: value for name, value in s.model_dump().items() if s.is_chosen(name)}
    print("Settings: " + ", ".join(f"{name}={value!r}" for name, value in chosen.items()))
    store.written.clear()
    return in_one_pass(in_one_run(s, os.environ.get("FSLIB_RUN")))


def out_folder(s: Common) -> Path:
    return Path(s.out).expanduser()


def _given(variables: Mapping[str, Any], kind: type[Common], like: str | None) -> dict[str, Any]:
    typed, deleted = session.typed_and_deleted(variables)
    # A cell that is run again may find a trained `model` or a tensor `query`, which are no parameters.
    plain: dict[str, Any] = {
        name: value for name, value in variables.items() if isinstance(value, PLAIN) and name not in deleted
    }
    if not isinstance(plain.get("labels"), str | Path):
        plain.pop("labels", None)
    if like != "08":
        plain.pop("classes", None)
    used = _used_by(like) & set(kind.model_fields) if like else set(kind.model_fields)
    for name in typed:
        if plain.get(name) is not None and name not in used and not name.startswith("_"):
            _tell_unused(name, kind, used, is_stated=like is not None)

    given = {name: plain[name] for name in kind.model_fields if name in plain}
    given = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in given.items()}
    if "FSLIB_RUN" not in os.environ:
        _leave_notebooks_folder()
        given |= _beside_notebooks(given)
    return given


def _used_by(number: str) -> set[str]:
    shipped = {path.name[:2]: path for path in SHIPPED.glob("notebooks/[0-9][0-9]_*.ipynb")}
    if number not in shipped:
        raise unknown("notebook", number, shipped)
    return parameters.accepted(shipped[number]) | {"out", "device"}


def _tell_unused(name: str, kind: type[Common], used: Collection[str], is_stated: bool) -> None:
    """A name that is nearly a setting is a typing error. Any other may be the user's own variable."""
    hint = "".join(f" Did you mean {nearest!r}?" for nearest in get_close_matches(name.lower(), used, n=1))
    if name.lower() in Head.TRAINING and "options" in used:
        hint = f' For the head\'s, write options = {{"{name.lower()}": ...}}.' + hint
    if name not in kind.model_fields and get_close_matches(name, kind.model_fields.keys() - USUAL, cutoff=0.8):
        raise InputError(f"Unknown parameter {name!r}.{hint}")
    if is_stated:
        notice(f"This notebook has no parameter {name!r}, so it changes no setting.{hint}")


def _leave_notebooks_folder() -> None:
    here = Path.cwd()
    if here.name == "notebooks" and (here / "00_overview.ipynb").exists():
        os.chdir(here.parent)


def _beside_notebooks(given: dict[str, Any]) -> dict[str, str]:
    """The inputs that are found from the notebooks' folder alone."""
    found = {}
    for name in PATHS:
        value = given.get(name)
        if not isinstance(value, str | Path) or Path(value).expanduser().exists():
            continue
        if Path("notebooks").is_dir() and Path("notebooks", value).exists():
            found[name] = os.path.normpath(Path("notebooks", value).absolute())
            notice(f"Paths are read from {Path.cwd()}, where {value} is not. Taking {found[name]}.")
    return found
