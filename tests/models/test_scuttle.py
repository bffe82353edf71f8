import math

import pytest
import torch

from fslib.devices import seeded
from fslib.models.scuttle import GCN, Scuttle, Tapped, cnn3, knn_graph, node_features, propagate, shift_operator

PATH = torch.tensor([[0.0, 3, 0], [3, 0, 5], [0, 5, 0]])  # with self-loops, the degrees are 4, 9 and 6
IMAGES = torch.randn(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def test_the_three_operators_on_a_path():
    root = math.sqrt(6)
    normalised = [[1 / 4, 3 / 6, 0], [3 / 6, 1 / 9, 5 / (3 * root)], [0, 5 / (3 * root), 1 / 6]]
    torch.testing.assert_close(shift_operator(PATH, "normalised"), torch.tensor(normalised))
    assert shift_operator(PATH, "laplacian").tolist() == [[3, -3, 0], [-3, 8, -5], [0, -5, 5]]
    assert shift_operator(PATH, "adjacency").tolist() == PATH.tolist()


def test_the_graph_of_three_points_on_a_line():
    near, far = math.exp(-1 / 2), math.exp(-4 / 2)  # the squared distances to the nearest are 1, 1 and 4
    expected = torch.tensor([[0, near, 0], [near, 0, far], [0, far, 0]])
    torch.testing.assert_close(knn_graph(torch.tensor([[0.0], [1], [3]]), 1), expected)


def test_equations_10_to_12():
    with seeded(0):
        cnn, gcn = Tapped(cnn3(4, 32, 3)), GCN(8 * 8 * 8, 3, layers=2, k=2, shift="normalised")
    gcn.out[0].weight.data[0].abs_()  # so that the last ReLU lets something through
    model = Scuttle(cnn, 2, gcn).eval()
    z = cnn.network[:7](IMAGES).flatten(1)  # before the second ReLU
    operator = shift_operator(knn_graph(z, 2), "normalised")
    for layer in gcn.layers:
        z = layer(operator @ z).relu()
    relations = (z @ gcn.out[0].weight.T).relu()  # a new batch norm changes nothing
    assert relations.max() > 0.01
    torch.testing.assert_close(model(IMAGES), relations + cnn.network(IMAGES))
    torch.testing.assert_close(Scuttle(cnn, 2, gcn, fused=False)(IMAGES), relations)


@pytest.mark.parametrize("shift", ["normalised", "adjacency", "laplacian"])
@pytest.mark.parametrize(
    "z", [torch.zeros(4, 3), torch.ones(40, 3), torch.eye(3), torch.ones(1, 3)], ids=["zero", "same", "few", "one"]
)
def test_degenerate_batches_give_no_nan(z, shift):
    gcn = GCN(3, 2, layers=2, k=5, shift=shift).train(len(z) > 1)
    scores = gcn(z := z.clone().requires_grad_())
    scores.sum().backward()
    assert all(x.isfinite().all() for x in (scores, z.grad, *(weight.grad for weight in gcn.parameters())))
    torch.testing.assert_close(propagate(z.detach(), torch.full((len(z), 2), 0.5), 15).sum(1), torch.ones(len(z)))


def test_neighbours_overrule_a_wrong_belief():
    features = torch.eye(2).repeat_interleave(5, 0) + 0.01 * IMAGES[0, 0, :10, :2]
    beliefs = torch.eye(2).repeat_interleave(5, 0)
    beliefs[0] = torch.tensor([0.0, 1])
    assert propagate(features, beliefs, 4).argmax(1).tolist() == [0] * 5 + [1] * 5


@pytest.mark.parametrize(("side", "channels", "width"), [(4, 128, 512), (1, 128, 128), (4, 2048, 2048)])
def test_a_node_is_no_wider_than_its_map_gives(side, channels, width):
    assert node_features(torch.ones(2, channels, side, side)).shape == (2, width)
