"""The public names of `fslib.bench.report`: tables, figures and verdicts."""

from fslib.bench.report import *  # noqa: F403
from fslib.bench.report import __all__ as __all__
