import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fslib import InputError
from fslib.episodes import PROTOCOLS, Sampler


def sampler_of(sizes):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    return labels, Sampler(labels, {c: f"class {c}" for c in range(len(sizes))})


@given(
    st.integers(2, 6),
    st.integers(1, 4),
    st.integers(1, 5),
    st.sampled_from(PROTOCOLS),
    st.integers(0, 2**32),
    st.data(),
)
def test_an_episode_is_well_formed(n_way, n_shot, n_query, protocol, seed, data):
    sizes = data.draw(st.lists(st.integers(n_shot + n_query, 30), min_size=n_way, max_size=9))
    labels, sampler = sampler_of(sizes)
    e = sampler.draw(seed, range(5), n_way, n_shot, n_query, protocol)
    assert e.support.shape == (5, n_way * n_shot) and e.query.shape == (5, n_way * n_query)
    assert np.array_equal(labels[e.support], e.classes.gather(1, e.support_labels))
    assert np.array_equal(labels[e.query], e.classes.gather(1, e.query_labels))
    for i in range(5):
        images = [*e.support[i].tolist(), *e.query[i].tolist()]
        assert len(set(images)) == len(images), "support and query share no image"
        assert len(set(e.classes[i].tolist())) == n_way
        assert protocol == "unbalanced" or e.query_labels[i].bincount().tolist() == [n_query] * n_way


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=6), st.sampled_from(PROTOCOLS))
def test_an_episode_depends_on_its_seed_and_index_alone(indices, protocol):
    _, sampler = sampler_of([40] * 12)
    together = sampler.draw(7, indices, 5, 2, 3, protocol)
    single = sampler.draw(7, indices[-1:], 5, 2, 3, protocol)
    assert all(torch.equal(vars(together)[name][-1:], value) for name, value in vars(single).items())
    assert not torch.equal(single.query, sampler.draw(8, indices[-1:], 5, 2, 3, protocol).query)


def test_every_image_and_query_position_is_equally_likely():
    _, sampler = sampler_of([10] * 8)
    e = sampler.draw(0, range(8000), 4, 1, 2)
    assert e.support.flatten().bincount().numpy() == pytest.approx(400, rel=0.2)
    assert e.query.flatten().bincount().numpy() == pytest.approx(800, rel=0.15)
    assert e.query_labels.float().mean(0).numpy() == pytest.approx(1.5, abs=0.05)


def test_unbalanced_shares_follow_dirichlet_2():
    _, sampler = sampler_of([100] * 6)
    shares = (sampler.draw(0, range(4000), 5, 1, 15, "unbalanced").query_labels == 0).float().mean(1)
    assert shares.mean() == pytest.approx(0.2, abs=0.01)
    assert shares.var() == pytest.approx(2 * 8 / (10**2 * 11), rel=0.1)  # of Beta(2, 8)


def test_what_is_too_small_is_named_with_the_number_needed():
    _, sampler = sampler_of([20, 3, 20])
    with pytest.raises(InputError, match="needs 6 images a class.*'class 1' has 3"):
        sampler.draw(0, [0], 2, 1, 5)
    with pytest.raises(InputError, match="has 3 classes, but n_way=5"):
        sampler.draw(0, [0], 5, 1, 1)
