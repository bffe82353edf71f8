"""What differs between devices: precision, memory layout, copying and seeding."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def uses_bf16(device: torch.device, precision: str = "auto") -> bool:
    """`auto` takes bfloat16 where it runs in hardware. Emulated, it is slower than `float32`."""
    if precision != "auto":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Mixed precision for a backbone. Heads always run in float32."""
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, uses_bf16(device, precision))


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


def send(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy from the host to the device without waiting for queued work."""
    tensor = torch.as_tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def image_reader(images: np.ndarray, device: torch.device) -> Callable[[np.ndarray], Tensor]:
    """A function from rows to their images on the device. They are held on a CUDA card if they fit."""
    if device.type == "cuda" and images.nbytes < torch.cuda.mem_get_info(device)[0] / 2:
        resident = torch.tensor(images, device=device)
        return lambda rows: resident[send(rows, device)]
    return lambda rows: send(images[rows], device)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fix what torch draws, such as first weights and dropout, and leave the caller's random state as it was."""
    cards = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=cards, device_type="cuda"), ExitStack() as stack:
        torch.default_generator.manual_seed(seed)
        if cards:
            torch.cuda.manual_seed(seed)
        if torch.backends.mps.is_built() and torch.backends.mps.is_available():
            stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        yield
