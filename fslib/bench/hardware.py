"""Which device runs the work, and the switches that make it fast."""

import ctypes
import os
import platform
import shutil
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from fslib.bench import parallel
from fslib.errors import InputError, notice

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, MADV_HUGEPAGE = -1, -3, 14
OTHER_BUILD = "Install the build that pytorch.org names for this card"

Module = TypeVar("Module", bound=nn.Module)
_notice_once = cache(notice)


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
    used = "bf16" if precision == "auto" and has_bf16(device) else "float32"
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {used}"
    return f"{device.type}, {torch.get_num_threads()} threads, {used}"


def has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Mixed precision for a backbone. Heads always run in float32."""
    if device.type == "cuda":  # TF32 has 10 bits of precision. The switch is global, since gradients need it too
        torch.backends.cudnn.allow_tf32 = precision == "auto"
        # Our inputs keep their shapes, so it pays to time the algorithms. Their choice can vary from run to run.
        torch.backends.cudnn.benchmark = precision == "auto" and not torch.are_deterministic_algorithms_enabled()
    enabled = precision == "auto" and has_bf16(device)
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, enabled=enabled)


def layout(device: torch.device) -> torch.memory_format:
    """Channels last is faster, but under it MPS gives wrong gradients of batch norm, and crashes in pooling."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def place(module: Module, device: torch.device) -> Module:
    """A network on the device, in a layout that is safe there."""
    if device.type == "mps":
        module.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return module.to(device)


def off_mps(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Compute on the CPU what MPS lacks or gets wrong. Gradients pass through, and other devices are left alone."""
    if not tensors[0].is_mps:
        return function(*tensors)
    return function(*(x.cpu() for x in tensors)).contiguous().to(tensors[0].device)


def is_out_of_memory(error: RuntimeError) -> bool:
    """MPS has no type for this error."""
    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)


def free_memory(device: torch.device) -> float:
    """In bytes. MPS shares the computer's."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


@cache
def keep_pages() -> None:
    """Stop glibc from returning freed activations to the system: faulting them back in halves the speed.

    The heap's next gigabyte is also marked for huge pages. It takes memory only as far as it is used.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc, size = ctypes.CDLL(None), ctypes.c_size_t(2**30)
    for option in (M_MMAP_THRESHOLD, M_TRIM_THRESHOLD):
        libc.mallopt(option, 2**31 - 1)
    libc.valloc.restype = ctypes.c_void_p
    if start := ctypes.c_void_p(libc.valloc(size)):
        libc.madvise(start, size, MADV_HUGEPAGE)
        libc.free(start)


def check_graph(nodes: int, layers: int, device: torch.device) -> None:
    """Refuse graphs that can't be trained on: a step holds 16 of them, and some 8 edge matrices a layer."""
    needed = 4 * 16 * 8 * (layers + 1) * nodes**2
    memory = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    if needed > memory:
        raise InputError(
            f"Graphs of {nodes} nodes need about {needed / 1e9:.0f} GB, and the device has {memory / 1e9:.0f} GB. "
            "Lower n_way, n_shot or n_query."
        )


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy a host array to the device without waiting for queued work."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def send_share(batch: np.ndarray, device: torch.device) -> Tensor:
    """This process's part of a batch that all processes drew alike, on the device."""
    return send(parallel.share(batch), device)


class Pixels:
    """uint8 images by row: held on a CUDA device where they fit, otherwise read from the memory map."""

    def __init__(self, images: np.ndarray, device: torch.device) -> None:
        self.images, self.device = images, device
        fits = device.type == "cuda" and images.nbytes < free_memory(device) / 2
        self.resident = torch.tensor(images, device=device) if fits else None

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        if self.resident is not None:
            return self.resident[send(rows, self.device)]
        return send(self.images[rows], self.device)
