"""Notices, and progress: a text bar in a terminal and in JupyterLab, and a few lines in a log."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
LOGGING = "FSLIB_LOGGING"  # set for a kernel whose output ends in a file
LINES, SECONDS_A_LINE = 10, 30  # the most lines for one piece of work, and the least time between two


def notice(text: str) -> None:
    """One line for the user, kept apart from a command's results."""
    print(f"fslib: {text}", file=sys.stderr)


def is_watched() -> bool:
    """Whether standard error shows on a screen."""
    return LOGGING not in os.environ and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Yield the items. A bar appears once the work has taken two seconds, and goes when it is done."""
    if os.environ.get("TQDM_DISABLE") or os.environ.get("RANK", "0") != "0":  # under torchrun, one process speaks
        return items
    initial = items.start if isinstance(items, range) and items.step == 1 else 0  # of a training that resumes
    total = total or initial + length_hint(items)
    if is_watched():
        # JupyterLab shows standard error in red, even after the bar has gone. `fslib run` passes it to the terminal.
        file = sys.stderr if sys.stderr.isatty() or "FSLIB_RUN" in os.environ else sys.stdout
        return tqdm(items, label, total, file=file, initial=initial, delay=2, mininterval=1, ncols=100, leave=False)
    return _logged(items, label, total, initial)


def _logged(items: Iterable[T], label: str, total: int, initial: int) -> Iterator[T]:
    started = last_time = time.monotonic()
    last_count = initial
    for count, item in enumerate(items, initial + 1):
        yield item
        if count - last_count >= total / LINES and time.monotonic() - last_time >= SECONDS_A_LINE:
            last_count, last_time = count, time.monotonic()
            print(f"{label}: {count} of {total} after {tqdm.format_interval(last_time - started)}", file=sys.stderr)
