"""The searches that notebook 03 stores."""

from itertools import product

import pandas as pd
import pytest

import fslib
from fslib.bench import notebook
from fslib.bench.report import arrays


@pytest.mark.parametrize(
    ("profile", "changes", "name"),
    [
        ("laptop", {"n_shot": 5, "seeds": 3, "method": "tpn"}, "conv4"),
        ("laptop", {"backbone": "resnet12+"}, "resnet12+"),
        ("laptop", {"epochs": 64, "views": 4}, "conv4, views=4, epochs=64"),
        ("laptop", {"words": "minilm"}, "conv4, words=minilm"),
        ("laptop", {"setup": "conv4-long", "views": 1}, "conv4-long, views=1"),
        ("paper", {"recipe": "fast"}, "conv4, profile=paper"),
    ],
)
def test_a_setup_is_named_by_what_was_changed(profile, changes, name):
    assert notebook.setup_name(fslib.settings(profile, **changes)) == name


def test_a_search_replaces_only_that_of_its_own_setup(tmp_path):
    results = fslib.Results(tmp_path)
    for epochs, accuracy in [(12, 50.0), (64, 55.0), (64, 56.0)]:
        name = notebook.setup_name(fslib.settings("laptop", epochs=epochs))
        tried = pd.DataFrame([{"backbone": name, "n_shot": 1, "method": "tpn", "accuracy": accuracy}]).assign(
            protocol="any"
        )
        notebook.add_trials(results, "plants", tried)
    assert list(results.arrays("search", "plants")["accuracy"]) == [50, 56]


def test_a_method_that_reads_the_other_queries_is_searched_for_each_protocol(tiny):
    results, s = fslib.Results(tiny.out), tiny.but(method="tpn")
    results.add_arrays("search", "animals", backbone=["x"], n_shot=[1], method=["gnn"], options=["{}"], accuracy=[50.0])
    for method, protocol in product(["tpn", "matching"], ["balanced", "inductive"]):
        notebook.tuned(s.but(method=method), results, protocol)
    best, winner = notebook.tuned(s, results, "inductive")
    (score,) = fslib.measure(best.but(split="val", episodes=s.val_episodes), "inductive")
    assert list(winner["accuracy"]) == [pytest.approx(score.row["accuracy"])]

    table = arrays.search(results.arrays("search", "animals"), "animals")
    chosen = table.cells.set_index("method")[["any", "balanced", "inductive"]].map(lambda cell: "chosen" in cell)
    assert chosen.groupby("method").sum().T.to_dict("list") == {
        "gnn": [1, 0, 0],
        "matching": [1, 0, 0],
        "tpn": [0, 1, 1],
    }


@pytest.mark.parametrize(
    ("method", "grid", "edges"),
    [("tpn", {"alpha": [0, 0.5]}, ["", "alpha"]), ("feat", {"lr": [0, 0.3]}, ["", "lr"])],
)
def test_an_option_s_own_limit_is_no_edge(tiny, method, grid, edges):
    _, tried = fslib.search(tiny.but(method=method, val_episodes=40), grid, protocols="unbalanced")
    assert list(tried["edge"]) == edges
