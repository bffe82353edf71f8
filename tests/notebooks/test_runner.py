import json
import sys
from pathlib import Path

import nbformat
import papermill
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
def test_a_run_that_stops_fails_and_leaves_the_last_report(tmp_path, capsys, cell, status, message):
    (tmp_path / "report.html").write_text("old")
    assert cli.main(["run", notebook(tmp_path, cell, "2"), "--out", str(tmp_path)]) == status
    assert message in capsys.readouterr().err and (tmp_path / "report.html").read_text() == "old"


def test_a_report_holds_the_notebooks_of_earlier_runs_too(tmp_path):
    first = Path(notebook(tmp_path, "print('the first <b>answer')")).rename(tmp_path / "first.ipynb")
    (tmp_path / "settings.yaml").write_text("retrain: yes")
    assert cli.main(["run", str(first), "--out", str(tmp_path)]) == 0
    second = notebook(tmp_path, "print('retrain is', retrain)")
    assert cli.main(["run", second, "--out", str(tmp_path), "-f", str(tmp_path / "settings.yaml")]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "<pre>the first &lt;b&gt;answer" in page and "retrain is True" in page


def test_the_demo_runs_side_by_side_and_its_report_notebook_last(tmp_path, monkeypatch):
    parameters = nbformat.v4.new_code_cell("profile = None\nout = None", metadata={"tags": ["parameters"]})
    code = nbformat.v4.new_code_cell("import os; print(sorted(os.listdir(f'{out}/notebooks')))")
    paths = [tmp_path / f"{number}_step.ipynb" for number in ("01", "07", "09")]
    for path in paths:
        nbformat.write(
            nbformat.v4.new_notebook(cells=[parameters, code], metadata=nbformat.read(notebook(tmp_path), 4).metadata),
            path,
        )
    monkeypatch.setattr(runner, "find", lambda names: paths)
    assert cli.main(["run", "--out", str(tmp_path / "out")]) == 0
    last = nbformat.read(tmp_path / "out/notebooks/07_step.ipynb", 4).cells[-1]
    assert last.outputs[0].text == "['01_step.ipynb', '09_step.ipynb']\n" and not (tmp_path / "out/unfinished").exists()
