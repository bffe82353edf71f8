"""Which device runs the work, and the switches that make it fast."""

import ctypes
import platform
from functools import cache

import numpy as np
import psutil
import torch

from fslib.core import parallel
from fslib.errors import InputError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def choose(name: str = "auto") -> torch.device:
    """The named device. `auto` takes CUDA, then MPS, then the CPU."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = torch.device(next(kind for kind in available if available[kind]) if name == "auto" else name)
    if not available[device.type] or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise InputError(f"device={name}, but PyTorch finds no such GPU here. Use device=auto or device=cpu.")
    return device


def describe(device: torch.device) -> str:
    """The device in words, as result rows name it."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type}, {torch.get_num_threads()} threads, {'bf16' if has_bf16(device) else 'float32'}"


def has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Mixed precision for a backbone. Heads always run in float32."""
    enabled = precision == "auto" and has_bf16(device)
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, enabled=enabled)


@cache
def keep_pages() -> None:
    """Stop glibc from returning freed activations to the system: faulting them back in halves the speed."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option in (M_MMAP_THRESHOLD, M_TRIM_THRESHOLD):
            libc.mallopt(option, 2**31 - 1)


def check_graph(nodes: int, layers: int, device: torch.device) -> None:
    """Refuse graphs that can't be trained on: a step holds 16 of them, and some 8 edge matrices a layer."""
    needed = 4 * 16 * 8 * (layers + 1) * nodes**2
    memory = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    if needed > memory:
        raise InputError(
            f"Graphs of {nodes} nodes need about {needed / 1e9:.0f} GB, and the device has {memory / 1e9:.0f} GB. "
            "Lower n_way, n_shot or n_query."
        )


def send(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy a host array to the device without waiting for queued work."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def send_share(batch: np.ndarray, device: torch.device) -> torch.Tensor:
    """This process's part of a batch that all processes drew alike, on the device."""
    return send(parallel.share(batch), device)


class Pixels:
    """uint8 images by row: held on a CUDA device where they fit, otherwise read from the memory map."""

    def __init__(self, images: np.ndarray, device: torch.device) -> None:
        self.images, self.device = images, device
        fits = device.type == "cuda" and images.nbytes < torch.cuda.mem_get_info(device)[0] / 2
        self.resident = torch.tensor(images, device=device) if fits else None

    def __getitem__(self, rows: np.ndarray) -> torch.Tensor:
        if self.resident is not None:
            return self.resident[send(rows, self.device)]
        return send(self.images[rows], self.device)
