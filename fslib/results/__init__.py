"""Stored rows, their pairing and their intervals."""

from fslib.results.table import Estimate, Results, Score, as_cell, check_demo_folder, file_name

__all__ = ["Estimate", "Results", "Score", "as_cell", "check_demo_folder", "file_name"]
