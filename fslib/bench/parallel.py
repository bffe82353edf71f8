"""Several processes under torchrun. Outside a process group, each function acts as for one process."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fslib.bench.store import Stage
from fslib.errors import InputError

TIMEOUT = timedelta(days=7)  # the first process may wait for a lock while another run trains


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def group(device: torch.device) -> Iterator[None]:
    """Join the other processes that torchrun started. Every optimiser then steps on their mean gradient."""
    dist.init_process_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo", timeout=TIMEOUT)
    try:
        with register_optimizer_step_pre_hook(_average_gradients):
            yield
    finally:
        dist.destroy_process_group()


def _average_gradients(optimiser: torch.optim.Optimizer, *_: Any) -> None:
    gradients = [x.grad for each in optimiser.param_groups for x in each["params"] if x.grad is not None]
    if gradients:
        dist.all_reduce(total := torch.cat([x.flatten() for x in gradients]))
        for gradient, part in zip(gradients, total.split([x.numel() for x in gradients]), strict=True):
            gradient.copy_(part.view(gradient.shape) / size())


def from_first(value: Any) -> Any:
    """The first process's value, in every process."""
    box = [value]
    if size() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def share(batch: np.ndarray) -> np.ndarray:
    """This process's part of a batch that all processes drew alike."""
    if len(batch) % size():
        raise InputError(f"{size()} processes can't share a batch of {len(batch)}: set batch_size or episode_batch.")
    return np.split(batch, size())[dist.get_rank()] if size() > 1 else batch


def join(network: nn.Module) -> None:
    """Start from the first process's weights. On CUDA, batch norm then spans all processes."""
    if size() > 1:
        network.load_state_dict(from_first({name: x.cpu() for name, x in network.state_dict().items()}))
        if any(x.is_cuda for x in network.parameters()):
            nn.SyncBatchNorm.convert_sync_batchnorm(network)


@contextmanager
def together(opening: AbstractContextManager[Stage]) -> Iterator[Stage]:
    """Only the first process opens a stage of the store. The others follow in a scratch folder, with its checkpoint."""
    if size() == 1 or dist.get_rank() == 0:
        with opening as stage:
            from_first((stage.missing, size() > 1 and stage.checkpoint.exists() and stage.checkpoint.read_bytes()))
            yield stage
        return
    missing, checkpoint = from_first(None)
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(Path(folder), missing, {})
        if checkpoint:
            stage.checkpoint.write_bytes(checkpoint)
        yield stage
