"""The file of a sweep: fixed settings, and a `grid` of those that vary."""

import json
from dataclasses import dataclass
from itertools import product
from typing import Any

from fslib.bench.config import Common
from fslib.bench.parameters import KINDS, OwnParameters
from fslib.errors import InputError, unknown

MOST = 10_000  # configurations
SWEPT_BY_NOTEBOOKS = {"methods": "method", "backbones": "backbone", "shots": "n_shot", "max_layers": "layers"}
SWEPT_BY_NOTEBOOKS |= {"label_counts": "n_labels", "compared_methods": "method", "tuned_options": "options"}


@dataclass(frozen=True)
class Configuration:
    index: int
    kind: str
    fixed: dict[str, Any]
    varied: dict[str, Any]  # an option is named as in `options.lr`

    @property
    def values(self) -> dict[str, Any]:
        found = {"profile": "demo", "split": "val"} | self.fixed | self.varied
        options = {
            name.removeprefix("options."): found.pop(name) for name in list(found) if name.startswith("options.")
        }
        if isinstance(self.fixed.get("options"), dict) and isinstance(found["options"], dict):
            found["options"] = self.fixed["options"] | found["options"]
        if options and isinstance(given := found.get("options") or {}, dict):
            found["options"] = given | options
        return found

    @property
    def settings(self) -> Common:
        return KINDS[self.kind].of(**{name: value for name, value in self.values.items() if name != "protocols"})

    @property
    def protocols(self) -> list[str]:
        if self.kind == "semi":
            return ["shuffled"]
        return list(OwnParameters(protocols=self.values.get("protocols")).protocols or ["balanced"])

    @property
    def cells(self) -> dict[str, str]:
        """What it varies, as a table shows it."""
        return {name: x if isinstance(x, str) else json.dumps(x, default=str) for name, x in self.varied.items()}

    def __str__(self) -> str:
        return f"configuration {self.index} ({', '.join(f'{name}={text}' for name, text in self.cells.items())})"


def configurations(content: dict[str, Any]) -> list[Configuration]:
    """Every combination of the grid's values. The last name varies fastest."""
    fixed = dict(content)
    grid, kind = fixed.pop("grid", None), str(fixed.pop("kind", "fewshot"))
    if kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    if not isinstance(grid, dict) or not grid:
        raise InputError("A sweep needs a key `grid`, with a list of values under it, such as `layers: [1, 2, 3]`.")
    grid = {str(name): values for name, values in grid.items()}
    if isinstance(grid.get("options"), dict):
        grid |= {f"options.{name}": values for name, values in grid.pop("options").items()}

    count = 1
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"The grid needs a list of values for {name}, such as [1, 2], and has {values!r}.")
        count *= len(values)
    if count > MOST:
        raise InputError(f"The grid has {count} configurations, and the limit is {MOST}.")
    if "out" in grid:
        raise InputError("A sweep has one folder, so `out` can't be in its grid.")
    for name in (*fixed, *grid):
        _check_name(name, kind)
    combinations = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    return [Configuration(index, kind, fixed, varied) for index, varied in enumerate(combinations)]


def _check_name(name: str, kind: str) -> None:
    if name in SWEPT_BY_NOTEBOOKS:
        raise InputError(
            f"{name} is for notebooks. In a sweep, list the values of {SWEPT_BY_NOTEBOOKS[name]} in `grid`."
        )
    if name.partition(".")[0] in ("options", "protocols") and kind == "fewshot" or name in KINDS[kind].model_fields:
        return
    if others := [other for other in KINDS if name in KINDS[other].model_fields]:
        raise InputError(
            f"{name} is a setting of the other paper. To sweep that one, add the line `kind: {others[0]}`."
        )
    raise InputError(f"{unknown('setting', name, KINDS[kind].model_fields)} An option is written as options.{name}.")
