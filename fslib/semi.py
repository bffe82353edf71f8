"""The public names of `fslib.bench.semi`: experiments with SCUTTLE."""

from fslib.bench.semi import *  # noqa: F403
from fslib.bench.semi import __all__ as __all__
