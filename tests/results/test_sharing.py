"""Results of several processes, folders and git branches."""

import csv
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fslib
from fslib.bench import cli
from fslib.bench.results.compare import compare
from fslib.bench.results.merging import add_trials

RELEASED = Path(__file__).parents[1] / "released/6eb9925/run"


@pytest.fixture
def add(score):
    def add(folder, *seeds):
        scores = [score(np.random.default_rng(seed).uniform(0, 100, 20), seed=seed) for seed in seeds]
        return fslib.Results(folder).add("comparison", scores)

    return add


def seeds_in(folder):
    results = fslib.Results(folder)
    rows = results.select("comparison", "mini-imagenet")
    assert len(results.scores(rows)) == len(rows)
    return sorted(rows["seed"])


def test_three_writers_lose_no_row_and_no_trial(tmp_path, add):
    def write(number):
        tried = pd.DataFrame([{"backbone": "conv4", "n_shot": number, "method": "tpn", "protocol": "any"}])
        add_trials(fslib.Results(tmp_path), "plants", tried)
        add(tmp_path, number)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(9)))
    assert seeds_in(tmp_path) == sorted(fslib.Results(tmp_path).arrays("search", "plants")["n_shot"]) == list(range(9))


def test_two_folders_merge_with_no_loss_and_no_doubled_seed(tmp_path, add):
    add(tmp_path / "a", 0, 1), add(tmp_path / "b", 1, 2)
    for _ in range(2):
        assert (
            cli.main(["merge", *(str(tmp_path / name) for name in "ab"), str(RELEASED), "--out", f"{tmp_path}/c"]) == 0
        )
    assert seeds_in(tmp_path / "c") == [0, 1, 2] and seeds_in(tmp_path / "a") == [0, 1]
    assert len(fslib.Results(tmp_path / "c").table) == 3 + len(fslib.Results(RELEASED).table)


@pytest.mark.parametrize("start", ["released", "new", "none"])
def test_two_git_branches_merge_with_no_loss_and_no_doubled_seed(tmp_path, add, start):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True)

    def commit(*seeds):
        if seeds:
            add(tmp_path / "run", *seeds)
        git("add", "."), git("commit", "--allow-empty", "-m", "Results")

    git("init", "-b", "main")
    if start == "released":
        shutil.copytree(RELEASED, tmp_path / "run")
    commit(*[0] * (start == "new"))
    git("checkout", "-b", "other"), commit(0, 1, 2)
    git("checkout", "main"), commit(3, 2)
    git("merge", "other")
    assert seeds_in(tmp_path / "run") == [0, 1, 2, 3]


def test_a_damaged_archive_of_an_older_folder_is_named_and_left_alone(tmp_path, add, capsys):
    shutil.copy(RELEASED / "results.csv", tmp_path)
    (tmp_path / "scores.npz").write_bytes(content := (RELEASED / "scores.npz").read_bytes()[:-30])
    add(tmp_path, 0)
    assert fslib.Results(tmp_path).select("comparison", "pets").empty and seeds_in(tmp_path) == [0]
    assert "scores.npz is damaged" in capsys.readouterr().err and (tmp_path / "scores.npz").read_bytes() == content


def resave(folder, delimiter=",", change=dict):
    """As a spreadsheet does it: with a BOM, CRLF, blank columns, and each row after `change`."""
    with (RELEASED / "results.csv").open(newline="") as file:
        rows = [change(row) for row in csv.DictReader(file)]
    with (folder / "results.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([*row, "", ""] for row in (rows[0], *map(dict.values, rows)))


@pytest.mark.parametrize("delimiter", [";", ",", "\t"])
def test_decimal_commas_are_read(tmp_path, add, delimiter):
    numbers = ("accuracy", "ci95", "train_seconds")
    resave(tmp_path, delimiter, lambda row: row | {name: row[name].replace(".", ",") for name in numbers})
    add(tmp_path, 0)
    pd.testing.assert_frame_equal(fslib.Results(tmp_path).table[:-1], fslib.Results(RELEASED).table)


@pytest.mark.parametrize(
    ("column", "cell"),
    [("episodes", "2.000"), ("episodes", "2,000"), ("ci95", "01. Mai"), ("train_seconds", "2,252"), ("settings", "{")],
)
def test_a_cell_that_a_spreadsheet_made_ambiguous_is_named(tmp_path, column, cell):
    resave(tmp_path, ";", lambda row: row | {column: cell} if row["method"] == "prototype" else row)
    with pytest.raises(fslib.InputError, match=f"results.csv, line 3, column {column}: can't read"):
        fslib.Results(tmp_path).select("comparison", "pets")


@pytest.fixture
def compared(tmp_path, score):
    """Each side is a list of (method, settings). A's scores are one point above B's."""

    def compared(*sides):
        for name, side, scores in zip("ab", sides, ([3, 4], [2, 3]), strict=True):
            fslib.Results(tmp_path / name).add("comparison", [score(scores, method=m, settings=s) for m, s in side])
        table, unpaired = compare(*(fslib.Results(tmp_path / name) for name in "ab"))
        assert set(table["A - B"]) == {"+1.00 ± 0.00"}
        return list(table["differs in (A / B)"]), unpaired

    return compared


def test_compare_pairs_equal_identities_and_guesses_no_nearest_row(compared):
    a, b = ([("hybrid", {"epochs": count}) for count in counts] for counts in ((1, 2, 3), (2, 4)))
    assert compared([*a, ("tpn", {})], [*b, ("gnn", {})]) == (["nothing"], 5)


def test_compare_names_what_the_runs_changed_for_each_method(compared):
    a, b = ([(m, {"epochs": n, "options": {"k": [k]}}) for m, k in (("tpn", n), ("gnn", 1))] for n in (1, 2))
    assert compared(a, b) == (["epochs: 1 / 2; options.k: [1] / [2]", "epochs: 1 / 2"], 0)


def test_compare_pairs_two_methods_where_the_folders_share_none(compared):
    assert compared([("tpn", {"k": 1})], [("mine", {})]) == (["method: 'tpn' / 'mine'"], 0)


def test_every_committed_row_is_of_the_current_format_and_has_its_scores(capsys):
    committed = fslib.Results(Path(__file__).parents[2] / "figures")
    table, unpaired = compare(committed, committed)
    assert set(committed.table["format"]) == {2} and not unpaired and not capsys.readouterr().err
    assert set(table["differs in (A / B)"]) == {"nothing"} and table["A"].equals(table["B"])
