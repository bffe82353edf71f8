"""What can be made again is, with one line. What can't is named."""

import pytest

import fslib
from fslib import InputError
from fslib.bench import cli
from fslib.training import loop

DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: -path.stat().st_size // 3]),
    "zeroed": lambda path: path.write_bytes(path.read_bytes()[:-40] + bytes(40)),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("kind", ["zeroed", "missing"])
def test_each_file_of_the_store_is_rebuilt(tiny, home, capsys, kind):
    tiny = tiny.but(train_episodes=600)  # the default, so that there is no other notice
    (before,) = fslib.measure(tiny)
    files = [path for path in home.glob("*/*/*") if path.parts[-3] != "sets" and path.name != "code.txt"]
    assert len(files) == 8
    for path in files:
        DAMAGE[kind](path)
        assert fslib.measure(tiny)[0].row["accuracy"] == before.row["accuracy"]
        assert capsys.readouterr().err == f"fslib: {path} is damaged or missing, so it is made again.\n"


def test_a_damaged_checkpoint_starts_again(tiny, home, capsys, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        fslib.train(tiny, on_progress=lambda point: 1 / (3 - point["step"]))
    DAMAGE["cut"](next(home.rglob("checkpoint.pt")))
    assert fslib.train(tiny).history["step"][0] == 1 and "checkpoint.pt is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_run_s_scores_are_named_and_mended_by_measuring(tiny, kind):
    results = fslib.Results(tiny.out)
    rows = results.add("comparison", fslib.measure(tiny))
    before = results.estimate(rows)
    (path,) = results.folder.glob("scores/*.npz")
    DAMAGE[kind](path)
    results = fslib.Results(tiny.out)
    with pytest.raises(InputError, match=f"{path.name} is damaged or missing"):
        results.estimate(rows)
    results.add("comparison", fslib.measure(tiny.but(method="prototype")))
    assert len(results.table) == 2 and list(results.select("comparison", "animals")["method"]) == ["prototype"]
    assert results.estimate(results.add("comparison", fslib.measure(tiny))) == before


@pytest.mark.parametrize("kind", ["empty", "cut"])
@pytest.mark.parametrize("name", ["results.csv", "arrays/edges-animals.npz", "model.safetensors"])
def test_a_run_s_other_files_are_named(tiny, capsys, kind, name):
    results = fslib.Results(tiny.out)
    results.add("comparison", fslib.measure(tiny))
    results.add_arrays("edges", "animals", edges=[[[1.0]]], labels=[0])
    fslib.train(tiny).save(results.folder / "model.safetensors")
    DAMAGE[kind](results.folder / name)
    command = (
        ["train", "-p", "backbone", f"{tiny.out}/{name}"] if "model" in name else ["figures", "--results", tiny.out]
    )
    assert cli.main(command) == 1 and str(results.folder / name) in capsys.readouterr().err
