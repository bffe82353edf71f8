"""An encoder as an ONNX file."""

import copy
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fslib.bench import store
from fslib.bench.settings import Settings
from fslib.errors import InputError
from fslib.evaluation import mean_of_views
from fslib.models.encoder import Encoder


class _PoolingBySlices(TorchFunctionMode):
    """ONNX has adaptive pooling only where the cells of the grid are all alike."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ != F.adaptive_max_pool2d.__name__:
            return func(*args, **kwargs or {})
        x = args[0]
        for axis, cells in zip((2, 3), np.broadcast_to(args[1], 2).tolist(), strict=True):
            ends = [(i * x.shape[axis] // cells, -(-(i + 1) * x.shape[axis] // cells)) for i in range(cells)]
            x = torch.cat([x.narrow(axis, start, end - start).amax(axis, keepdim=True) for start, end in ends], axis)
        return x


class _Embedding(nn.Module):
    def __init__(self, encoder: Encoder, s: Settings) -> None:
        super().__init__()
        self.encoder, self.image_size, self.views = copy.deepcopy(encoder).cpu(), s.image_size, s.views

    def forward(self, images: Tensor) -> Tensor:
        with _PoolingBySlices():
            return self.encoder.finish(mean_of_views(self.encoder, images, self.image_size, self.views, "float32"))


def to_onnx(encoder: Encoder, s: Settings, example: np.ndarray, path: Path) -> Path:
    if path.suffix != ".onnx":
        raise InputError(f"An exported model's file name ends in .onnx, and {path} does not.")
    if not find_spec("onnxscript"):
        raise InputError('Exporting needs an extra. In the fslib folder: pip install ".[onnx]"')
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["vectors"]}
    network, images = _Embedding(encoder, s).eval(), torch.from_numpy(example)
    program = torch.onnx.export(network, (images,), dynamic_shapes=[{0: "N"}], dynamo=True, verbose=False, **names)
    with store.atomic(path) as temporary:
        temporary.write_bytes(program.model_proto.SerializeToString())  # type: ignore[union-attr]
    return path
