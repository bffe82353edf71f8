"""Equations 1 to 16, against small cases worked by hand or with plain loops."""

from copy import deepcopy
from math import e, log

import numpy as np
import pytest
import torch
from torch import nn

from fslib.bench.kernels import FoldedStart, accelerated
from fslib.models import BACKBONES
from fslib.models.encoder import channel_distances
from fslib.models.head import Blueprint, Task
from fslib.models.heads.hybrid import Hybrid, balanced_bce
from fslib.models.heads.hybrid_plus import NamePrior
from fslib.models.layers import unit
from fslib.models.propagation import Layer, initial_edges
from fslib.models.semantics import Semantics


def test_eq_1_initial_edges():
    t = 1 / 3
    expected = [[1, 1, 0, t, t], [1, 1, 0, t, t], [0, 0, 1, t, t], [t, t, t, 1, 0], [t, t, t, 0, 1]]
    assert initial_edges(torch.tensor([[0, 0, 1]]), 2)[0].numpy() == pytest.approx(np.array(expected))


def test_eq_2_and_3_nodes_then_edges():
    # Support 0 hears (3 * [1, 0] + [0, 1]) / 4 and becomes [7, 1] / sqrt(50). Support 1 becomes [1, 3] / sqrt(10).
    layer = Layer(2, mix=1.0)
    nn.init.zeros_(layer.centring)
    with torch.no_grad():
        nodes, logits = layer(torch.eye(2)[None], torch.tensor([[[3.0, 1], [1, 1]]]), torch.tensor([True, True]))
    assert nodes[0].numpy() == pytest.approx(np.array([[7, 1] / np.sqrt(50), [1, 3] / np.sqrt(10)]))
    assert logits[0, 0, 1] == logits[0, 1, 0] == pytest.approx(e**2.3 * (10 / 500**0.5 - 0.5), rel=1e-4)


def test_eq_4_to_7_attention_skips_the_labels_own_word():
    words = torch.tensor([[1.0, 0, 0, 0], [0.6, 0.8, 0, 0], [0, 0, 1, 0]])
    module = Semantics(Blueprint(words, torch.zeros(3, 2), variant="label+supplementary"))
    task = Task(torch.zeros(1, 1, 2), torch.tensor([[0]]), torch.zeros(1, 1, 2), words[None, :1])
    near = e**1.2 / (e**1.2 + 1)  # Q = 2 S_t and K = 2 S_a, so the logits are 4 * (0.6, 0) / sqrt(4)
    assert module.attention(task.names).flatten().tolist() == pytest.approx([0, near, 1 - near])
    assert module(task)[0].flatten().tolist() == pytest.approx([1 + 0.6 * near, 0.8 * near, 1 - near, 0])


def test_eq_13_weighs_both_kinds_of_pair_alike():
    logits, same = torch.tensor([[[log(3), 0.0, log(4)]]]), torch.tensor([[[True, False, False]]])
    assert balanced_bce(logits, same) == pytest.approx(-log(3 / 4) / 2 - (log(1 / 2) + log(1 / 5)) / 4)


def by_loops(weights, words, support, labels, query, truth, names, variant):
    """The whole model on one episode, one node at a time. Returns eq. 12's votes and eq. 16's loss."""

    def norm(x):
        return x / np.linalg.norm(x)

    def softmax(x):
        return np.exp(x) / np.exp(x).sum()

    def net(name, x):
        hidden = np.maximum(weights[f"{name}.0.weight"] @ x + weights[f"{name}.0.bias"], 0)
        return weights[f"{name}.2.weight"] @ hidden + weights[f"{name}.2.bias"]

    def edge(name, a, b):
        return 1 / (1 + np.exp(-np.exp(weights[f"{name}.log_scale"]) * (a @ b - weights[f"{name}.threshold"])))

    def bce(pairs):
        return (
            -(np.mean([log(p) for p, same in pairs if same]) + np.mean([log(1 - p) for p, same in pairs if not same]))
            / 2
        )

    h, y, n = [*support, *query], [*labels, *truth], len(support)
    nodes, queries = range(len(h)), range(n, len(h))
    graph = np.array(
        [[y[a] == y[b] if max(a, b) < n else a == b if min(a, b) >= n else 1 / n for b in nodes] for a in nodes]
    )
    edge_loss = alignment = 0
    for layer in ("propagation.layers.0", "propagation.layers.1"):
        for j in queries:
            graph[:n, j] /= graph[:n, j].sum()
        heard = [sum(graph[a, b] * h[b] for b in nodes) / graph[a].sum() for a in nodes]
        for a in nodes:
            mix = weights[f"{layer}.support_mix" if a < n else f"{layer}.query_mix"]
            h[a] = h[a] + mix * heard[a] + net(f"{layer}.correction", np.r_[h[a], heard[a]]) / 4
        h = [norm(x - weights[f"{layer}.centring"] * np.mean(h, 0)) for x in h]
        scored = np.array([[edge(f"{layer}.edge_score", a, b) for b in h] for a in h])
        edge_loss += bce([(scored[a, j], y[a] == y[j]) for a in nodes for j in queries])
        scored[:n, :n] = graph[:n, :n]
        graph = scored
    for i in range(n * (variant != "image")):
        s = label = names[y[i]]
        if variant in ("label+supplementary", "full"):
            logits = [(label @ weights["semantics.w_query"]) @ (word @ weights["semantics.w_key"]) for word in words]
            s = s + softmax(np.array(logits) / len(label) ** 0.5) @ words
        if variant in ("label+visual", "full"):
            visual = net("semantics.f_map", support[i])
            p, q = softmax(10 * words @ label), softmax(10 * words @ norm(visual))
            s, alignment = s + visual, alignment + (p * np.log(p / q)).sum() / n
        named = np.exp(weights["log_gain"]) * net("g", s)
        h[i] = norm(h[i] + (named + net("correction", np.r_[named, h[i]])) / list(labels).count(y[i]))
    decision = {(i, j): edge("edge_score", h[i], h[j]) for i in range(n) for j in queries}
    votes = [[np.mean([decision[i, j] for i in range(n) if y[i] == c]) for c in range(len(names))] for j in queries]
    return np.array(votes), bce(
        [(p, y[i] == y[j]) for (i, j), p in decision.items()]
    ) + 0.4 * edge_loss + 0.2 * alignment


