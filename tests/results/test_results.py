import json

import numpy as np
import pandas as pd
import pytest

from fslib import InputError, Results
from fslib.bench.results import Estimate, Score
from fslib.episodes import EVALUATION_SEED, draw_classes


def test_a_row_replaces_only_its_own_identity_and_seed(tmp_path, score):
    results = Results(tmp_path)
    results.add("ablation", [score([10, 20], seed=0), score([30, 40], seed=1), score([1, 2], variant="image")])
    results.add("ablation", [score([50, 70])])
    table = Results(tmp_path).table
    assert table[["variant", "accuracy"]].to_numpy().tolist() == [["full", 35], ["image", 1.5], ["full", 60]]
    assert results.scores(table[:2]).tolist() == [[1, 2]] and results.scores(table).tolist() == [[50, 70], [30, 40]]


def test_seeds_add_up(tmp_path, score):
    for seed in range(3):
        Results(tmp_path).add("comparison", [score([seed, seed + 2], seed=seed)])
    results = Results(tmp_path)
    assert results.estimate(results.select("comparison", "mini-imagenet")).seeds == (1, 2, 3)


def test_a_quick_try_or_another_setting_leaves_the_real_row(tmp_path, score):
    results = Results(tmp_path)
    for scores, steps in (([1, 2, 3], 200), ([4, 5], 200), ([6, 7, 8], 100)):
        results.add("comparison", [score(scores, settings={"head_steps": steps})])
    assert list(results.table["accuracy"]) == [2, 4.5, 7]


def test_a_difference_is_paired_by_episode_and_seed(tmp_path, score):
    results = Results(tmp_path)
    plain = score([10, 50, 90], method="prototype", variant=None, layers=None)
    results.add("comparison", [score([11, 52, 93]), score([13, 54, 95], seed=1), plain])
    ours, theirs = (results.select("comparison", "mini-imagenet", method=name) for name in ("hybrid", "prototype"))
    gain = results.difference((1, ours), (-1, theirs))  # 2, 3 and 4 by episode
    assert (gain.mean, gain.seeds, gain.ci95) == (3, (2, 4), pytest.approx(1.96 / 3**0.5))
    assert results.difference((1, ours), (-1, ours[:0])) is None


def test_a_row_of_another_shape_hides_none(tmp_path, score):
    results = Results(tmp_path)
    results.add("layers", [score([1, 2], layers=1), score([3, 4], n_way=3)])
    assert list(results.select("layers", "mini-imagenet")["n_way"]) == [5, 3]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"settings": {"epochs": 8}}, "epochs"),
        ({"n_way": 3}, "n_way"),
        ({"split": "val"}, "split"),
        ({"n_shot": 5}, ""),
    ],
)
def test_rows_of_different_protocols_are_not_paired(tmp_path, score, capsys, change, name):
    results, usual = Results(tmp_path), {"settings": {"epochs": 2}}
    ours = results.add("comparison", [score([3, 5], **usual | change)])
    theirs = results.add("comparison", [score([1, 2], method="tpn", **usual)])
    assert results.difference((1, ours), (-1, theirs)) is None and f"differ in {name}" in capsys.readouterr().err
    asked = results.difference((1, ours), (-1, theirs), varies=["method", "epochs", "n_shot", "n_way", "split"])
    assert asked is None if name in ("n_way", "split") else asked.mean == 2.5


def test_seeds_pair_by_their_number(tmp_path, score):
    results = Results(tmp_path)
    ours = results.add("comparison", [score([10 * seed] * 2, seed=seed) for seed in (0, 1, 2)])
    theirs = results.add("comparison", [score([10 * seed - 1] * 2, seed=seed, method="tpn") for seed in (1, 2, 3)])
    assert results.difference((1, ours), (-1, theirs)).seeds == (1, 1)


def test_the_interval_of_a_verdict_covers_the_seeds():
    assert Estimate(2, 0.3, (1, 2, 3)).with_seeds().ci95 == pytest.approx((0.3**2 + 4.3027**2 / 3) ** 0.5, abs=1e-3)
    assert f"{Estimate(-0.001, 0.3, ()):+}" == "+0.00 ± 0.30"


