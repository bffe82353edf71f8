"""Where the notebooks, the docs and the measured results are: in the checkout, or inside an installed package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "workspace" if (_PACKAGE / "workspace").is_dir() else _PACKAGE.parent
