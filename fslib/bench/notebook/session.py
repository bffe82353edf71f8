"""From a notebook's parameters cell to its settings."""

import os
import re
import sys
import warnings
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from IPython import get_ipython

from fslib.bench import config, hardware, parameters, store
from fslib.bench.progress import notice
from fslib.bench.results import Results, check_demo_folder
from fslib.bench.settings import Settings
from fslib.bench.shipped import SHIPPED
from fslib.errors import InputError, unknown

PLAIN = (str, int, float, list, tuple, range, dict, Path, np.generic)
SETS_PROFILE = re.compile(r"^profile *(:[^=\n]+)?=(?!=)", re.MULTILINE)


def notebook_settings(
    variables: dict[str, Any],
    kind: type[config.Kind] = Settings,  # type: ignore[assignment]
    *,
    like: str | None = None,
) -> config.Kind:
    """Validate and show the settings in a notebook's parameters cell, the one that sets `profile`. Pass `globals()`.

    `like` is the number of the shipped notebook whose parameters this one takes, such as `"02"`. Any other gets a
    notice. Those that are no settings, such as `shots`, stay variables and get their type: `"1,5"` becomes `[1, 5]`.
    It also moves from the notebooks' folder up to the project's, where commands read and write.
    """
    if "FSLIB_RUN" not in os.environ and Path.cwd().name == "notebooks" and Path("00_overview.ipynb").exists():
        os.chdir("..")
    takes = _accepted_by(like) if like else set(kind.model_fields)
    shell = get_ipython()
    cell = _watched_cell(shell) if shell and variables is shell.user_ns else _Cell(variables)
    given = cell.read(takes)
    for name in sorted(given.keys() - takes):
        hint = "".join(f" Did you mean {nearest!r}?" for nearest in get_close_matches(name.lower(), takes, n=1))
        is_known = name in kind.model_fields or name in parameters.OwnParameters.model_fields
        if not is_known and get_close_matches(name, takes - {"labels"}, cutoff=0.8):
            raise InputError(f"Unknown parameter {name!r}.{hint}")
        if like:
            hint = f' For the head\'s, write options = {{"{name}": ...}}.' if name in ("lr", "weight_decay") else hint
            notice(f"This notebook has no parameter {name!r}, so it changes no setting.{hint}")

    s, own = parameters.typed(kind, {name: given.get(name) for name in takes})
    if s.profile == "demo":
        check_demo_folder(parameters.out_folder(s))
    device = hardware.describe(hardware.choose(s.device), s.precision)
    print(f"Running on {device}. Results go to {parameters.out_folder(s).absolute()}")
    print("Settings:", ", ".join(f"{name}={x!r}" for name, x in (s.model_dump() | own).items() if name in given))
    hardware.keep_pages()
    for name, value in own.items():
        variables[name] = value
    store.written.clear()
    cell.settings = s = config.in_one_pass(config.in_one_run(s, os.environ.get("FSLIB_RUN")), like is not None)
    return s


def _accepted_by(number: str) -> set[str]:
    shipped = {path.name[:2]: path for path in SHIPPED.glob("notebooks/[0-9][0-9]_*.ipynb")}
    if number not in shipped:
        raise unknown("notebook", number, shipped)
    return parameters.accepted(shipped[number]) | {"out", "device"}


def _is_imported(name: str, value: Any) -> bool:
    """Whether a variable is a module, a class or a function, or a constant that a module holds under that name."""
    modules = [getattr(module, "__dict__", {}) for key, module in list(sys.modules.items()) if key != "__main__"]
    return hasattr(value, "__name__") or (value is not None and any(each.get(name) is value for each in modules))


@dataclass
class _Cell:
    """The parameters cell as it last ran. No variable of another cell is a parameter."""

    variables: dict[str, Any]
    names: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    error: BaseException | None = None
    settings: config.Common | None = None

    def read(self, takes: set[str]) -> dict[str, Any]:
        if error := self.error:  # Run All may go on after a cell that fails at once
            raise InputError(f"The parameters have a mistake ({type(error).__name__}: {error}). Text needs quotes.")
        found = {name: x for name in takes if isinstance(x := self.variables.get(name), PLAIN)}
        found = {name: x for name, x in found.items() if name != "labels" or isinstance(x, str | Path)}  # a usual name
        if "profile" not in self.values:
            # A new kernel has run only the parameters, papermill's among them, and then the imports.
            onward = dropwhile(lambda name: name != "profile", self.variables)
            before_imports = takewhile(lambda name: not _is_imported(name, self.variables[name]), onward)
            names = self.names or [*before_imports, *found]
            self.values = {name: self.variables.get(name) for name in names if not name.startswith("_")}
        for name in sorted(found.keys() - parameters.OwnParameters.model_fields):
            if found[name] is not self.values.get(name):
                notice(f"{name}={found[name]!r} is not in the parameters cell, so it changes no setting.")
        values = {name: x.tolist() if isinstance(x, np.ndarray | np.generic) else x for name, x in self.values.items()}
        return {name: x for name, x in values.items() if isinstance(x, PLAIN) or (name in takes and x is not None)}

    def before_run(self, info: Any) -> None:
        is_injected = info.raw_cell.startswith("# Parameters\n")  # by papermill, to add to the notebook's own
        if is_injected or SETS_PROFILE.search(info.raw_cell):
            self.names = (self.names if is_injected else []) + parameters.assigned(info.raw_cell)
            self.values, self.error = {}, None
            for name in ("s", "results"):
                if isinstance(self.variables.get(name), config.Common | Results):
                    self.variables[name] = _Outdated()

    def after_run(self, result: Any) -> None:
        if result and SETS_PROFILE.search(result.info.raw_cell):
            self.error = result.error_before_exec or result.error_in_exec
        if self.settings:
            config.tell_never_used(self.settings)


class _Outdated:
    """Takes the place of what earlier parameters made, so that no later cell runs on them."""

    def __getattr__(self, name: str) -> Any:
        advice = "The parameters have changed. Run the cell below them, and mend what it refuses."
        raise AttributeError(name) if name.startswith("_") else InputError(advice)


@cache
def _watched_cell(shell: Any) -> _Cell:
    """Follow a kernel's parameters cell from now on. A warning and an interrupt get one line each."""
    cell = _Cell(shell.user_ns)
    cell.after_run(shell.last_execution_result)
    shell.events.register("pre_run_cell", cell.before_run)
    shell.events.register("post_run_cell", cell.after_run)
    shell.set_custom_exc((KeyboardInterrupt,), _show_interrupt)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    warnings.filterwarnings("ignore", "IProgress not found")  # the hub's libraries ask for widgets, and text will do
    return cell


def _show_interrupt(shell: Any, kind: type, error: Any, traceback: Any, tb_offset: int | None = None) -> None:
    error._render_traceback_ = lambda: ["Interrupted. Run the cell again, and a stored training resumes."]
    shell.showtraceback((kind, error, traceback))
