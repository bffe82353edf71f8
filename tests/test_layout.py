"""The shape of the package."""

import ast
import graphlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import fslib
from fslib.bench import runner
from fslib.bench.cli import lab

PACKAGE = Path(fslib.__file__).parent
# Each part may import the ones in earlier layers, and no neighbour in its own.
LAYERS = [
    ["errors"],
    ["core"],
    ["compat"],
    ["datasets", "models"],
    ["results"],
    ["fewshot", "semi"],
    ["predict", "parameters"],
    ["report"],
    ["notebook"],
    ["runner", "check"],
    ["cli"],
    ["__init__", "__main__"],
]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (f"{name}.__init__".split(".")[1] for name in names if name.split(".")[0] == "fslib")


def test_imports_run_one_way():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for other in set(imported(path)) - {part}:
            assert RANK[other] < RANK[part], f"{path} imports fslib.{other}"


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


def test_few_files_lie_loose():
    assert len(list(PACKAGE.glob("*.py"))) <= 8


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ("--help", "COMMAND"),
        ("predict --suport x", "required"),
        ("train -p n_shot five", "n_shot='five'"),
        ("train -p backbone conv5", "Did you mean 'conv4'"),
        ("run 02 -p n_shots 5", "Did you mean 'n_shot'"),
        ("run 06 -p device gpu", "Choices: auto"),
        ("reproduce tabel1", "Did you mean 'table1'"),
        ("run 12", "Unknown notebook"),
    ],
)
def test_help_and_mistakes_need_no_slow_import(arguments, answer, tmp_path):
    code = "import sys; sys.modules.update(torch=None, nbformat=None); from fslib import cli; sys.exit(cli.main())"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments.split()], capture_output=True, text=True, cwd=tmp_path
    )
    assert answer in done.stdout + done.stderr and "Traceback" not in done.stderr


NEW_HEAD = """
from fslib.models.head import Head
from fslib.models.heads import HEADS


@HEADS.register("newcomer")
class Newcomer(Head):
    OPTIONS = {"sign": -1.0}
    GRID = {"sign": [-1, 1]}

    def forward(self, task):
        return self.options["sign"] * task.query @ task.class_means(task.support).mT
"""


def test_a_head_in_one_new_file_is_run_searched_and_reported(tmp_path, flags, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    shutil.copytree(PACKAGE, tmp_path / "fslib")
    shutil.copytree(runner.SHIPPED / "notebooks", tmp_path / "notebooks", ignore=shutil.ignore_patterns("runs"))
    for path in (tmp_path / "fslib/models/heads").glob("*.py"):  # the others would only cost time
        if path.stem not in ("__init__", "hybrid"):
            path.unlink()
    (tmp_path / "fslib/models/heads/newcomer.py").write_text(NEW_HEAD)
    subprocess.run([sys.executable, "-m", "fslib", "run", "03", *flags(shots=1)], cwd=tmp_path, check=True)
    chosen = [
        line for line in (tmp_path / "runs/demo/search-animals.md").read_text().splitlines() if ", chosen" in line
    ]
    assert len(chosen) == 1 and "newcomer | {'sign': 1}" in chosen[0]
    assert "<td>newcomer</td>" in (tmp_path / "runs/demo/report.html").read_text()


def test_the_wheel_holds_all_that_lab_copies_and_nothing_outside_the_package():
    root = PACKAGE.parent
    files = list(WheelBuilder(str(root)).recurse_included_files())
    packed = {Path(file.distribution_path) for file in files}
    assert {path.parts[0] for path in packed} == {"fslib"}
    assert Path("fslib/workspace/data/features/conv4-long.npz") in packed
    assert sum(Path(file.path).stat().st_size for file in files) < 50e6
    for pattern in lab.COPIED:
        assert Path("fslib/workspace", min(root.glob(pattern)).relative_to(root)) in packed
