"""Episodes with unlabelled images, from the sampler to the heads."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fslib import Blueprint, Head, InputError, Sampler
from fslib.evaluation import accuracies
from fslib.models import HEADS, Conv4, Hybrid
from fslib.models.head import infer, make_task
from fslib.models.heads.hybrid_plus import relevance
from fslib.models.layers import unit
from fslib.training import train_end_to_end, train_head

LABELS = np.arange(12).repeat(60)
RANDOM = torch.Generator().manual_seed(0)
CENTRES, NAMES = unit(torch.randn(12, 32, generator=RANDOM)), unit(torch.randn(12, 8, generator=RANDOM))
VECTORS = unit(CENTRES[LABELS] + 0.25 * torch.randn(len(LABELS), 32, generator=RANDOM))
ON_VECTORS = [name for name, kind in HEADS.items() if kind.INPUT == "vectors"]


def built(name):
    torch.manual_seed(0)
    return HEADS[name](Blueprint(NAMES, CENTRES, variant="image")).eval()


@given(
    st.integers(1, 9),
    st.integers(0, 4),
    st.sampled_from([1, 3, (1, 4)]),
    st.sampled_from(["balanced", "unbalanced"]),
    st.integers(0, 99),
)
def test_a_pool_has_its_classes_evenly_and_changes_nothing_else(count, distractors, shots, protocol, seed):
    plain = Sampler(LABELS).draw(seed, range(3), 5, shots, 4, protocol)
    pooled = Sampler(LABELS).draw(seed, range(3), 5, shots, 4, protocol, n_unlabelled=count, distractors=distractors)
    assert all(torch.equal(x, getattr(pooled, name)) for name, x in vars(plain).items() if name != "unlabelled")
    for classes, support, query, pool in zip(
        pooled.classes, pooled.support, pooled.query, pooled.unlabelled, strict=True
    ):
        found, counts = np.unique(LABELS[pool.numpy()], return_counts=True)
        assert counts.tolist() == [count] * (5 + distractors) and set(classes.tolist()) <= set(found)
        assert len(set(pool.tolist()) - {*support.tolist(), *query.tolist()}) == len(pool)


def test_a_place_in_the_pool_says_nothing_of_a_class():
    episodes = Sampler(LABELS).draw(0, range(500), 5, 1, 1, n_unlabelled=2, distractors=5)
    is_member = (torch.from_numpy(LABELS)[episodes.unlabelled][..., None] == episodes.classes[:, None]).any(-1)
    assert (is_member.float().mean(0) - 0.5).abs().max() < 0.08


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ({"n_unlabelled": 50}, "n_unlabelled=50.*n_query=9 would fit"),
        ({"n_unlabelled": 1, "distractors": 8}, "distractors=8 needs 13"),
        ({"distractors": 2}, "need n_unlabelled"),
        ({"n_unlabelled": -1}, "are counts"),
        ({"n_unlabelled": 44, "protocol": "unbalanced"}, "too few images for unbalanced"),
    ],
)
def test_a_pool_that_does_not_fit_is_refused(shape, cause):
    with pytest.raises(InputError, match=cause):
        Sampler(LABELS).shaped(**shape).batch(range(5))


@pytest.mark.parametrize("name", ON_VECTORS)
def test_a_head_reads_the_pool_if_it_says_so_and_in_any_order(name):
    head, episodes = built(name), Sampler(LABELS).draw(0, range(2), 3, 1, 2, n_unlabelled=4, distractors=1)
    task = make_task(episodes, VECTORS, NAMES)
    for inductive in (False, True):
        scores = infer(head, task, inductive)
        assert torch.allclose(scores, infer(head, replace(task, unlabelled=None), inductive)) != head.UNLABELLED
        assert torch.allclose(
            scores, infer(head, replace(task, unlabelled=task.unlabelled.flip(1)), inductive), atol=1e-3
        )
    alone = infer(head, replace(task, query=task.query[:, 1:2]), inductive=True)
    assert torch.allclose(scores[:, 1:2], alone, atol=1e-3)


@pytest.mark.parametrize("name", ["soft-kmeans", "tpn", "hybrid+"])
def test_a_pool_helps_where_classes_are_clusters(name):
    plain, pooled = (Sampler(LABELS).shaped(5, 1, 2, 60, n_unlabelled=count) for count in (0, 20))
    assert (
        accuracies(built(name), VECTORS, NAMES, pooled).mean()
        > accuracies(built(name), VECTORS, NAMES, plain).mean() + 3
    )


def test_images_of_other_classes_get_little_say():
    episodes = Sampler(LABELS).draw(0, range(9), 5, 1, 15, n_unlabelled=20, distractors=5)
    task = make_task(episodes, VECTORS, NAMES)
    weights = relevance(torch.cat([task.support, task.query], 1), task.unlabelled)[..., 0]
    is_member = (torch.from_numpy(LABELS)[episodes.unlabelled][..., None] == episodes.classes[:, None]).any(-1)
    assert weights[is_member].mean() > 0.7 > 0.3 > weights[~is_member].mean()
    rounds = built("hybrid+").trace(task)
    assert torch.allclose(rounds.logits, built("hybrid+")(task)) and len(rounds.classes) == len(rounds.beliefs) + 1 == 7


def test_both_trainings_hand_the_pool_to_the_head():
    seen = []

    class Watching(Hybrid):
        def loss(self, task, query_labels):
            seen.append(task.unlabelled.shape[1])
            return Hybrid.loss(self, task, query_labels)

    sampler, encoder = Sampler(LABELS).shaped(3, 1, 2, n_unlabelled=2, distractors=1), Conv4(4)
    train_head(Watching(Blueprint(NAMES, CENTRES)), VECTORS, NAMES, sampler, steps=1)
    images = np.random.default_rng(0).integers(0, 256, (len(LABELS), 16, 16, 3), np.uint8)
    head: Head = Watching(Blueprint(NAMES, torch.zeros(12, encoder.out_features)))
    train_end_to_end(encoder, head, images, NAMES, sampler, steps=1)
    assert seen == [8, 8]
