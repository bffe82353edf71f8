"""A pretend GPU: tensors compute on the CPU, but report another device and obey its rules."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "_parse_to"}


def there(x):
    return getattr(x.untyped_storage(), "pretend", False)


def mark(result):
    for x in tree_leaves(result):
        if isinstance(x, torch.Tensor):
            x.untyped_storage().pretend = True
    return result


class Pretend(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def inspect(self, name, tensors):
        """Sees each operation on the device, for a subclass with rules of its own."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in CROSSING or name == "device" and not isinstance(args[0], torch.Tensor):
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            kwargs.pop("copy", None)
            device, dtype, _, layout = torch._C._nn._parse_to(*(args[1:] if name == "to" else [name]), **kwargs)
            goal = device.type != "cpu" if device else there(args[0])
            layout = layout or torch.preserve_format
            x = args[0].to(dtype=dtype or args[0].dtype, copy=goal != there(args[0]), memory_format=layout)
            return mark(x) if goal else x
        if name == "pin_memory" and not there(args[0]):
            return args[0].clone()
        if kwargs.get("device") is not None:
            goal, kwargs["device"] = torch.device(kwargs["device"]).type != "cpu", "cpu"
            return mark(func(*args, **kwargs)) if goal else func(*args, **kwargs)
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if not any(map(there, tensors)):
            return func(*args, **kwargs)
        answers = {"device": torch.device(self.kind, 0), "is_cpu": False, f"is_{self.kind}": True}
        if name in answers:
            return answers[name]
        if name in ("numpy", "__array__", "pin_memory"):
            raise TypeError(f"{name} of a {self.kind} tensor")
        if name in ("__getitem__", "__setitem__") and there(args[0]):  # indices may stay on the host
            tensors = [x for x in args[2:] if isinstance(x, torch.Tensor)]
        in_place = name.endswith("_") and not name.endswith("__")
        if any(not there(x) and (x.ndim or x is args[0] and in_place) for x in tensors):
            raise RuntimeError(f"{name} got tensors on {self.kind} and on the cpu")
        self.inspect(name, tensors)
        return mark(func(*args, **kwargs))


class PretendMPS(Pretend):
    """It refuses what PyTorch's MPS lacks, or is reported to get wrong."""

    def inspect(self, name, tensors):
        if name.startswith(("linalg_", "grid_sample", "adaptive_max_pool")) and name != "linalg_vector_norm":
            raise NotImplementedError(f"{name} on mps")
        if name == "double" or any(x.dtype == torch.float64 for x in tensors):
            raise TypeError("float64 on mps")
        if (name == "batch_norm" or "pool2d" in name) and not tensors[0].is_contiguous():
            raise RuntimeError(f"{name} of a channels-last tensor on mps")


@contextmanager
def pretend_cuda(bf16=False, memory=16e9):
    facts = {"is_available": True, "device_count": 1, "get_device_name": "pretend", "is_bf16_supported": bf16}
    facts |= {"mem_get_info": (memory, memory), "is_current_stream_capturing": False}
    real = torch.autocast.__init__
    with ExitStack() as stack:
        for name, value in facts.items():
            stack.enter_context(patch(f"torch.cuda.{name}", return_value=value))
        stack.enter_context(patch("torch.accelerator.current_accelerator", return_value=None))
        stack.enter_context(patch("torch.autocast.__init__", lambda self, _, *a, **k: real(self, "cpu", *a, **k)))
        yield stack.enter_context(Pretend("cuda"))


@contextmanager
def pretend_mps():
    with (
        patch("torch.backends.mps.is_available", return_value=True),
        patch("torch.accelerator.current_accelerator", return_value=None),
        PretendMPS("mps"),
    ):
        yield


@pytest.fixture
def pretend():
    """`with pretend["cuda"]():`"""
    return {"cuda": pretend_cuda, "mps": pretend_mps}
