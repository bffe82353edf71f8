"""What every notebook starts with."""

from collections.abc import Mapping
from typing import Any

from fslib import hardware
from fslib.config import Settings, settings


def notebook_settings(variables: Mapping[str, Any]) -> Settings:
    """Resolve, validate and show the settings that a notebook's parameters give. Pass `globals()`."""
    s = settings(**{name: variables[name] for name in Settings.model_fields if name in variables})
    print(f"Running on {hardware.describe(hardware.choose(s.device))}.")
    print(", ".join(f"{name}={value}" for name, value in s.model_dump().items() if name in variables))
    return s
