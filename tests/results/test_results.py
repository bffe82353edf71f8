from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from fslib import InputError, Results


def test_rows_are_replaced_by_key_with_all_their_seeds(tmp_path, score):
    results = Results(tmp_path)
    results.add("ablation", [score([10, 20], seed=0), score([30, 40], seed=1), score([1, 2], variant="image")])
    results.add("ablation", [score([50, 70])])
    table = Results(tmp_path).table
    assert table[["variant", "accuracy"]].to_numpy().tolist() == [["image", 1.5], ["full", 60]]
    assert results.scores(table[:1]).tolist() == [[1, 2]] and results.scores(table).tolist() == [[50, 70]]


def test_a_difference_is_paired_by_episode_and_seed(tmp_path, score):
    results = Results(tmp_path)
    plain = score([10, 50, 90], method="prototype", variant=None, layers=None)
    results.add("comparison", [score([11, 52, 93]), score([13, 54, 95], seed=1), plain])
    ours, theirs = (results.select("comparison", "mini-imagenet", method=name) for name in ("hybrid", "prototype"))
    gain = results.difference((1, ours), (-1, theirs))  # 2, 3 and 4 by episode
    assert (gain.mean, gain.seeds, gain.ci95) == (3, (2, 4), pytest.approx(1.96 / 3**0.5))
    assert results.difference((1, ours), (-1, ours[:0])) is None


def test_rows_from_other_episodes_are_not_mixed(tmp_path, score):
    results = Results(tmp_path)
    results.add("layers", [score([1, 2], layers=1), score([3, 4], n_way=10)])
    assert list(results.select("layers", "mini-imagenet")["n_way"]) == [10]


@pytest.mark.parametrize("name", ["=1+1", "@x", "-5", "'=quoted", "NA", "007"])
def test_text_stays_text(tmp_path, score, name):
    Results(tmp_path).add("comparison", [score([1, 2], method=name, commit="1234e5")])
    assert Results(tmp_path).table[["method", "commit"]].to_numpy().tolist() == [[name, "1234e5"]]
    assert pd.read_csv(tmp_path / "results.csv", dtype=str, keep_default_na=False)["method"][0][0] not in "=@-+"


def test_new_rows_remove_the_figures_of_the_old(tmp_path, score):
    for name in ("layers-mini-imagenet.png", "claims.md", "ablation-mini-imagenet.png", "mine.png"):
        (tmp_path / name).touch()
    Results(tmp_path).add("layers", [score([1, 2])])
    assert {path.name for path in [*tmp_path.glob("*.png"), *tmp_path.glob("*.md")]} == {
        "ablation-mini-imagenet.png",
        "mine.png",
    }


def test_writers_at_once_lose_no_row(tmp_path, score):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: Results(tmp_path).add("layers", [score([count, 1], layers=count)]), range(8)))
    assert sorted(Results(tmp_path).table["layers"]) == list(range(8))


def test_a_demo_never_writes_to_figures(tmp_path, score):
    with pytest.raises(InputError, match="demo never writes"):
        Results(tmp_path / "figures").add("layers", [score([1, 2], profile="demo")])
    assert not (tmp_path / "figures").exists()


def test_someone_elses_table_is_left_alone(tmp_path, score):
    (tmp_path / "results.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="no table of fslib results"):
        Results(tmp_path).add("layers", [score([1, 2])])
    assert (tmp_path / "results.csv").read_text() == "a,b\n1,2\n"