@pytest.mark.parametrize(
    ("right", "count", "low", "high"), [(12, 12, 24, 30), (1, 2, 39, 50), (5000, 10_000, 0.97, 0.99)]
)
def test_an_interval_over_images_holds_for_small_counts(right, count, low, high):
    row = Score.of({"n_labels": 3}, 100.0 * (np.arange(count) < right)).row
    assert low < row["ci95"] < high


@pytest.mark.parametrize("name", ["=1+1", "@x", "-5", "'=quoted", "NA", "007"])
def test_text_stays_text(tmp_path, score, name):
    Results(tmp_path).add("comparison", [score([1, 2], method=name, commit="1234e5")])
    assert Results(tmp_path).table[["method", "commit"]].to_numpy().tolist() == [[name, "1234e5"]]
    assert pd.read_csv(tmp_path / "results.csv", dtype=str, keep_default_na=False)["method"][0][0] not in "=@-+"


def test_a_seed_that_a_merge_repeats_counts_once(tmp_path, score):
    results = Results(tmp_path)
    before = results.estimate(results.add("layers", [score([seed, 9 * seed], seed=seed) for seed in range(3)]))
    header, *rows = (tmp_path / "results.csv").read_text().splitlines()
    (tmp_path / "results.csv").write_text("\n".join([header, *rows, *rows]))
    assert len(results.table) == 3 and results.estimate(results.table).with_seeds() == before.with_seeds()


def test_the_interval_over_classes_is_wide_where_a_few_classes_decide(tmp_path, score):
    classes = draw_classes(EVALUATION_SEED, range(2000), 20, 5)
    worth = np.random.default_rng(0).normal(50, 10, 20)
    noise = np.random.default_rng(1).normal(50, worth[classes].mean(1).std(), 2000)
    results = Results(tmp_path)
    by_class, by_luck = (results.estimate(results.add("layers", [score(x)])) for x in (worth[classes].mean(1), noise))
    assert by_class.with_classes().ci95 == pytest.approx(2.093 * worth.std(ddof=1) / 20**0.5, rel=0.1)
    assert by_luck.with_classes().ci95 < 0.6 and by_luck.ci95 == pytest.approx(by_class.ci95, rel=0.1)


def test_a_demo_never_writes_to_figures(tmp_path, score):
    with pytest.raises(InputError, match="demo never writes"):
        Results(tmp_path / "figures").add("layers", [score([1, 2], profile="demo")])
    assert not (tmp_path / "figures").exists()


def test_someone_elses_table_is_left_alone(tmp_path, score):
    (tmp_path / "results.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="no table of fslib results"):
        Results(tmp_path).add("layers", [score([1, 2])])
    assert (tmp_path / "results.csv").read_text() == "a,b\n1,2\n"


@pytest.mark.parametrize("value", [0.5, "cosine", [1, 2], {"options": 3}, None, True])
def test_an_option_of_any_type_is_an_obstacle_only_if_both_sides_use_it(tmp_path, score, value):
    results, options = Results(tmp_path), [{"options": value}, {}, {"options": "other"}]
    rows = [results.add("ablation", score([1, 2], layers=n, settings={"options": x})) for n, x in enumerate(options)]
    assert results.difference((1, rows[0]), (-1, rows[1])).mean == 0
    assert results.difference((1, rows[0]), (-1, rows[2])) is None
    assert json.loads(Results(tmp_path).table["settings"][0]) == {"options": {"options": value}}


def test_a_shorter_evaluation_pairs_on_its_episodes_only_when_asked(tmp_path, score):
    results = Results(tmp_path)
    ours, theirs = (results.add("comparison", [each]) for each in (score([10, 20, 90]), score([9, 17], method="maml")))
    assert results.difference((1, ours), (-1, theirs)) is None
    assert results.difference((1, ours), (-1, theirs), varies=["method", "episodes"]).mean == 2
