"""Tensors on disk, as safetensors files, and their digests."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from fslib.core import store


def write(tensors: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> str:
    """Returns the file's digest. Tensors are copied, since tied weights may not share memory in a file."""
    content = safetensors.torch.save({name: x.cpu().contiguous().clone() for name, x in tensors.items()}, metadata)
    with store.atomic(path) as temporary:
        temporary.write_bytes(content)
    return store.digest(content)


def read(path: Path) -> dict[str, Tensor]:
    return safetensors.torch.load(path.read_bytes())


def digest(tensors: Mapping[str, Tensor]) -> str:
    total = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        total.update(f"{name} {list(tensor.shape)}".encode())
        total.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()[:10]


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with a prefix, named without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
