"""Every query's answer, and episodes with uneven shots."""

import numpy as np
import pytest

import fslib
from fslib import InputError
from fslib.bench import notebook, semi


@pytest.fixture
def hard(tiny, tmp_path, write_classes):
    """Faint classes, so that there are mistakes."""
    return tiny.but(dataset=write_classes(tmp_path / "faint", count=12, signal=0.35), epochs=1)


@pytest.mark.parametrize("protocol", ["balanced", "unbalanced", "inductive"])
def test_predictions_give_each_episodes_stored_accuracy(hard, protocol):
    results, data = fslib.Results(hard.out), fslib.load(hard.dataset)
    stored = results.scores(results.add("comparison", fslib.measure(hard, [protocol])))[0]
    assert 20 < stored.mean() < 95
    for score in (fslib.evaluate(fslib.train(hard), protocol), *fslib.measure(hard, [protocol])):
        table = score.predictions
        assert list(table) == ["episode", "image", "label", "predicted", "probability", "file"]
        assert list(table["file"].str.partition("/")[0]) == list(table["label"])
        right = 100 * (table["label"] == table["predicted"]).groupby(table["episode"]).mean()
        assert np.array_equal(right.to_numpy(np.float32), stored)
        assert list(table["label"]) == list(data.classes["id"][data.labels[table["image"]]])
        assert table["probability"].between(0.2, 1).all()
    episode = notebook.evaluated_episode(hard, 7, protocol)
    assert list(table.query("episode == 7")["image"]) == episode.query[0].tolist()


def test_scuttle_has_a_prediction_for_each_test_image(hard):
    model = semi.train(semi.settings("demo", dataset=hard.dataset, image_size=16, steps=4, n_labels=32))
    for protocol in ("shuffled", "sorted"):
        score = semi.evaluate(model, protocol)
        table = score.predictions
        assert list(table["image"]) == sorted(model.data.test)
        assert np.array_equal(100 * (table["label"] == table["predicted"]), score.scores)


def test_each_class_draws_its_shots_from_the_whole_range():
    labels = np.arange(8).repeat(12)
    counts = []
    for rows in fslib.Sampler(labels).shaped(5, (1, 4), 3, episodes=200):
        assert len(set(rows)) == len(rows)
        supports = np.unique(labels[rows[:-15]], return_counts=True)[1]
        assert len(supports) == 5
        counts.append(supports)
    assert np.bincount(np.ravel(counts)) == pytest.approx([0, 250, 250, 250, 250], abs=40)
    assert np.mean(np.ptp(counts, axis=1) > 0) > 0.95


@pytest.mark.parametrize("method", ["prototype", "hybrid", "tpn"])
def test_uneven_shots_lie_between_their_ends_and_get_a_row_of_their_own(hard, method):
    model = fslib.train(hard.but(method=method, episodes=100))
    one, uneven, five, same = (fslib.evaluate(model, n_shot=shots) for shots in (1, (1, 5), 5, (5, 5)))
    assert uneven.row["accuracy"] < five.row["accuracy"] and np.array_equal(same.scores, five.scores)
    assert uneven.row["n_shot"] == 5 and uneven.row["settings"]["shot_range"] == [1, 5]
    assert len(fslib.Results(hard.out).add("comparison", [one, uneven, five])) == len(fslib.Results(hard.out).table)


@pytest.mark.parametrize("shots", [(0, 5), (5, 1), (1, 2, 3), (1, 2.5), (1, 50)])
def test_a_range_that_cannot_be_drawn_is_refused(tiny, shots):
    with pytest.raises(InputError, match="n_shot"):
        fslib.evaluate(fslib.train(tiny), n_shot=shots)
