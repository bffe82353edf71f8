"""Reading a YAML file of settings."""

from pathlib import Path
from typing import Any

import yaml

from fslib.errors import InputError


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"the key {key.value} is given twice, again on line {key.start_mark.line + 1}.")
            seen.add(str(key.value))
        return node


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict | None):
        raise InputError(f"{path} should hold one `name: value` a line, such as `n_shot: 5`.")
    return {str(name): value for name, value in (content or {}).items()}
