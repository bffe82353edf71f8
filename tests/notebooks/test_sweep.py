"""`fslib sweep` and `--dry-run`."""

import multiprocessing
import os
import time
from pathlib import Path

import pandas as pd
import pytest
import yaml
from filelock import FileLock

import fslib
from fslib.bench import cli, runner

GRID = {"layers": [0, 1, 2], "options.lr": [0.001, 0.01], "n_shot": [1, 2]}
FAILING = """
import os
import fslib

class Fragile(fslib.Head):
    OPTIONS = {"fate": 0}

    def forward(self, task):
        if self.options["fate"] == 1:
            raise ZeroDivisionError("on purpose")
        if self.options["fate"] == 2:
            os._exit(9)
        return task.query @ task.class_means(task.support).mT
"""


@pytest.fixture
def write(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = tiny.pick("dataset", "width", "image_size", "epochs", "head_steps", "episodes", "val_episodes")

    def write(grid, **fixed):
        Path("grid.yaml").write_text(yaml.safe_dump(small | fixed | {"grid": grid}, sort_keys=False))
        return ["sweep", "grid.yaml"]

    return write


def start(arguments):
    """A command in a process of its own, which need not import torch anew."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fslib.bench.runner.sweep", "torch._dynamo"])
    code = (
        f"import os, sys; from fslib import cli; os.environ.update({dict(os.environ)}); sys.exit(cli.main({arguments}))"
    )
    process = context.Process(target=exec, args=(code, {}))
    process.start()
    return process


def rows(folder):
    table = fslib.Results(folder).table.drop(columns=["train_seconds", "commit"])
    return table.sort_values(["layers", "n_shot", "settings"]).reset_index(drop=True)


def test_twelve_indices_at_once_with_one_killed_give_the_rows_of_a_sequential_run(write, home, tmp_path, monkeypatch):
    command = write(GRID)
    indices = [start([*command, "--index", str(index), "--out", "array"]) for index in range(12)]
    while not list(home.glob("networks/*/stage.json")):
        assert any(process.is_alive() for process in indices)
        time.sleep(0.01)
    (record,) = home.glob("networks/*/stage.json")
    first = record.read_text()
    with FileLock("array/results.lock"):  # so that it can't have ended
        victim = next(index for index in range(12) if indices[index].is_alive())
        indices[victim].kill()
    for process in indices:
        process.join()
    assert sorted(process.exitcode for process in indices) == [-9] + [0] * 11
    assert cli.main([*command, "--index", str(victim), "--out", "array"]) == 0
    assert [path.read_text() for path in home.glob("networks/*/stage.json")] == [first]  # it holds the time of its end

    monkeypatch.setenv("FSLIB_HOME", str(tmp_path / "another store"))
    assert cli.main([*command, "--out", "sequence"]) == 0
    assert len(rows("array")) == 12 and set(rows("array")["split"]) == {"val"}
    pd.testing.assert_frame_equal(rows("array"), rows("sequence"))
    assert Path("array/sweep.md").read_text() == Path("sequence/sweep.md").read_text()
    table = pd.read_csv("array/sweep.csv")
    assert table["minus best"].isna().sum() == 2 and list(table["best"] % 2) == [0, 1] * 6  # a best for each n_shot


def test_a_sweep_survives_an_error_and_a_crash(write, capsys):
    Path("mine.py").write_text(FAILING)
    assert cli.main([*write({"options": {"fate": [1, 2, 0]}}, method="mine.py:Fragile", split="test"), "--jobs", "2"])
    notes = list(pd.read_csv("runs/grid/sweep.csv")["note"].fillna(""))
    assert "on purpose" in notes[0] and "died" in notes[1] and not notes[2]
    assert "1 of 3 configurations, measured on test data" in capsys.readouterr().out


def test_scuttle_is_swept_too(tiny, tmp_path):
    content = {"kind": "semi", "dataset": tiny.dataset, "image_size": 16, "steps": 2, "grid": {"k": [2, 3]}}
    (tmp_path / "k.yaml").write_text(yaml.safe_dump(content))
    for index in "01":
        assert cli.main(["sweep", str(tmp_path / "k.yaml"), "--index", index, "--out", str(tmp_path / "k")]) == 0
    assert pd.read_csv(tmp_path / "k/sweep.csv")["minus best"].notna().sum() == 1


@pytest.mark.parametrize(
    ("grid", "flags", "message"),
    [
        (None, [], "needs a key `grid`"),
        ({"layers": 3}, [], "a list of values for layers"),
        ({"layer": [1]}, [], "Did you mean 'layers'"),
        ({"lr": [1]}, [], "options.lr"),
        ({"k": [1]}, [], "kind: semi"),
        ({"shots": [1, 5]}, [], "values of n_shot"),
        ({"layers": ["three"]}, [], "layers='three'"),
        (GRID, ["--index", "12"], "0 to 11"),
        ({name: list(range(2, 40)) for name in ("seed", "width", "epochs")}, [], "the limit is 10000"),
    ],
)
def test_a_mistake_in_a_sweep_comes_before_any_work(write, capsys, home, grid, flags, message):
    assert cli.main([*write(grid), *flags]) == 1
    assert message in capsys.readouterr().err and not home.exists() and not Path("runs").exists()


def work(text, what):
    """How many are stored and how many are to do, from a line of a dry run."""
    line = next(line for line in text.splitlines() if what in line)
    return tuple(map(int, line.partition(what)[2].split()[:2]))


def test_a_dry_run_says_what_is_stored_and_trains_nothing(write, capsys, home):
    command = write(GRID)
    assert cli.main([*command, "--dry-run"]) == 0
    text = capsys.readouterr().out
    assert "0 to 11" in text and work(text, "train conv4 on animals") == (0, 1) and "s in all" in text
    assert work(text, "train the head hybrid") == (0, 12) and not list(home.rglob("stage.json"))
    assert not Path("runs").exists()

    cli.main([*command, "--index", "3"])
    cli.main([*command, "--dry-run"])
    text = capsys.readouterr().out
    assert work(text, "train conv4 on animals") == (1, 0) and work(text, "train the head hybrid") == (1, 11)


@pytest.mark.parametrize("number", ["02", "03", "04", "05", "06", "09", "10"])
def test_a_dry_run_knows_all_that_a_notebook_trains(run_cells, tiny, capsys, home, number):
    given = tiny.pick("dataset", "width", "image_size", "epochs", "head_steps", "episodes", "val_episodes")
    given |= {"methods": "prototype,hybrid", "shots": 1, "max_layers": 1} if number in "03 04 05" else {}
    given = {"dataset": tiny.dataset, "image_size": 16, "steps": 2, "sweeps": False} if number == "06" else given
    given = {name: given[name] for name in given.keys() & runner.accepted(*runner.find([number]))}
    command = ["run", number, "--dry-run", *(text for name in given for text in ("-p", name, str(given[name])))]

    def counts():
        assert cli.main(command) == 0
        lines = [line.split("hybrid+")[-1] for line in capsys.readouterr().out.splitlines() if " train " in line]
        return [sum(column) for column in zip(*(numbers(line) for line in lines), strict=True)]

    def numbers(line):
        return [int(word) for word in line.split() if word.isdigit()][:2]

    assert counts()[0] == 0 and not list(home.glob("networks/*/"))
    run_cells(number, **given)
    assert counts() == [len([*home.glob("networks/*/"), *home.glob("heads/*/")]) - calibrated(home), 0]


def calibrated(home):
    return sum(not fslib.core.store.record(folder)["history"] for folder in home.glob("heads/*/"))


def test_a_dry_run_of_reproduce_trains_no_backbone(capsys, home):
    assert cli.main(["reproduce", "figure3", "--dry-run"]) == 0
    text = capsys.readouterr().out
    assert work(text, "train the head hybrid") == (0, 6) and "train conv4" not in text
    assert not list(home.glob("heads/*/"))
