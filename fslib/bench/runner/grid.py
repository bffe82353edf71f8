"""The file of a sweep: fixed settings, and a `grid` of those that vary."""

import json
import math
from dataclasses import dataclass
from itertools import product
from typing import Any

from fslib.bench.config import Common
from fslib.bench.parameters import KINDS, typed
from fslib.errors import InputError, unknown

LIMIT = 10_000  # configurations


@dataclass(frozen=True)
class Configuration:
    index: int
    kind: str
    fixed: dict[str, Any]
    varied: dict[str, Any]  # an option is named as in `options.lr`

    @property
    def values(self) -> dict[str, Any]:
        found = {"profile": "demo", "split": "val"} | self.fixed | self.varied
        dotted = {name.removeprefix("options."): found.pop(name) for name in list(found) if name.startswith("options.")}
        parts = [part for part in (self.fixed.get("options"), self.varied.get("options"), dotted) if part]
        if parts and all(isinstance(part, dict) for part in parts):
            found["options"] = {name: value for part in parts for name, value in part.items()}
        elif dotted:
            raise InputError("`options` should hold one `name: value` a line.")
        return found

    def settings(self) -> Common:
        return typed(KINDS[self.kind], self.values)[0]

    def protocols(self) -> list[str]:
        given = typed(KINDS[self.kind], self.values)[1].get("protocols")
        return given or ["shuffled" if self.kind == "semi" else "balanced"]

    @property
    def cells(self) -> dict[str, str]:
        """What it varies, as a table shows it."""
        return {name: x if isinstance(x, str) else json.dumps(x, default=str) for name, x in self.varied.items()}

    def __str__(self) -> str:
        return f"configuration {self.index} ({', '.join(f'{name}={text}' for name, text in self.cells.items())})"


def configurations(content: dict[str, Any]) -> list[Configuration]:
    """Every combination of the grid's values. The last name varies fastest."""
    fixed = {name: value for name, value in content.items() if name not in ("grid", "kind", "study")}
    grid, kind = content.get("grid"), str(content.get("kind", "fewshot"))
    if kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    if not isinstance(grid, dict) or not grid:
        raise InputError("A sweep needs a key `grid`, with a list of values under it, such as `layers: [1, 2, 3]`.")
    grid = {str(name): values for name, values in grid.items()}
    for name, values in (grid.pop("options") if isinstance(grid.get("options"), dict) else {}).items():
        if grid.setdefault(f"options.{name}", values) is not values:
            raise InputError(f"The grid gives the option {name} twice.")
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"The grid needs a list of values for {name}, such as [1, 2], and has {values!r}.")
    if (count := math.prod(map(len, grid.values()))) > LIMIT:
        raise InputError(f"The grid has {count} configurations, and the limit is {LIMIT}.")
    known = KINDS[kind].model_fields.keys() - {"out"} | ({"protocols"} if kind == "fewshot" else set())
    for name in (*fixed, *grid):
        if name not in known and not (name.startswith("options.") and "options" in known):
            hint = f"A head's option is written as options.{name}, and SCUTTLE's settings need `kind: semi`."
            raise InputError(f"{unknown('setting', name, known)} {hint}")
    combinations = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    return [Configuration(index, kind, fixed, varied) for index, varied in enumerate(combinations)]
