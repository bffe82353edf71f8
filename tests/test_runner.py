import json
import sys

import nbformat
import pandas as pd
import papermill
import pytest

import fslib
from fslib import cli, report, runner
from fslib.datasets.classes import benchmarks
from fslib.models.heads import HEADS


def notebook(folder, *cells):
    parameters = nbformat.v4.new_code_cell("profile = 'demo'\nretrain = None", metadata={"tags": ["parameters"]})
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    content = nbformat.v4.new_notebook(cells=[parameters, *map(nbformat.v4.new_code_cell, cells)], metadata=metadata)
    nbformat.write(content, folder / "mine.ipynb")
    return str(folder / "mine.ipynb")


def test_every_notebook_runs_and_a_second_run_trains_nothing(tmp_path, home, flags):
    out = tmp_path / "out {1}"
    command = [
        "--out",
        str(out),
        *flags(shots=1, max_layers=1, paper_shots=1, steps=20, long_steps=30, label_counts=16),
    ]
    assert cli.main(["run", *command]) == 0
    assert [path.name for path in sorted((out / "notebooks").iterdir())] == [path.name for path in runner.find([])]
    table = pd.read_csv(out / "results.csv")
    assert set(table["experiment"]) >= {"comparison", "ablation", "layers", "scuttle", "self-training"}
    assert set(table["recipe"]) >= {"fast", "paper"}
    assert table.query("experiment == 'comparison' and recipe == 'fast'").groupby("method").size().tolist() == [
        3
    ] * len(HEADS)
    assert table.query("dataset == 'animals'")["accuracy"].median() > 60
    assert "no verdict on the papers" in (out / "report.html").read_text()

    assert cli.main(["figures", "--results", str(out), "--out", str(tmp_path / "again")]) == 0
    drawn = {path.name: path.read_bytes() for path in (tmp_path / "again").iterdir()}
    assert {f"{name}-animals.png" for name in report.FIGURES} < set(drawn)
    assert drawn == {name: (out / name).read_bytes() for name in drawn}

    stages = {path: path.read_bytes() for path in home.rglob("stage.json")}
    assert cli.main(["run", "05", *["--out", str(out), *flags(max_layers=1)]]) == 0
    assert stages == {path: path.read_bytes() for path in home.rglob("stage.json")}


def test_table_2_is_filled_from_a_generated_tiered_imagenet(tmp_path, flags, write_classes):
    fslib.prepare(
        write_classes(tmp_path / "copy", benchmarks().query("dataset == 'tiered-imagenet'")["id"], 2), size=16
    )
    changes = flags(dataset="tiered-imagenet", shots=1, n_query=1, epochs=1, head_steps=1)
    assert cli.main(["run", "03_compare_methods", "--out", str(tmp_path), *changes]) == 0
    table = (tmp_path / "comparison-tiered-imagenet.md").read_text()
    assert "Table 2" in table and "| hybrid+ |" in table and "not run" not in table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "n_shots", "5"], "Did you mean 'n_shot'"),
        (["-p", "n_shot", "five"], "n_shot='five'"),
        (["00", "-p", "n_shot", "5"], "Unknown parameter 'n_shot'"),
        (["02_train"], "Did you mean '02_train_gnn'"),
        (["-p", "device", "cuda:99"], "no such GPU"),
        (["--out", "figures"], "demo never writes"),
    ],
)
def test_a_mistake_fails_before_a_kernel_starts(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(papermill, "execute_notebook")
    assert cli.main(["run", *arguments]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_false_is_false_on_this_interpreter_whatever_kernel_is_registered(tmp_path, monkeypatch, capsys):
    (foreign := tmp_path / "kernels" / "python3").mkdir(parents=True)
    (foreign / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "other", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    path = notebook(tmp_path, "import sys; print(repr(retrain), sys.executable, file=sys.stderr)")
    assert cli.main(["run", path, "--out", str(tmp_path), "-p", "retrain", "false"]) == 0
    assert f"False {sys.executable}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "status", "message"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("import os; os._exit(9)", 1, "died"),
        ("raise KeyboardInterrupt", 1, "KeyboardInterrupt"),
        ("import sys; sys.exit(0)", 1, "stopped before its last cell"),
    ],
)
def test_a_run_that_stops_fails_and_leaves_no_stale_report(tmp_path, capsys, cell, status, message):
    (tmp_path / "report.html").write_text("old")
    assert cli.main(["run", notebook(tmp_path, cell, "2"), "--out", str(tmp_path)]) == status
    assert message in capsys.readouterr().err and not (tmp_path / "report.html").exists()


@pytest.mark.parametrize("path", runner.find([]), ids=lambda path: path.stem)
def test_a_notebook_is_clean_and_its_parameters_parse(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    defaults = {name: found["default"] for name, found in papermill.inspect_notebook(str(path)).items()}
    assert len(defaults) == len(cells[0].source.splitlines())
    assert defaults.pop("profile") == '"demo"' and set(defaults.values()) == {"None"}
