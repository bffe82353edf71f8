"""The graph over a folder, on generated clusters."""

import pytest
import torch

from fslib.models.layers import unit
from fslib.photos import graph


def clusters(counts, shots=1, noise=1.7, seed=0, classes=None):
    """Examples of the first `classes` clusters, and `counts` photos of each."""
    random = torch.Generator().manual_seed(seed)
    centres = torch.randn(len(counts), 32, generator=random) + 0.5
    labels = torch.arange(classes or len(counts)).repeat_interleave(shots)
    truth = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    examples, photos = (unit(centres[y] + noise * torch.randn(len(y), 32, generator=random)) for y in (labels, truth))
    return examples, labels, photos, truth


def accuracy(counts, together, **more):
    drawn = [clusters(counts, seed=seed, **more) for seed in range(20)]
    return torch.cat([graph.logits(*each[:3], together).argmax(1) == each[3] for each in drawn]).float().mean()


@pytest.mark.parametrize(
    ("counts", "gain"), [([25, 3, 12, 20, 7], 0.03), ([25, 0, 12, 0, 0], 0), ([30, 0, 0, 0, 0], -0.03), ([1, 0, 0], 0)]
)
def test_the_other_photos_help_or_do_no_harm(counts, gain):
    assert accuracy(counts, True, noise=1.1) >= accuracy(counts, False, noise=1.1) + gain


def test_many_classes_and_photos_need_no_square_matrix(monkeypatch):
    examples, labels, photos, truth = clusters([20] * 100, noise=0.5)
    whole = graph.logits(examples, labels, photos)
    monkeypatch.setattr(graph, "CHUNK", 64)
    torch.testing.assert_close(graph.logits(examples, labels, photos), whole, atol=1e-3, rtol=0)
    assert (whole.argmax(1) == truth).float().mean() > 0.98


def test_alone_a_photo_is_judged_as_if_it_were_the_only_one():
    examples, labels, photos, _ = clusters([4, 4, 4], shots=2)
    for answer in (graph.logits, graph.outlier_score):
        torch.testing.assert_close(answer(examples, labels, photos, False)[:1], answer(examples, labels, photos[:1]))


@pytest.mark.parametrize("is_dinov2", [False, True])
def test_outsiders_are_doubted_and_members_are_not(is_dinov2):
    examples, labels, photos, truth = clusters([12] * 7, shots=3, noise=0.5, classes=5)
    chance = graph.outlier_score(examples, labels, photos, is_dinov2=is_dinov2).sigmoid()
    assert chance[truth >= 5].min() > 0.1 > chance[truth < 5].max()


def test_a_folder_of_neither_class_is_doubted():
    examples, labels, photos, _ = clusters([0, 0] + [15] * 10, shots=5, noise=0.5, classes=2)
    chance = graph.outlier_score(examples, labels, photos, is_dinov2=True).sigmoid()
    assert (graph.logits(examples, labels, photos).softmax(1).amax(1) * (1 - chance) < 0.9).float().mean() > 0.9


def test_suggestions_go_where_the_doubts_are_but_not_twice():
    _, _, photos, truth = clusters([10] * 6, noise=0.3)
    assert sorted(truth[graph.cover(photos, 0, 2, torch.where(truth < 2, 0.5, 0.01))].tolist()) == [0, 1]


def test_identical_pictures_give_numbers():
    same = unit(torch.ones(4, 8))
    assert all(f(same[:2], torch.arange(2), same).isfinite().all() for f in (graph.logits, graph.outlier_score))
