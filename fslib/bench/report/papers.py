"""The papers' own tables. Notebook 07 lays them out, in the cells tagged `layout`, where a reader can edit them."""

import json
from typing import Any

import pandas as pd

from fslib.bench.report.markup import Table
from fslib.bench.results import Results
from fslib.bench.shipped import SHIPPED

NOTEBOOK = SHIPPED / "notebooks" / "07_report.ipynb"
STUDIES = ("table1", "table2", "table3", "figure3", "scuttle")  # the notebook defines a function for each


def table(results: Results, study: str, rows: pd.DataFrame) -> Table:
    """The table of one study's rows."""
    defined: dict[str, Any] = {}
    for number, cell in enumerate(json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"], 1):
        if "layout" in cell["metadata"].get("tags", []):
            exec(compile("".join(cell["source"]), f"{NOTEBOOK}, cell {number}", "exec"), defined)
    return defined[study](results, rows)
