"""Stored rows, their identities, their pairing and their intervals."""

from fslib.bench.datasets.files import as_cell
from fslib.bench.results.estimates import Estimate
from fslib.bench.results.rows import Score
from fslib.bench.results.table import Results, check_demo_folder, file_name

__all__ = ["Estimate", "Results", "Score", "as_cell", "check_demo_folder", "file_name"]
