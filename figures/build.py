"""Make a rerun the reference: take its rows in place of the committed ones, and draw every table and figure again.

fslib reproduce table1 table3 figure3 --seeds 5
python figures/build.py runs/reproduce
"""

import sys
from pathlib import Path

from fslib import Results
from fslib.bench import report
from fslib.bench.results.merging import copy_arrays
from fslib.bench.results.table import copy_rows
from fslib.bench.runner.reproduce import outdated_by

if __name__ == "__main__":
    rerun, committed = Results(sys.argv[1]), Results(Path(__file__).parent)
    copy_rows(rerun.table, rerun, committed, outdated_by(rerun.table, committed))
    copy_arrays(rerun, committed)
    report.redraw(committed, committed.folder)
