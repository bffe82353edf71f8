"""Several processes under torchrun. Outside a process group, each function acts as for one process."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from fslib.errors import InputError

T = TypeVar("T")


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_leader() -> bool:
    """Whether this is the one process that writes to the store."""
    return size() == 1 or dist.get_rank() == 0


@contextmanager
def group(device: torch.device) -> Iterator[None]:
    """Join the other processes that torchrun started. On CUDA, `device` must be the current card."""
    dist.init_process_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")  # none on Windows
    try:
        yield
    finally:
        dist.destroy_process_group()


def from_leader(value: T) -> T:
    """The leader's value, in every process."""
    box = [value]
    if size() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def share(batch: np.ndarray) -> np.ndarray:
    """This process's part of a batch that all processes drew alike."""
    if len(batch) % size():
        raise InputError(f"{size()} processes can't share a batch of {len(batch)}: set batch_size or episode_batch.")
    return np.split(batch, size())[dist.get_rank()] if size() > 1 else batch


class _Mean(torch.autograd.Function):
    """A tensor's mean over the processes. Its gradient is the mean of their gradients."""

    @staticmethod
    def forward(ctx: object, x: Tensor) -> Tensor:
        x = x / size()
        dist.all_reduce(x)
        return x

    @staticmethod
    def backward(ctx: object, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return _Mean.forward(ctx, gradient.contiguous())


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """Batch norm over the batches of all CPU processes. PyTorch's SyncBatchNorm serves GPUs alone."""

    def _check_input_dim(self, input: Tensor) -> None:
        """Feature maps and flat features are both welcome."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or size() == 1:
            return super().forward(input)
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        x = input.float().movedim(1, -1)  # channels last
        rows = x.flatten(0, -2)
        mean = _Mean.apply(rows.mean(0))
        variance = _Mean.apply((rows - mean).square().mean(0))
        count = len(rows) * size()
        self.get_buffer("num_batches_tracked").add_(1)
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum)
        x = (x - mean) * (variance + self.eps).rsqrt()
        return (x * self.weight + self.bias if self.affine else x).movedim(-1, 1).to(input.dtype)


def spread(model: nn.Module) -> nn.Module:
    """The model as one of several that train in step, and together equal one model on the whole batch."""
    if size() == 1:
        return model
    if next(model.parameters()).is_cuda:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    else:
        for module in model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.__class__ = BatchNorm
    return nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
