"""The fast convolutions give the values and the gradients of PyTorch's own in float64."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st

from fslib.bench import kernels
from fslib.models import BACKBONES

SIDE, FEW = st.integers(1, 30), st.integers(1, 5)


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("fast", [kernels.by_patches, kernels.winograd])
@given(n=FEW, inputs=FEW, outputs=FEW, height=SIDE, width=SIDE, channels_last=st.booleans())
@example(n=2, inputs=64, outputs=64, height=42, width=42, channels_last=True)
def test_any_shape_is_convolved_right(fast, n, inputs, outputs, height, width, channels_last):
    torch.manual_seed(0)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    x, filters = (
        torch.randn(shape).contiguous(memory_format=layout).requires_grad_()
        for shape in ((n, inputs, height, width), (outputs, inputs, 3, 3))
    )
    gradient = torch.randn(n, outputs, height, width)
    found, expected = (
        (y, *torch.autograd.grad(y, (x, filters), gradient))
        for y in (fast(x, filters), F.conv2d(x.double(), filters.double(), padding=1))
    )
    assert found[0].shape == expected[0].shape and max(map(error, found, expected)) < 1e-4


@pytest.mark.parametrize(
    "channels, side, mode, expected",
    [
        (64, 42, nullcontext, ["winograd"]),
        (3, 84, nullcontext, ["by_patches"]),
        (32, 8, nullcontext, []),
        (64, 84, nullcontext, []),
        (64, 8, torch.no_grad, []),
        (64, 8, lambda: torch.autocast("cpu"), []),  # Winograd's rounding errors are too large in bf16
    ],
)
def test_matrix_products_serve_float32_training_alone(monkeypatch, channels, side, mode, expected):
    used = []
    for name in ("winograd", "by_patches"):
        monkeypatch.setattr(kernels, name, lambda x, filters, name=name: used.append(name))
    with mode():
        kernels.Convolution(channels, 2)(torch.zeros(1, channels, side, side))
    assert used == expected


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("name, width", [("conv4", 64), ("conv4+", 64), ("resnet12", 16), ("resnet12+", 32)])
def test_every_weight_of_a_backbone_gets_its_true_gradient(name, width, stride):
    torch.manual_seed(0)
    network = BACKBONES[name](width, stride).backbone.to(memory_format=torch.channels_last)
    images = torch.randn(16, 3, 18, 18).contiguous(memory_format=torch.channels_last)
    reference = torch.nn.Sequential(*deepcopy(network)).double()
    target = torch.randn(deepcopy(network)(images).shape)
    with kernels.accelerated(network):
        assert any(type(layer) is kernels.Convolution for layer in network.modules())
        found, expected = (
            torch.autograd.grad((model(x) - target).square().mean(), list(model.parameters()))
            for model, x in ((network, images), (reference, images.double()))
        )
    assert max(map(error, found, expected)) < 0.02  # rounding decides a few maxima otherwise


@pytest.mark.parametrize("name", BACKBONES)
def test_no_backbone_has_a_strided_1x1_convolution(name):
    """With few channels, oneDNN's writes past its buffer, which a test of values catches only by luck."""
    network = BACKBONES[name](8, 2).backbone
    strided = [m.kernel_size for m in network.modules() if isinstance(m, torch.nn.Conv2d) and m.stride != (1, 1)]
    assert strided == [(5, 5)]
    channels = {"resnet12": 64, "resnet12+": 24}.get(name, 8)
    assert network(torch.zeros(2, 3, 33, 33)).shape[:2] == (2, channels)  # an odd side fits too
