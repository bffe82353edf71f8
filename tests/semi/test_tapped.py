"""The deeper CNNs."""

import pytest
import torch

from fslib import InputError, semi
from fslib.bench.kernels import Convolution
from fslib.bench.semi.config import FOR_CIFAR
from fslib.bench.semi.training import new_network
from fslib.devices import seeded


def tapped(name, stem="small"):
    return new_network(semi.settings("paper", method="cnn", cnn=name, stem=stem), 10).cnn


@pytest.mark.parametrize(
    ("name", "stem", "layers", "last"),
    [("cnn3", "small", 3, 2048), ("resnet18", "small", 17, 512 * 16), ("densenet121", "imagenet", 120, 128)],
)
def test_any_hidden_layer_can_be_tapped(name, stem, layers, last):
    cnn = tapped(name, stem)
    assert cnn.width_at(layers, 32) == last
    assert all((z < 0).any() for z in cnn.train()(torch.randn(4, 3, 32, 32))[1])  # before the activation
    with pytest.raises(InputError, match=f"has {layers} hidden layers"):
        cnn.width_at(layers + 1, 32)


@pytest.mark.parametrize(("name", "body"), [("resnet18", "layer2"), ("densenet121", "features.denseblock1")])
def test_the_small_stem_leaves_the_body_as_torchvision_computes_it(name, body):
    blocks = []
    for stem in ("small", "imagenet"):
        with seeded(0):
            blocks.append(tapped(name, stem).network.get_submodule(body))
    ours, theirs = blocks
    assert any(isinstance(layer, Convolution) for layer in ours.modules())
    x = torch.randn(4, 64, 8, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours(x), theirs(x), atol=2e-3, rtol=0)


@pytest.mark.parametrize(("name", "millions"), [("resnet20", 0.27), ("densenet40", 0.18), ("wide_resnet16_2", 0.69)])
def test_a_network_for_cifar_has_its_published_size_and_is_tapped_at_its_last_layer(name, millions):
    network = tapped(name)
    assert round(sum(each.numel() for each in network.parameters()) / 1e6, 2) == millions
    for side, last_side in ((32, 8), (28, 7)):
        scores, hidden = network(torch.zeros(2, 3, side, side))
        assert scores.shape == (2, 10) and len(hidden) == FOR_CIFAR[name] and hidden[-1].shape[2] == last_side
    assert network(torch.zeros(2, 3, 17, 17))[0].shape == (2, 10)
