"""The names of models that were trained elsewhere."""

import re
from pathlib import Path

EXTERNAL = {"dinov2-small": "facebook/dinov2-small", "siglip": "google/siglip-base-patch16-224"}


def is_hub_id(name: str | Path) -> bool:
    """Whether this names a model on Hugging Face, or a folder that holds one."""
    path = Path(name).expanduser()
    if name in EXTERNAL or (path / "config.json").is_file():
        return True
    is_ours = path.exists() or path.suffix in (".safetensors", ".py")
    return not is_ours and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(name)) is not None
