"""A researcher's own head, through the public names alone."""

import linecache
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
    assert fits == ["pretrain", "Mine", "Mine"]
    results = fslib.Results(tiny.out)
    ours, plain = (
        results.add("comparison", scores),
        results.add("comparison", fslib.measure(tiny.but(method="prototype"))),
    )
    assert results.difference((1, ours), (-1, plain)).seeds == (0, 0)
    fslib.report.draw(results, "comparison", "animals", tiny.out)
    assert "| Mine |  | 2 |" in (results.folder / "comparison-animals.md").read_text()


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


def test_a_saved_model_finds_its_file_and_opens_while_its_weights_fit(tiny, file, tmp_path, flags, monkeypatch):
    assert cli.main(["train", *flags(method=f"{file}:Mine"), "--out", str(tmp_path / "mine.safetensors")]) == 0
    images, moved, code = fslib.load(tiny.dataset).images, tmp_path / "moved", tmp_path / "code"
    moved.mkdir(), code.mkdir()
    path, file = ((tmp_path / name).rename(moved / name) for name in ("mine.safetensors", file.name))

    def answers():
        return fslib.Classifier(path).fit(images[[0, 8]], ["ant", "bear"]).predict(images[[1, 9]])

    file.write_text(f"{CODE}# a note\n")
    assert answers() == ["ant", "bear"]
    file = file.rename(code / file.name)
    with pytest.raises(InputError, match="needs the code in my heads.py. Put that file beside it"):
        answers()
    monkeypatch.syspath_prepend(code)
    assert answers() == ["ant", "bear"]
    file.write_text(CODE.replace("zeros(1)", "zeros(5)"))
    with pytest.raises(InputError, match="no longer fit its code.*unused"):
        answers()
    with pytest.raises(InputError, match="code in a file"):
        fslib.train(tiny, from_a_cell(CODE)).save(path)


def test_options_of_any_json_type_are_searched_recorded_and_saved(tiny, file, tmp_path):
    code = CODE.replace('{"sign": 1.0}', '{"distance": "cosine", "taps": [1]}').replace('"sign": [-1, 1]', "")
    file.write_text(code.replace('self.options["sign"]', '(1 if self.options["distance"] == "cosine" else -1)'))
    best, _ = fslib.search(tiny.but(method=f"{file}:Mine"), {"distance": ["other", "cosine"], "taps": [[1, 2], []]})
    assert best.options == {"distance": "cosine", "taps": [1, 2]}
    rows = fslib.Results(tiny.out).add("comparison", fslib.measure(best))
    assert '"distance": "cosine"' in rows["settings"].iloc[0] and rows["accuracy"].iloc[0] > 60
    assert fslib.load_model(fslib.train(best).save(tmp_path / "mine.safetensors")).head.options == best.options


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
        (("    GRID", "    JOINT = True\n    GRID"), "JOINT, which is now called TRANSDUCTIVE"),
        (("    GRID", "    def alone(self, task): ...\n    GRID"), "alone, which is now called forward_inductive"),
        (("    GRID", "    TRAINING = {'rate': 0.1}\n    GRID"), "option rate. Call it lr"),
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


def test_a_subclass_of_a_built_in_head_is_taken_to_use_all_that_it_is_given(tiny):
    class Mine(fslib.models.HybridPlus):
        pass

    assert fslib.measure(tiny.but(variant="label"), head=Mine)[0].row["variant"] == "label"