@pytest.mark.parametrize("variant", ["image", "label", "label+visual", "label+supplementary", "full"])
def test_eq_1_to_16_together(variant):
    torch.manual_seed(0)
    words, names, support, query = (unit(torch.randn(*shape)) for shape in ((6, 4), (2, 4), (3, 5), (4, 5)))
    labels, truth = torch.tensor([0, 1, 0]), torch.tensor([1, 0, 1, 1])
    head = Hybrid(
        Blueprint(words, torch.zeros(6, 5), 2, variant, options={"edge_weight": 0.4, "alignment_weight": 0.2})
    )
    with torch.no_grad():
        for parameter in head.parameters():  # no part stays at its silent start
            parameter += 0.1 * torch.randn_like(parameter)
        weights = {name: value.double().numpy() for name, value in head.state_dict().items()}
        arrays = (x.numpy() for x in (words, support, labels, query, truth, names))
        votes, loss = by_loops(weights, *arrays, variant)
        task = Task(support[None], labels[None], query[None], names[None])
        assert head(task)[0].numpy() == pytest.approx(votes, abs=1e-4)
        assert head.loss(task, truth[None]).item() == pytest.approx(loss, rel=1e-3)


def test_the_backbones_have_the_stated_shapes():
    images = torch.zeros(2, 3, 84, 84)
    assert BACKBONES["conv4"](64, 1).backbone(images).shape == (2, 64, 21, 21)
    assert BACKBONES["resnet12"](8, 1).backbone(images).shape == (2, 64, 6, 6)
    for name in ("resnet12", "resnet12+"):
        layers = BACKBONES[name](8, 1).backbone.modules()
        assert sum(isinstance(m, nn.Conv2d) and m.kernel_size == (3, 3) for m in layers) == 12


def test_the_folded_first_block_is_plain_batch_norm(monkeypatch):
    monkeypatch.setattr(FoldedStart, "PIXELS_A_CHUNK", 300)
    torch.manual_seed(0)
    folded, images = BACKBONES["conv4"](8, 1).backbone, torch.randn(5, 3, 12, 12) + 1
    nn.init.normal_(folded[1].weight)  # some gains are negative, which turns a maximum into a minimum
    plain, found = nn.Sequential(*deepcopy(folded)), []
    for network in (folded, plain):
        with accelerated(folded):
            assert type(folded) is FoldedStart
            (output := network(images)).square().mean().backward()
            gradients = [parameter.grad for parameter in network.parameters()]
            found.append((output, gradients, network.state_dict(), network.eval()(images)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_channel_distances_are_double_centred_distances():
    maps = torch.tensor([[[[1.0, 1]], [[4, 4]]]])  # two channels, 3 apart everywhere
    assert channel_distances(maps)[0].tolist() == pytest.approx([-1.5, 1.5, -1.5], abs=0.01)


def test_a_training_class_is_imagined_from_the_others_alone():
    torch.manual_seed(0)
    words, centres = unit(torch.randn(7, 4)), torch.randn(7, 3)
    left_out = NamePrior(Blueprint(words, centres)).train()(words[None, :1])
    never_seen = NamePrior(Blueprint(words[1:], centres[1:])).eval()(words[None, :1])
    torch.testing.assert_close(left_out, never_seen)
