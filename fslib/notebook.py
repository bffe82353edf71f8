"""What every notebook starts with."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from fslib.core import hardware
from fslib.core.config import Common, in_one_run
from fslib.fewshot.config import Settings

PLAIN = (type(None), str, int, float, list, tuple, dict, Path)
Kind = TypeVar("Kind", bound=Common)


def notebook_settings(variables: Mapping[str, Any], kind: type[Kind] = Settings) -> Kind:  # type: ignore[assignment]
    """Resolve, validate and show the settings that a notebook's parameters give. Pass `globals()`."""
    # A cell that is run again may find a trained `model` or a tensor `query`, which are no parameters.
    given = {name: variables[name] for name in kind.model_fields if isinstance(variables.get(name, ...), PLAIN)}
    s = kind.of(**{"profile": "demo", **given})
    print(f"Running on {hardware.describe(hardware.choose(s.device))}.")
    print(", ".join(f"{name}={value}" for name, value in s.model_dump().items() if name in given))
    return in_one_run(s, os.environ.get("FSLIB_RUN"))
