"""`fslib run`, and the job runner under it."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest

from fslib.bench import cli, runner


def notebook(folder, *cells):
    parameters = nbformat.v4.new_code_cell("profile = 'demo'\nretrain = None", metadata={"tags": ["parameters"]})
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    content = nbformat.v4.new_notebook(cells=[parameters, *map(nbformat.v4.new_code_cell, cells)], metadata=metadata)
    nbformat.write(content, folder / "mine.ipynb")
    return str(folder / "mine.ipynb")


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
    assert cli.main(["run", *arguments]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_key_twice_in_a_file_of_settings_is_refused(tmp_path, capsys):
    (tmp_path / "twice.yaml").write_text("n_shot: 1\nseeds: 2\nn_shot: 5")
    assert cli.main(["run", "02", "-f", str(tmp_path / "twice.yaml")]) == 1
    assert "n_shot is given twice, again on line 3" in capsys.readouterr().err


def test_notebooks_run_in_order_on_this_interpreter_with_typed_values_and_add_up_in_the_report(tmp_path, monkeypatch):
    (foreign := tmp_path / "kernels" / "python3").mkdir(parents=True)
    (foreign / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "other", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    code = "import os, sys; print(repr(retrain), sys.executable, os.listdir('out/notebooks'))"
    paths = [Path(notebook(tmp_path, code)).rename(f"{number}_step.ipynb") for number in ("07", "09")]
    with monkeypatch.context() as demo:
        demo.setattr(runner, "find", lambda names: paths)
        demo.setattr("torch.get_num_threads", lambda: 2)
        assert cli.main(["run", "--out", "out", "-p", "retrain", "false"]) == 0
    of_the_report = nbformat.read("out/notebooks/07_step.ipynb", 4).cells[-1]  # the demo runs it last
    assert of_the_report.outputs[0].text == f"False {sys.executable} ['09_step.ipynb']\n"

    Path("settings.yaml").write_text("retrain: yes")
    assert (
        cli.main(["run", notebook(tmp_path, "print('retrain is', retrain)"), "--out", "out", "-f", "settings.yaml"])
        == 0
    )
    page = Path("out/report.html").read_text()
    assert (
        f"False {sys.executable}" in page and "retrain is True" in page and not list(Path("out").glob("*unfinished*"))
    )


@pytest.mark.parametrize(
    ("cell", "message"),
    [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(9)", "died"), ("raise SystemExit", "stopped before")],
)
def test_a_run_that_stops_fails_and_leaves_the_last_report(tmp_path, capsys, cell, message):
    (tmp_path / "report.html").write_text("old")
    assert cli.main(["run", notebook(tmp_path, cell, "2"), "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err and (tmp_path / "report.html").read_text() == "old"


def test_killing_a_run_ends_its_workers_and_kernels(tmp_path):
    """`reproduce` and `sweep` have the same workers. The script has no main guard, and needs none."""
    path = notebook(tmp_path, "import time; open('started', 'w'); time.sleep(600)")
    (tmp_path / "script.py").write_text(f"from fslib import cli; cli.main(['run', {path!r}])")
    command = psutil.Popen([sys.executable, "script.py"], cwd=tmp_path, stderr=subprocess.DEVNULL)
    while not (tmp_path / "started").exists():
        assert command.poll() is None
        time.sleep(0.1)
    children = command.children(recursive=True)
    assert any("ipykernel_launcher" in child.cmdline() for child in children)
    command.send_signal(signal.SIGTERM)
    alive = psutil.wait_procs(children, timeout=5)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


def test_a_dry_run_stops_at_the_cell_that_checks(tiny, tmp_path, capsys):
    start = (
        f"%matplotlib inline\nimport fslib\nfrom fslib import notebook\ns = fslib.settings(dataset={tiny.dataset!r})"
    )
    assert (
        cli.main(
            ["run", notebook(tmp_path, start, "%%time\nnotebook.check(s, protocols='inductive')", "1 / 0"), "--dry-run"]
        )
        == 0
    )
    assert "train conv4 on animals" in capsys.readouterr().out
    assert cli.main(["run", notebook(tmp_path, "1 / 0  # notebook.check(s)"), "--dry-run"]) == 0
    assert "mine states no training" in capsys.readouterr().out
    assert cli.main(["run", notebook(tmp_path, start, "fslib.train(s)", "notebook.check(s)"), "--dry-run"]) == 1
    assert "trains before" in capsys.readouterr().err
