"""Crashes, full disks, and several processes."""

import errno
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import fslib
from fslib.bench import cli, store
from fslib.training import loop

EAGER = "import sys, fslib; fslib.training.loop.CHECKPOINT_SECONDS = 0; sys.exit(fslib.cli.main())"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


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


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch, home, flags, tiny):
    changes = {"epochs": 25}
    process = subprocess.Popen([sys.executable, "-c", EAGER, "train", *flags(**changes)])
    while process.poll() is None and not list(home.glob("networks/*/checkpoint.pt")):
        time.sleep(0.005)
    process.kill()
    assert process.wait() != 0
    (checkpoint,) = home.glob("networks/*.partial/checkpoint.pt")
    saved = torch.load(checkpoint)

    fslib.train(tiny.but(**changes), on_progress=(points := []).append)
    resumed = weights(home)
    assert points[0]["step"] > saved["step"] and not list(home.rglob("checkpoint*"))
    torch.testing.assert_close(resumed, fresh(monkeypatch, tmp_path / "whole", flags(**changes)), atol=0, rtol=0)


@pytest.mark.parametrize("full_at", [3, 9, 12, 15])  # while the backbone, the features and the head are written
def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, home, flags, capsys, full_at):
    sync, calls = os.fsync, iter(range(1, 999))

    def until_full(file):
        if next(calls) == full_at:
            os.ftruncate(file, 10)
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(file)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", until_full)
    assert cli.main(["train", *flags()]) == 1
    assert "No space left" in capsys.readouterr().err
    torch.testing.assert_close(
        fresh(monkeypatch, home, flags()), fresh(monkeypatch, tmp_path / "whole", flags()), atol=0, rtol=0
    )


@pytest.mark.parametrize(("code", "expected"), [("same", (False, "the first")), ("edited", (True, None))])
def test_a_second_run_waits_for_the_first_and_names_the_lock(home, monkeypatch, code, expected):
    monkeypatch.setattr(store, "PATIENCE", 0)
    monkeypatch.setattr(store, "notice", (notices := queue.Queue()).put)
    found = []

    def second():
        with store.stage("networks", "one", 1, code) as stage:
            found.append((stage.missing, stage.record.get("by")))

    with store.lock(Path(f"{store._folder('networks', 'one', 1)}.lock")):
        (thread := threading.Thread(target=second)).start()
        told = notices.get(timeout=60)
        with store.stage("networks", "one", 1, "same") as stage:
            stage.record["by"] = "the first"
    thread.join()
    assert found == [expected] and f"Waiting for {stage.folder}.lock" in told


IN_STEP = """
import sys
from torch import nn
import fslib

nn.BatchNorm1d.forward = nn.BatchNorm2d.forward = lambda self, x: x  # on a CPU, each process has its own statistics
sys.exit(fslib.cli.main())
"""


def test_two_processes_step_as_one_does_on_their_whole_batch(tmp_path, monkeypatch, home, flags, write_classes):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    (script := tmp_path / "script.py").write_text(IN_STEP)
    changes = flags(dataset=write_classes(tmp_path / "new"), backbone="conv4+", backbone_optimiser="sgd")
    subprocess.run([*TORCHRUN, script, "train", *changes, "--out", tmp_path / "model.safetensors"], check=True)
    (record,) = home.glob("networks/*/stage.json")
    assert store.read_record(record)["processes"] == 2 and fslib.load_model(tmp_path / "model.safetensors")

    for kind in (nn.BatchNorm1d, nn.BatchNorm2d):
        monkeypatch.setattr(kind, "forward", lambda self, x: x)
    name, alone = "networks/encoder.safetensors", fresh(monkeypatch, tmp_path / "alone", changes)
    torch.testing.assert_close(weights(home)[name], alone[name], atol=2e-4, rtol=1e-3)
