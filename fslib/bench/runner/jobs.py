"""The job runner of notebooks, studies and sweeps. Each job has a process of its own, so a crash costs no other."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil

from fslib.bench import progress
from fslib.errors import InputError

Job = Callable[[], object]


def attempt(job: Job) -> str:
    """Run a job in this process. Returns its error, or an empty string."""
    try:
        job()
    except Exception as error:
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return ""


def run_all(jobs: Sequence[Job], workers: int, run: str, preload: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Run the jobs in order, `workers` at a time, and yield each one's index and error as it ends.

    `run` names what they retrain only once between them. The modules in `preload` are imported once for all.
    """
    import torch  # here, since a notebook's worker doesn't need it

    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(list(preload))
    workers = max(1, min(workers, len(jobs)))
    threads = str(max(1, torch.get_num_threads() // workers))  # torch lets MKL's variable overrule OpenMP's
    environment = os.environ | {"FSLIB_RUN": run, "OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    if workers > 1 or not progress.is_watched():
        environment[progress.LOGGING] = "1"

    running: dict[Any, int] = {}  # the pipe to each worker, which ends when its pipe closes
    try:
        for index, job in enumerate(jobs):
            running[_start(context, job, environment)] = index
            while len(running) == workers or (running and index == len(jobs) - 1):
                pipe: Any = wait(list(running))[0]
                error = "Its process died, perhaps for lack of memory."
                with pipe, suppress(EOFError):
                    error = pipe.recv()
                yield running.pop(pipe), error
    finally:
        for pipe in running:
            pipe.close()


def _start(context: Any, job: Job, environment: Mapping[str, str]) -> Connection:
    ours, theirs = context.Pipe()
    main = sys.modules["__main__"]
    spec, main.__spec__ = main.__spec__, ModuleSpec("__main__", None)  # or the worker would rerun the caller's script
    try:
        with theirs:
            context.Process(target=_work, args=(job, environment, theirs)).start()
    finally:
        main.__spec__ = spec
    return ours


def _work(job: Job, environment: Mapping[str, str], pipe: Connection) -> None:
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, lambda *_: None)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with, args=(pipe,), daemon=True).start()
    error = attempt(job)
    sys.stdout.flush()
    with suppress(BrokenPipeError):
        pipe.send(error)


def _end_with(pipe: Connection) -> None:
    """End this worker and its kernel once the parent closes the pipe, as it does even when it is killed."""
    wait([pipe])
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    os._exit(1)
