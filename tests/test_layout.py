"""The shape of the package."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import fslib
from fslib.bench.cli import lab

PACKAGE = Path(fslib.__file__).parent


def test_only_the_commands_reach_the_photo_labeller():
    for path in PACKAGE.glob("bench/**/*.py"):
        assert "fslib.photos" not in path.read_text(encoding="utf-8") or path.parent.name == "cli", path


def modules_imported_by(path, modules):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in modules else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_files_import_each_other_in_a_circle():
    paths = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {name: set(modules_imported_by(path, paths)) & set(paths) for name, path in paths.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(paths)


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ("--help", "COMMAND"),
        ("predict --suport x", "required"),
        ("train -p n_shot five", "n_shot='five'"),
        ("run 02 -p n_shots 5", "Did you mean 'n_shot'"),
        ("run 06 -p device gpu", "Choices: auto"),
        ("reproduce tabel1", "Did you mean 'table1'"),
        ("run 77", "Unknown notebook"),
    ],
)
def test_help_and_mistakes_need_no_slow_import(arguments, answer, tmp_path):
    code = "import sys; sys.modules.update(torch=None, nbformat=None); from fslib import cli; sys.exit(cli.main())"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments.split()], capture_output=True, text=True, cwd=tmp_path
    )
    assert answer in done.stdout + done.stderr and "Traceback" not in done.stderr


def test_a_head_with_one_more_entry_is_searched_and_reported(tiny, monkeypatch):
    class Newcomer(fslib.Head):
        OPTIONS, GRID = {"sign": -1.0}, {"sign": [-1, 1]}

        def forward(self, task):
            return self.options["sign"] * task.query @ task.class_means(task.support).mT

    monkeypatch.setitem(fslib.models.HEADS, "newcomer", Newcomer)
    results = fslib.Results(tiny.out)
    best, _ = fslib.notebook.tuned(tiny.but(method="newcomer"), results)
    assert results.add("comparison", fslib.measure(best))["accuracy"].iloc[0] > 60
    fslib.report.redraw(results, tiny.out)
    assert "| newcomer |" in Path(tiny.out, "comparison-animals.md").read_text()


def test_the_wheel_holds_all_that_lab_copies_and_nothing_outside_the_package():
    root = PACKAGE.parent
    files = list(WheelBuilder(str(root)).recurse_included_files())
    packed = {Path(file.distribution_path) for file in files}
    assert {path.parts[0] for path in packed} == {"fslib"}
    assert Path("fslib/workspace/data/features/conv4-long.npz") in packed
    assert sum(Path(file.path).stat().st_size for file in files) < 50e6
    for pattern in lab.COPIED:
        assert Path("fslib/workspace", min(root.glob(pattern)).relative_to(root)) in packed
