"""Which device runs the work, and the switches that make it fast."""

import ctypes
import gc
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import psutil
import torch
from torch import nn

from fslib.bench import kernels
from fslib.bench.progress import notice
from fslib.devices import uses_bf16
from fslib.errors import InputError
from fslib.models import BACKBONES

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, MADV_HUGEPAGE = -1, -3, 14
IS_GLIBC = platform.libc_ver()[0] == "glibc"
OTHER_BUILD = "Install the build that pytorch.org names for this card"

_notice_once = cache(notice)
_keeps_pages = False


def choose(name: str = "auto") -> torch.device:
    """The named device. `auto` takes CUDA, then MPS, then the CPU, and says why if a card is of no use."""
    if name in ("auto", "cuda") and torch.cuda.is_available() and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"  # under torchrun, each process has a card of its own
    if name == "auto":
        if torch.backends.mps.is_available():
            return torch.device("mps")
        if not (obstacle := _cuda_obstacle(torch.device("cuda"))):
            return torch.device("cuda")
        if torch.cuda.is_available() or shutil.which("nvidia-smi"):
            _notice_once(f"Running on the CPU, since {obstacle}.")
        return torch.device("cpu")

    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"Unknown device {name!r}. Choices: auto, cpu, mps, cuda, cuda:1 and so on.") from error
    if device.type == "cuda" and (obstacle := _cuda_obstacle(device)):
        raise InputError(f"device={name}, but {obstacle}. Use device=auto or device=cpu.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("device=mps, but PyTorch finds no such GPU here. Use device=auto or device=cpu.")
    return device


def _cuda_obstacle(device: torch.device) -> str:
    """Why a card can't be used, if it can't. One that PyTorch finds may still be too old for its kernels."""
    if not torch.cuda.is_available() and not (torch.version.cuda or torch.version.hip):
        return f"PyTorch finds no such GPU: this build of it has no CUDA. {OTHER_BUILD}"
    if not torch.cuda.is_available() or (device.index or 0) >= torch.cuda.device_count():
        return "PyTorch finds no such GPU here. Check the driver and CUDA_VISIBLE_DEVICES"
    try:
        if device.index is not None and torch.cuda.device_count() > 1:
            torch.cuda.set_device(device)  # or pinned memory and seeding would open card 0 too
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return f"this build of PyTorch can't compute on the GPU ({str(error).splitlines()[0]}). {OTHER_BUILD}"
    return ""


def describe(device: torch.device, precision: str = "auto") -> str:
    """The device and its precision in words, as result rows name them."""
    used = "bf16" if uses_bf16(device, precision) else "float32"
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {used}"
    return f"{device.type}, {torch.get_num_threads()} threads, {used}"


def memory(device: torch.device) -> tuple[int, int]:
    """The free and the total bytes. MPS shares the computer's."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)
    return psutil.virtual_memory().available, psutil.virtual_memory().total


def check_graph(nodes: int, layers: int, device: torch.device) -> None:
    """Refuse graphs that can't be trained on: a step holds 16 of them, and some 8 edge matrices a layer."""
    needed, total = 4 * 16 * 8 * (layers + 1) * nodes**2, memory(device)[1]
    if needed > total:
        raise InputError(
            f"Graphs of {nodes} nodes need about {needed / 1e9:.0f} GB, and the device has {total / 1e9:.0f} GB. "
            "Lower n_way, n_shot or n_query."
        )


@contextmanager
def fast(precision: str, network: nn.Module | None = None) -> Iterator[None]:
    """For the length of a block: cuDNN's switches, the allocator's, and our CPU kernels for a backbone of ours."""
    cudnn, is_auto = torch.backends.cudnn, precision == "auto"
    with ExitStack() as stack:
        stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.allow_tf32 = is_auto  # TF32 has 10 bits of precision
        # Our inputs keep their shapes, so it pays to time the algorithms. Their choice can vary from run to run.
        cudnn.benchmark = is_auto and not torch.are_deterministic_algorithms_enabled()
        if not _keeps_pages:
            stack.callback(_set_allocator, keep=False)
            _set_allocator(keep=True)
        if network is not None and isinstance(network, tuple(BACKBONES.values())):
            stack.enter_context(kernels.accelerated(network))
        try:
            yield
        except RuntimeError as error:  # MPS has no type for this error
            if not isinstance(error, torch.OutOfMemoryError) and "MPS backend out of memory" not in str(error):
                raise
            advice = "Use smaller batches or images, fewer queries, or a narrower network."
            raise InputError(f"The GPU's memory ran out. {advice}") from error


def _set_allocator(keep: bool) -> None:
    """Whether glibc keeps freed activations. Returning them to the system and faulting them in halves the speed."""
    global _keeps_pages
    _keeps_pages = keep
    if IS_GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**31 - 1 if keep else 2**25)  # where glibc's own adjustment ends
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1 if keep else 2**26)
        if not keep:
            libc.malloc_trim(0)


@cache
def keep_pages() -> None:
    """For our own commands and notebooks: keep freed memory for good, and mark a gigabyte of heap for huge pages."""
    gc.freeze()  # or the collector would walk all of torch's objects again and again, and for seconds at the exit
    _set_allocator(keep=True)
    if IS_GLIBC:
        libc, size = ctypes.CDLL(None), ctypes.c_size_t(2**30)
        libc.valloc.restype = ctypes.c_void_p
        if start := ctypes.c_void_p(libc.valloc(size)):
            libc.madvise(start, size, MADV_HUGEPAGE)
            libc.free(start)
