"""Stored rows, their identities, their pairing and their intervals."""

from fslib.bench.results.estimates import Estimate
from fslib.bench.results.rows import Score
from fslib.bench.results.table import Results, check_demo_folder

__all__ = ["Estimate", "Results", "Score", "check_demo_folder"]
