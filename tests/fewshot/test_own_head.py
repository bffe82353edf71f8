"""A researcher's own head, through the public names alone."""

import importlib
import linecache
import subprocess
import sys
import uuid

import numpy as np
import pytest
import torch

import fslib
from fslib import InputError
from fslib.bench import cli

CODE = """
import torch
import fslib

SCALE = 1.0


class Mine(fslib.Head):
    OPTIONS = {"sign": 1.0}
    GRID = {"sign": [-1, 1]}

    def __init__(self, blueprint: fslib.Blueprint):
        super().__init__(blueprint)
        self.unused = torch.nn.Parameter(torch.zeros(1))
        self.dropout = torch.nn.Dropout(0.1)

    def forward(self, task):
        cosines = self.dropout(task.query) @ task.class_means(task.support).mT
        return SCALE * self.options["sign"] * cosines + self.unused
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "my heads.py").write_text(CODE)
    return tmp_path / "my heads.py"


def from_a_cell(code):
    name = f"<cell {uuid.uuid4()}>"
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)  # as IPython does
    exec(compile(code, name, "exec"), namespace := {"__name__": "__main__"})
    return namespace["Mine"]


@pytest.fixture(autouse=True)
def main_is_the_users(monkeypatch):
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)


def test_it_gets_the_episodes_the_cache_the_seeds_and_the_table(tiny, fits):
    scores = fslib.measure(tiny.but(seeds=2), ["balanced"], head=from_a_cell(CODE))
    assert fslib.evaluate(fslib.train(tiny, from_a_cell(CODE))).row == scores[0].row
    assert fits == ["pretraining conv4", "training Mine", "training Mine"]
    results = fslib.Results(tiny.out)
    ours, plain = (
        results.add("comparison", scores),
        results.add("comparison", fslib.measure(tiny.but(method="prototype"))),
    )
    assert results.difference((1, ours), (-1, plain)).seeds == (0, 0)
    fslib.report.draw(results, "comparison", "animals", tiny.out)
    assert "| Mine |  | 2 |" in (results.folder / "comparison-animals.md").read_text()


@pytest.mark.parametrize(
    "edit", [("SCALE = 1.0", "SCALE = -1.0"), ("* cosines", "* -cosines"), ('"sign": 1.0', '"sign": -1.0')]
)
@pytest.mark.parametrize("place", ["cell", "file"])
def test_editing_its_code_changes_its_identity(tiny, file, edit, place):
    rows = []
    for code in (CODE, CODE.replace(*edit)):
        file.write_text(code)
        scores = (
            fslib.measure(tiny, head=from_a_cell(code))
            if place == "cell"
            else fslib.measure(tiny.but(method=f"{file}:Mine"))
        )
        rows.append(scores[0].row)
        fslib.Results(tiny.out).add("comparison", scores)
    assert rows[0]["accuracy"] > 60 and rows[1]["accuracy"] < 20 and len(fslib.Results(tiny.out).table) == 2


def test_it_is_searched_and_told_of_an_edge(tiny, capsys):
    best, tried = fslib.search(tiny, head=from_a_cell(CODE))
    assert best.options == {"sign": 1} and list(tried["edge"]) == ["sign", "sign"]
    assert "sign=1 of Mine is at the edge" in capsys.readouterr().err
    fslib.search(tiny, {"sign": [-1, 1, 2]}, head=from_a_cell(CODE))
    assert "edge" not in capsys.readouterr().err


def test_a_tie_with_an_inner_value_is_no_edge(tiny, capsys):
    _, tried = fslib.search(tiny.but(method="matching", n_shot=1))  # with one shot, the scale changes no answer
    assert tried["accuracy"].nunique() == 1 and not any(tried["edge"])
    assert "edge" not in capsys.readouterr().err


def test_dropout_gives_the_same_weights_each_time(tiny):
    head = from_a_cell(CODE.replace("+ self.unused", "* (1 + self.unused)"))
    first, second = (fslib.train(tiny.but(retrain=True), head).history["loss"] for _ in range(2))
    assert first.equals(second)


def test_a_forgotten_flag_does_not_let_it_see_the_other_queries(tiny):
    class Centred(fslib.Head):
        def forward(self, task):
            return (task.query - task.query.mean(1, keepdim=True)) @ task.class_means(task.support).mT

    together, alone = fslib.measure(tiny, ["balanced", "inductive"], Centred)
    assert together.row["settings"]["uses"] == ["queries"] and together.row["accuracy"] > 60
    assert alone.row["accuracy"] == pytest.approx(20)


def test_a_saved_model_needs_its_file_unchanged(tiny, file, tmp_path, flags):
    path = tmp_path / "mine.safetensors"
    assert cli.main(["train", *flags(method=f"{file}:Mine"), "--out", str(path)]) == 0
    images = fslib.load(tiny.dataset).images
    assert fslib.Classifier(path).fit(images[[0, 8]], ["ant", "bear"]).predict(images[[1, 9]]) == ["ant", "bear"]
    file.write_text(CODE + "SCALE = 2")
    with pytest.raises(InputError, match="my heads.py has changed since"):
        fslib.Classifier(path)
    with pytest.raises(InputError, match="code in a file"):
        fslib.train(tiny, from_a_cell(CODE)).save(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("class Mine", "class Mien"), "Did you mean 'Mien'"),
        (("(fslib.Head)", "(torch.nn.Module)"), "derived from fslib.Head"),
        (("import torch", "import torhc"), r"ModuleNotFoundError.*torhc.*my heads.py, line 2"),
        (("SCALE = 1.0", "SCALE = = 1"), "SyntaxError.*line 5"),
        (("* cosines", "* cosines.mT"), r"gave shape \(2, 5, 7\).*here \(2, 7, 5\)"),
        ((".mT", ""), "failed on a trial episode: RuntimeError.*line 18"),
        (("+ self.unused", ""), "loss must give one number that depends"),
        (("def forward", "def foward"), "needs a method forward"),
        (("super().__init__(blueprint)", "pass"), r"Mine\(blueprint\) failed"),
    ],
)
def test_a_wrong_head_is_named_before_any_training(tiny, file, fits, edit, message):
    file.write_text(CODE.replace(*edit))
    with pytest.raises(InputError, match=message):
        fslib.train(tiny.but(method=f"{file}:Mine"))
    assert not fits


def test_a_sampler_serves_a_data_loader():
    labels = [number // 6 for number in range(48)]
    sampler = fslib.Sampler(labels).shaped(n_way=3, n_shot=2, n_query=4, episodes=5, seed=1)
    batches = list(torch.utils.data.DataLoader(list(enumerate(labels)), batch_sampler=sampler))
    assert len(batches) == len(sampler) == 5 and [rows.tolist() for rows, _ in batches] == list(sampler)
    for rows, classes in batches:
        assert len(set(rows.tolist())) == 18 and np.unique(classes[:6], return_counts=True)[1].tolist() == [2] * 3
        assert set(classes[6:].tolist()) == set(classes[:6].tolist())


WITH_UTILS = """
import fslib
import utils


