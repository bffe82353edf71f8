"""Tables that a notebook lays out, in the cells tagged `layout`, where a reader can edit them."""

import json
from typing import Any

import pandas as pd

from fslib.bench.results import Results
from fslib.bench.shipped import SHIPPED

STUDIES = ("table1", "table2", "table3", "figure3", "scuttle")  # the papers' own. Notebook 07 has a function for each
EXPERIMENTS = {  # those with a notebook of their own, which has a function of that name
    "incremental": "11_incremental.ipynb",
    "unlabelled": "12_unlabelled_images.ipynb",
    "one-query": "13_one_query.ipynb",
}


def laid_out(results: Results, name: str, rows: pd.DataFrame) -> Any:
    """What the function of this name makes of some rows: a paper's table, or a list of tables and pictures."""
    path, defined = SHIPPED / "notebooks" / EXPERIMENTS.get(name, "07_report.ipynb"), dict[str, Any]()
    for number, cell in enumerate(json.loads(path.read_text(encoding="utf-8"))["cells"], 1):
        if "layout" in cell["metadata"].get("tags", []):
            exec(compile("".join(cell["source"]), f"{path}, cell {number}", "exec"), defined)
    return defined[name.replace("-", "_")](results, rows)
