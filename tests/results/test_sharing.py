"""Results of several processes, folders and git branches."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fslib
from fslib.bench import cli, notebook

COMMITTED = Path(__file__).parents[2] / "figures"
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
        tried = pd.DataFrame([{"backbone": "conv4", "n_shot": number, "method": "tpn", "accuracy": 50.0}])
        notebook.add_trials(fslib.Results(tmp_path), "plants", tried)
        add(tmp_path, number)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(30)))
    assert seeds_in(tmp_path) == sorted(fslib.Results(tmp_path).arrays("search", "plants")["n_shot"]) == list(range(30))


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


def test_one_flipped_bit_in_an_older_folder_costs_one_array(tmp_path, add, capsys):
    for name in ("results.csv", "scores.npz"):
        shutil.copy(RELEASED / name, tmp_path)
    content = bytearray((tmp_path / "scores.npz").read_bytes())
    content[content.index(b"PK\x03\x04", 1) - 5] ^= 1  # among the first array's numbers
    (tmp_path / "scores.npz").write_bytes(content)
    add(tmp_path, 0)
    results = fslib.Results(tmp_path)
    kept = {name for name in results.table["scores"] if results._scores.get(name) is not None}
    assert len(kept) == results.table["scores"].nunique() - 1 and "scores.npz is damaged" in capsys.readouterr().err
    assert [path.read_bytes() for path in tmp_path.glob("scores.npz.*.damaged")] == [content]


def test_blank_columns_from_a_spreadsheet_change_nothing(tmp_path, add):
    add(tmp_path, 0, 1)
    path = tmp_path / "results.csv"
    path.write_text(path.read_text().replace("\n", ",,\r\n"), encoding="utf-8-sig")
    add(tmp_path, 2)
    assert seeds_in(tmp_path) == [0, 1, 2]


def test_the_committed_results_equal_their_copy(tmp_path, capsys):
    shutil.copytree(COMMITTED, tmp_path / "copy")
    assert cli.main(["compare", str(COMMITTED), str(tmp_path / "copy")]) == 0
    text = capsys.readouterr().out
    assert text.count("+0.00 ± 0.00") > 100 and "no counterpart" not in text
