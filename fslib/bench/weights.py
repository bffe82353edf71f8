"""Tensors on disk, as safetensors files, and their digests."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fslib.bench import store
from fslib.bench.progress import notice
from fslib.errors import InputError


def write(tensors: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> str:
    """Returns the file's digest. Tensors are copied, since tied weights may not share memory in a file."""
    content = safetensors.torch.save({name: x.cpu().contiguous().clone() for name, x in tensors.items()}, metadata)
    with store.atomic(path) as temporary:
        temporary.write_bytes(content)
    return store.digest(content)


def write_with_record(tensors: Mapping[str, Tensor], path: Path, kind: str, record: dict[str, Any]) -> None:
    """A file that stands alone: tensors, and under `kind` a record with the checksum of both."""
    record = json.loads(json.dumps(record))
    if path.is_file() and path.stat().st_size and not is_of_kind(path, kind):
        notice(f"{path} was a file of another kind, and is set aside.")
        store.set_aside(path)
    write(tensors, path, {kind: json.dumps(record | {"checksum": _checksum(tensors, record)})})


def read_with_record(path: Path, kind: str, newest: int) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
    """None if the file is damaged or of another kind. Those of format 1 have no checksum."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            record = json.loads(file.metadata()[kind])
        store.check_format(record["format"], path, newest)
        tensors, checksum = read(path), record.pop("checksum", None)
        is_whole = checksum == _checksum(tensors, record) or (checksum is None and record["format"] == 1)
        return (tensors, record) if is_whole else None
    except (InputError, PermissionError):
        raise
    except store.DAMAGE:
        return None


def is_of_kind(path: Path, kind: str) -> bool:
    with suppress(*store.DAMAGE), safetensors.safe_open(path, "pt") as file:
        return kind in file.metadata()
    return False


@contextmanager
def fitting(path: Path) -> Iterator[None]:
    """Around the loading of a file's weights into networks whose code may have changed since."""
    try:
        yield
    except RuntimeError as error:
        raise InputError(f"The weights of {path} no longer fit its code. {' '.join(str(error).split())}") from error


def _checksum(tensors: Mapping[str, Tensor], record: dict[str, Any]) -> str:
    return store.digest([digest(tensors), {name: str(tensor.dtype) for name, tensor in tensors.items()}, record])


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
