"""What a running kernel remembers of its cells, and how it shows errors. Outside a kernel, it has no effect."""

import ast
import warnings
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from typing import Any

from IPython import get_ipython

from fslib.bench.config import Common
from fslib.bench.results import Results
from fslib.errors import InputError


def _assigned(cell: str) -> list[str]:
    with suppress(SyntaxError):
        statements = [node for node in ast.parse(cell).body if isinstance(node, ast.Assign | ast.AnnAssign)]
        names = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)]
        return [node.id for node in names if isinstance(node.ctx, ast.Store)]
    return []


def _holds_parameters(cell: str) -> bool:
    """Whether this is some version of the first cell. papermill's own, which follows it, has a heading."""
    return not cell.startswith("# Parameters\n") and any(line.startswith("profile =") for line in cell.splitlines())


def typed_and_deleted(variables: Mapping[str, Any]) -> tuple[list[str], set[str]]:
    """The names in the parameters as they stand, and those whose line has gone, though the kernel still has them."""
    cells = variables.get("In")
    if not isinstance(cells, list):
        return list(variables), set()
    starts = [number for number, cell in enumerate(cells) if _holds_parameters(cell)]
    if not starts:
        return [], set()
    injected = [cell for cell in cells[starts[-1] :] if cell.startswith("# Parameters\n")]
    typed = [name for cell in (cells[starts[-1]], *injected) for name in _assigned(cell)]
    last_set = {name: number for number, cell in enumerate(cells) for name in _assigned(cell)}
    return typed, {name for name, number in last_set.items() if number in starts[:-1]}


def check_last_cell() -> None:
    """Run All may go on after a cell that fails at once. If that held the parameters, they still have older values."""
    last = getattr(get_ipython(), "last_execution_result", None)
    if last and not last.success and _holds_parameters(last.info.raw_cell):
        error = last.error_before_exec or last.error_in_exec
        raise InputError(f"The parameters have a mistake ({type(error).__name__}: {error}). Text needs quotes.")


class Unset:
    """Takes the place of what earlier parameters made, so that no later cell runs on them."""

    def __init__(self, error: InputError) -> None:
        self._message = f"Mend the parameters, and run again from the first cell. {error}"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else InputError(self._message)


def unset(variables: Mapping[str, Any], error: InputError) -> None:
    if isinstance(variables, MutableMapping):
        stale = [name for name, value in variables.items() if isinstance(value, Common | Results | Unset)]
        variables.update(dict.fromkeys(stale, Unset(error)))


def shorten_messages() -> None:
    """A warning and an interrupt get one line each."""
    warnings.filterwarnings("ignore", "IProgress not found")  # the hub's libraries ask for widgets, and text will do
    if shell := get_ipython():
        warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
        shell.set_custom_exc((KeyboardInterrupt,), _show_interrupt)


def _show_interrupt(shell: Any, kind: type, error: Any, traceback: Any, tb_offset: int | None = None) -> None:
    error._render_traceback_ = lambda: ["Interrupted. Run the cell again, and a stored training resumes."]
    shell.showtraceback((kind, error, traceback))