class Mine(fslib.Head):
    def forward(self, task):
        from helpers.scale import SCALE

        return utils.sign() * SCALE * task.query @ task.class_means(task.support).mT
"""


def test_each_head_gets_the_modules_beside_it_as_they_are_now(tiny, tmp_path):
    def accuracy(folder, sign=1, scale=1):
        (tmp_path / folder / "helpers").mkdir(parents=True, exist_ok=True)
        files = {
            "head.py": WITH_UTILS,
            "utils.py": f"def sign(): return {sign:+}",
            "helpers/scale.py": f"SCALE = {scale:+}",
        }
        for name, text in files.items():
            (tmp_path / folder / name).write_text(text)
        return fslib.measure(tiny.but(method=f"{tmp_path / folder}/head.py:Mine"))[0].row["accuracy"]

    assert accuracy("a") > 60 and accuracy("b", sign=-1) < 20 and accuracy("a", sign=-1) < 20
    assert accuracy("a", scale=-1) < 20 and accuracy("b") > 60 and "utils" not in sys.modules

    path = fslib.train(tiny.but(method=f"{tmp_path}/b/head.py:Mine")).save(tmp_path / "model.safetensors")
    accuracy("b", sign=-1)
    with pytest.raises(InputError, match="utils.py has changed since"):
        fslib.load_model(path)


def test_an_imported_class_is_its_file_unless_that_was_edited_since(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    rows = []
    for name, edited in [("kept_head", CODE), ("edited_head", CODE.replace("* cosines", "* -cosines"))]:
        (path := tmp_path / f"{name}.py").write_text(CODE)
        importlib.invalidate_caches()
        imported = importlib.import_module(name).Mine
        path.write_text(edited)
        rows += [fslib.measure(tiny, head=imported)[0].row, fslib.measure(tiny.but(method=f"{path}:Mine"))[0].row]
    assert rows[0] == rows[1] and rows[2]["accuracy"] > 60 and rows[3]["accuracy"] < 20
    assert "edited_head.py can't be read, or has changed since it was imported" in capsys.readouterr().err


def test_a_script_finds_its_head_again_after_an_edit_elsewhere_in_it(tiny, tmp_path, home):
    ending = f"\nfslib.train(fslib.Settings(**{tiny.model_dump()}), Mine)\n"
    for text in (CODE + ending, f"# a note\n{CODE}{ending}print()"):
        (tmp_path / "script.py").write_text(text)
        subprocess.run([sys.executable, tmp_path / "script.py"], check=True)
    assert len(list(home.glob("heads/*/stage.json"))) == 1


def test_a_subclass_of_a_built_in_head_is_taken_to_use_all_that_it_is_given(tiny):
    class Mine(fslib.models.HybridPlus):
        pass

    assert fslib.measure(tiny.but(variant="label"), head=Mine)[0].row["variant"] == "label"
