"""Which parameters a notebook's file takes."""

import json
import re
from pathlib import Path
from typing import Any

from fslib.bench import semi
from fslib.bench.config import Common, of_an_experiment
from fslib.bench.settings import Settings
from fslib.errors import InputError

KINDS: dict[str, type[Common]] = {"semi": semi.Settings, "fewshot": Settings}


def read(path: Path) -> tuple[list[tuple[list[str], str]], dict[str, Any]]:
    """The tags and the source of each cell, and the notebook's metadata. Importing nbformat would take a second."""
    try:
        content = json.loads(path.read_bytes())
        cells = [(cell["metadata"].get("tags", []), "".join(cell["source"])) for cell in content["cells"]]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is no notebook.") from error
    return cells, content.get("metadata", {})


def _declared(path: Path) -> set[str]:
    source = "\n".join(source for tags, source in read(path)[0] if "parameters" in tags)
    return set(re.findall(r"^(\w+) *(?::[^=\n]+)?=", source, re.MULTILINE))


def kind_of(path: Path) -> str:
    return "semi" if "n_labels" in _declared(path) else "fewshot"


def accepted(path: Path) -> set[str]:
    """A notebook's parameters. One whose metadata has `fslib.all_settings_but` takes the other settings too."""
    if (excepted := read(path)[1].get("fslib", {}).get("all_settings_but")) is None:
        return _declared(path)
    return _declared(path) | (of_an_experiment(KINDS[kind_of(path)]) - set(excepted))
