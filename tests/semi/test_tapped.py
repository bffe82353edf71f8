"""torchvision's CNNs, as fslib adapts them."""

import pytest
import torch

from fslib.core.training import seeded
from fslib.models.kernels import Convolution
from fslib.models.tapped import deep_cnn


@pytest.mark.parametrize(("name", "body"), [("resnet18", "layer2"), ("densenet121", "features.denseblock1")])
def test_the_small_stem_leaves_the_body_as_torchvision_computes_it(name, body):
    blocks = []
    for stem in ("small", "imagenet"):
        with seeded(0):
            blocks.append(deep_cnn(name, 3, stem).get_submodule(body))
    ours, theirs = blocks
    assert any(isinstance(layer, Convolution) for layer in ours.modules())
    x = torch.randn(4, 64, 8, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours(x), theirs(x), atol=2e-3, rtol=0)
