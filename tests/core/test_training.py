"""Crashes, full disks, and several processes."""

import errno
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import fslib
from fslib.bench import cli, store, training
from fslib.bench.training import Objective

EAGER = (
    "import sys, fslib.cli, fslib.core.training; fslib.core.training.CHECKPOINT_SECONDS = 0; sys.exit(fslib.cli.main())"
)

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "fslib"]


def weights(home):
    files = sorted([*home.glob("networks/*/*.safetensors"), *home.glob("heads/*/*.safetensors")])
    assert files
    return {f"{path.parts[-3]}/{path.name}": load_file(path) for path in files}


def fresh(monkeypatch, home, flags):
    monkeypatch.setenv("FSLIB_HOME", str(home))
    assert cli.main(["train", *flags]) == 0
    return weights(home)


def test_two_fresh_runs_agree_exactly(tmp_path, monkeypatch, flags):
    first, second, other = (fresh(monkeypatch, tmp_path / name, flags(seed=len(name))) for name in ("a", "b", "cc"))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert not torch.equal(*(run["heads/head.safetensors"]["g.0.weight"] for run in (first, other)))


@pytest.mark.parametrize(
    "changes", [{"epochs": 60}, {"recipe": "paper", "train_episodes": 160, "decay_episodes": 100, "width": 64}]
)
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch, home, flags, changes):
    process = subprocess.Popen([sys.executable, "-c", EAGER, "train", *flags(**changes)])
    while process.poll() is None and not list(home.glob("networks/*/checkpoint.pt")):
        time.sleep(0.005)
    time.sleep(np.random.default_rng(0).uniform(0, 0.2))
    process.kill()
    assert process.wait() != 0
    (checkpoint,) = home.glob("networks/*.partial/checkpoint.pt")
    saved = torch.load(checkpoint)

    steps, review = [], training._add_point
    monkeypatch.setattr(
        training, "_add_point", lambda plan, state, loss: steps.append(state.step) or review(plan, state, loss)
    )
    resumed = fresh(monkeypatch, home, flags(**changes))
    assert steps[0] > saved["step"] and not list(home.rglob("checkpoint*"))
    torch.testing.assert_close(resumed, fresh(monkeypatch, tmp_path / "whole", flags(**changes)), atol=0, rtol=0)


@pytest.mark.parametrize("full_at", [3, 7, 9, 13])  # a checkpoint, the weights, the features, a head's checkpoint
def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, home, flags, capsys, full_at):
    write, calls = Path.write_bytes, iter(range(1, 999))

    def until_full(path, content):
        if next(calls) == full_at:
            write(path, content[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Path, "write_bytes", until_full)
    assert cli.main(["train", *flags()]) == 1
    assert "No space left" in capsys.readouterr().err and not list(home.rglob("*.tmp"))
    torch.testing.assert_close(
        fresh(monkeypatch, home, flags()), fresh(monkeypatch, tmp_path / "whole", flags()), atol=0, rtol=0
    )


def test_two_runs_at_once_share_one_store(tmp_path, monkeypatch, home, flags):
    processes = [subprocess.Popen([sys.executable, "-m", "fslib", "train", *flags(epochs=30)]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert not list(home.rglob("*.partial"))
    torch.testing.assert_close(weights(home), fresh(monkeypatch, tmp_path / "alone", flags(epochs=30)), atol=0, rtol=0)


@pytest.mark.parametrize("changes", [{"epochs": 1}, {"recipe": "paper", "episode_batch": 2}])
def test_two_processes_equal_one_on_the_same_total_batch(tmp_path, monkeypatch, home, flags, changes):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    subprocess.run([*TORCHRUN, "train", *flags(**changes)], check=True)
    together = fresh(monkeypatch, home, flags(**changes))  # reads what torchrun left, and adds the head
    (record,) = home.glob("networks/*/stage.json")
    assert store.read_record(record)["processes"] == 2
    alone = fresh(monkeypatch, tmp_path / "alone", flags(**changes))
    name = "networks/encoder.safetensors"
    torch.testing.assert_close(together[name], alone[name], atol=2e-4, rtol=1e-3)


def test_torchrun_prepares_a_new_folder_and_writes_its_model(tmp_path, monkeypatch, flags, write_classes):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    changes = flags(dataset=write_classes(tmp_path / "new"), epochs=1)
    subprocess.run([*TORCHRUN, "train", *changes, "--out", tmp_path / "model.safetensors"], check=True)
    assert fslib.load_model(tmp_path / "model.safetensors").metadata["learned_from"]["sets"] == ["new"]


def test_early_stopping_ends_on_the_best_weights():
    line, scores = nn.Linear(1, 1, bias=False), iter([1.0, 3, 2, 3, 9])
    nn.init.zeros_(line.weight)
    model, optimiser = (
        Objective(lambda step, random: -line.weight.sum(), line=line),
        torch.optim.SGD(line.parameters(), 1),
    )
    plan = training.Plan("line", model, [optimiser], 99, lambda step: 0.5**step, 0, lambda: next(scores), 1, patience=2)
    assert len(training.fit(plan)["history"]) == 4 and line.weight.item() == 1.5


def test_the_paper_recipe_cuts_its_learning_rate_tenfold(tiny, fits):
    fslib.train(tiny.but(recipe="paper", decay_episodes=15_000, episode_batch=2))
    (plan,) = fits.plans
    rates = [plan.optimisers[0].defaults["lr"] * plan.schedule(step) for step in (0, 7499, 7500, 22_500)]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-6])
