"""The public names of `fslib.bench.notebook`: what the notebooks share."""

from fslib.bench.notebook import *  # noqa: F403
from fslib.bench.notebook import __all__ as __all__
