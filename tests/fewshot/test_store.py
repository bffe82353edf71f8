"""`fslib store`, logs, and a store that can't be written to."""

import io
import sys

import pytest
from PIL import Image

import fslib
from fslib.bench import cli, progress, store


def test_old_copies_and_leftovers_are_shown_and_pruned(tiny, tmp_path, home, write_classes, capsys):
    folder = write_classes(tmp_path / "set", count=4)
    for shade in range(3):
        Image.new("L", (16, 16), shade).save(folder / "ant/0.png")
        latest = fslib.load(folder)
    model = fslib.train(tiny)
    (model.folder / "head.safetensors.1234abcd.tmp").write_bytes(bytes(5000))
    (home / "heads/old.1234abcd.damaged").mkdir()
    for name in ("killed", "resumes", "running"):
        (home / f"networks/{name}.partial").mkdir()
    (home / "networks/resumes.partial/checkpoint.pt").touch()
    before = set(home.glob("*/*/"))

    with store.lock(home / "networks/running.lock"):
        assert cli.main(["store"]) == 0 and set(home.glob("*/*/")) == before
        text = capsys.readouterr().out
        assert text.count("an older copy") == 2 and "5 kB  heads/hybrid" in text and "would delete 5" in text
        assert cli.main(["store", "--prune"]) == 0
    gone = before - set(home.glob("*/*/"))
    assert sorted(path.name.partition("-")[0] for path in gone) == [
        "killed.partial",
        "old.1234abcd.damaged",
        "set",
        "set",
    ]
    assert latest.folder.exists() and not list(home.rglob("*.tmp"))


def test_a_complete_store_needs_no_lock(tiny, monkeypatch):
    (before,) = fslib.measure(tiny)

    def read_only(*_, **__):
        raise PermissionError

    monkeypatch.setattr(store, "FileLock", read_only)  # permissions would not hold back root
    monkeypatch.setattr(store, "atomic", read_only)
    assert fslib.measure(tiny)[0].row["accuracy"] == before.row["accuracy"]


@pytest.mark.parametrize(("disabled", "lines"), [("", 10), ("1", 0)])
def test_a_log_gets_a_few_lines_or_none(monkeypatch, disabled, lines):
    monkeypatch.setenv("TQDM_DISABLE", disabled)
    monkeypatch.setattr(progress, "SECONDS_A_LINE", 0)
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    assert sum(progress.progress(range(5000), "counting")) == sum(range(5000))
    assert log.getvalue().count("\n") == lines and "\r" not in log.getvalue()
