"""The notebooks, one step off their examples."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

import fslib
from fslib import InputError, notebook
from fslib.bench import runner
from fslib.bench.results.merging import trials_in

NAMES = ["ant", "bear", "cat"]
SEMI = {"image_size": 16, "steps": 2, "sweeps": False, "device": "cpu"}
SIZES = ("dataset", "width", "image_size", "epochs", "batch_size", "head_steps", "episodes", "val_episodes")
MINE = """import fslib
class Mine(fslib.Head):
    def forward(self, task):
        return task.query @ task.class_means(task.support).mT
"""


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(autouse=True)
def without_figures(home, shared_store, monkeypatch):
    """These tests share their backbone, and leave the figures of results to the report's tests."""
    monkeypatch.setenv("FSLIB_HOME", str(shared_store))
    monkeypatch.setattr(fslib.report, "show", lambda *_, **__: None)


@pytest.fixture
def run(run_cells, tiny):
    return lambda number, *variables, **changes: run_cells(number, *variables, **tiny.pick(*SIZES) | changes)


def options_by_protocol(folder, method):
    rows = fslib.Results(folder).select("comparison", "animals", method=method)
    return {row.protocol: re.search(r'"options": (\{.*?\})', row.settings)[1] for row in rows.itertuples()}


def test_plain_papermill_passes_settings_and_parameters_as_text(tiny, tmp_path):
    given = tiny.pick(*SIZES, "out") | {"episodes": 7, "shots": "1,2", "methods": "prototype", "protocols": "balanced"}
    flags = [text for name, value in given.items() for text in ("-p", name, str(value))]
    command = [sys.executable, "-m", "papermill", *runner.find(["03"]), tmp_path / "out.ipynb", *flags]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(command, check=True, env=os.environ | {"PATH": path, "IPYTHONDIR": str(tmp_path / "ipython")})
    rows = fslib.Results(tiny.out).table
    assert rows[["method", "n_shot", "episodes"]].to_numpy().tolist() == [["prototype", 1, 7], ["prototype", 2, 7]]


@pytest.mark.parametrize(
    ("given", "backbones", "shots", "paper_shots"),
    [
        ({}, ["conv4"], [1, 5], []),
        ({"n_query": 4}, ["conv4"], [1], []),
        ({"profile": "laptop"}, ["conv4", "conv4+", "resnet12"], [1, 5], [1]),
        ({"profile": "laptop", "backbone": "resnet12", "n_shot": 2}, ["resnet12"], [2], [1]),
        ({"profile": "laptop", "setup": "conv4+"}, ["conv4+"], [1, 5], []),
        ({"profile": "gpu"}, ["resnet12", "resnet12+"], [1, 5], []),
        ({"profile": "paper", "shots": range(2, 4)}, ["conv4", "conv4+", "resnet12"], [2, 3], [1, 5]),
        ({"profile": "paper", "paper_shots": "", "backbones": "conv4+"}, ["conv4+"], [1, 5], []),
    ],
)
def test_03_has_defaults_for_each_profile(tiny, given, backbones, shots, paper_shots):
    first, setup, _, defaults, *_ = (c for c in nbformat.read(*runner.find(["03"]), 4).cells if c.cell_type == "code")
    found = {}
    exec(first.source, found)
    found |= tiny.pick("dataset", "out", "n_query") | given
    exec(f"{setup.source}\n{defaults.source}", found)
    assert (found["backbones"], found["shots"], found["paper_shots"]) == (backbones, shots, paper_shots)
    assert len(found["methods"]) == 12 and "maml" not in found["methods"]


def test_03_takes_stated_options_and_a_head_from_a_file(run):
    Path("mine.py").write_text(MINE)
    stated = {"tpn": {1: {"balanced": {"alpha": 0.55}}}, "matching": {1: {"scale": 2.5}}}
    run("03", methods="tpn,matching,mine.py:Mine", shots=1, protocols="balanced,inductive", tuned_options=stated)
    results = fslib.Results("runs/demo")
    searched = results.arrays("search", "animals")
    assert set(zip(searched["method"], searched["protocol"], strict=True)) == {("tpn", "inductive")}
    assert '"alpha": 0.55' in options_by_protocol("runs/demo", "tpn")["balanced"]
    assert all('"scale": 2.5' in text for text in options_by_protocol("runs/demo", "matching").values())
    assert set(results.table["method"]) == {"tpn", "matching", "Mine"} and len(results.table) == 6


def test_04_answers_for_the_chosen_shots_and_names_only_what_no_experiment_uses(run):
    text = run("04", head_steps=1, n_shot=2, supplementary="task", patience=3).text
    assert re.findall(r"(\d)-shot, full - image", text) == ["2"]
    assert re.findall("fslib: (.*effect.*)", text) == [
        "No experiment of this notebook uses patience, so it has no effect."
    ]


def test_05_reads_and_writes_in_jupyterlab_where_the_command_line_does(run, tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks" / "00_overview.ipynb").touch()
    monkeypatch.chdir(tmp_path / "notebooks")
    text = run("05", max_layers=1).text
    assert list(fslib.Results(tmp_path / "runs/demo").table["layers"]) == [0, 1]
    assert "Layer 1 adds" in text and "Wrote to runs/demo: code/, results.csv" in text


def test_09_tunes_rivals_as_03_does_and_gives_the_options_to_the_head_in_the_cell(run, tmp_path, write_classes):
    hard = {"dataset": write_classes(tmp_path / "animals", signal=0.15), "method": "pt-map"}
    run("03", methods="pt-map", shots=1, protocols="balanced,unbalanced", out="03", **hard)
    text = run("09", edit={"[0, 1, 2, 4, 8]": "[1]"}, options={"weight_decay": 0.25}, layers=2, out="09", **hard).text
    assert options_by_protocol("09", "pt-map") == options_by_protocol("03", "pt-map")
    trials = [trials_in(fslib.Results(out).arrays("search", "animals")) for out in ("03", "09")]
    tried = [each.query("method == 'pt-map'").groupby("protocol")["accuracy"].agg(list).to_dict() for each in trials]
    assert tried[0] == tried[1] and tried[0]["balanced"] != tried[0]["unbalanced"]
    assert '"weight_decay": 0.25' in options_by_protocol("09", "Voting")["balanced"]
    assert "0.25" not in options_by_protocol("09", "hybrid")["balanced"]
    assert "no parameter" not in text and "effect" not in text


def test_09_measures_the_class_in_the_cell_after_a_renaming(run):
    variables, no_grid = None, {'GRID = {"rounds": [0, 1, 2, 4, 8]}': ""}
    for name in ("Voting", "Renamed", "Voting"):
        found = run("09", variables, edit=no_grid | {"class Voting": f"class {name}"})
        variables = found.variables
        assert re.findall(r"(\w+) - hybrid, balanced", found.text) == [name]


def test_10_keeps_the_mistakes_of_each_model(run, tmp_path, write_classes):
    Path("mine.py").write_text(MINE)
    faint = write_classes(tmp_path / "faint", signal=0.3)
    run("10", dataset=faint)
    found = run("10", dataset=faint, method="mine.py:Mine")
    tables = {table["method"][0]: table for table in map(pd.read_csv, Path("runs/demo").glob("mistakes-*.csv"))}
    mistakes, accuracy = tables["Mine"], found.variables["score"].row["accuracy"]
    assert set(tables) == {"hybrid", "Mine"} and set(mistakes["split"]) == {"val"}
    assert all((faint / row.file).is_file() and row.file.startswith(f"{row.label}/") for row in mistakes.itertuples())
    assert len(mistakes) == round((100 - accuracy) * 12 * 15 / 100)
    assert f": {mistakes.groupby(['label', 'predicted']).size().max()} times in" in found.text


@pytest.mark.parametrize(("number", "answer"), [("01", "128 vectors of 40 features"), ("10", "%, among")])
def test_ready_features_need_no_images(run, tiny, number, answer):
    data = fslib.load(tiny.dataset)
    labels = data.classes["id"][data.labels].to_numpy(str)
    np.savez("mine.npz", features=data.images.reshape(128, -1)[:, :40] / 255, labels=labels)
    assert answer in run(number, dataset="mine.npz").text


def test_01_follows_an_errors_advice_and_says_what_will_stop_training(run_cells, tmp_path, write_classes):
    folder = write_classes(tmp_path / "set", [f"zzq{n}" for n in range(16)], count=5)
    (folder / "zzq0" / "0.png").write_text("no image")
    with pytest.raises(InputError, match="skip.unreadable"):
        run_cells("01", dataset=folder)
    with pytest.warns(match="Left out 1 image"):
        text = run_cells("01", dataset=folder, skip_unreadable=True).text
    assert "set has 79 images" in text and "no parameter" not in text
    assert "Training will stop" in text and "names.csv" in text


def test_01_reads_the_label_column_that_it_is_given(run_cells, tmp_path, write_classes):
    files = sorted(write_classes(tmp_path / "set" / "images", ["all"], 80).glob("*/*"))
    columns = {"kind": [f"ant {n % 16}" for n in range(80)], "place": [f"bear {n % 20}" for n in range(80)]}
    table = pd.DataFrame({"path": [file.relative_to(tmp_path / "set") for file in files], **columns})
    table.to_csv("set/labels.csv", index=False)
    with pytest.warns(match="same vector"):
        assert "in 20 classes" in run_cells("01", dataset="set", label_column="place", n_way=3).text


def test_06_labels_a_folder_beside_few_labelled_images(run_cells, tmp_path, write_classes):
    write_classes(tmp_path / "set", NAMES, 8)
    write_classes(tmp_path / "inbox", NAMES, 10, seed=1)
    given = SEMI | {"steps": 60, "compared_methods": "cnn,scuttle", "label_counts": ""}
    text = run_cells("06", dataset="set", unlabelled="inbox", k=10, **given).text
    found = pd.read_csv("runs/demo/unlabelled.csv")
    assert len(found) == 30 and all(f"/{row.label}/" in row.path for row in found.itertuples())
    assert "ant 10, bear 10, cat 10" in text and "3 test images are too few" in text and "effect" not in text
    assert "scuttle - cnn" in text and set(fslib.Results("runs/demo").table["method"]) == {"cnn", "scuttle"}


@pytest.mark.parametrize(("n_labels", "answer"), [(None, "With 10 labels"), (42, "There is no answer")])
def test_06_hides_labels_or_says_why_it_has_no_answer(run_cells, tmp_path, write_classes, n_labels, answer):
    write_classes(tmp_path / "set", NAMES, 20)
    assert answer in run_cells("06", dataset="set", n_labels=n_labels, compared_methods="cnn", **SEMI).text


def test_08_leaves_out_examples_inside_the_query_folder(run_cells, tmp_path, write_classes):
    write_classes(tmp_path / "photos" / "examples", NAMES, 1)
    write_classes(tmp_path / "photos" / "new", NAMES, 2, seed=1)
    text = run_cells("08", support="photos/examples", query="photos", model="conv4").text
    assert "Left out the 3 examples" in text and "predictions.csv, review.html" in text
    assert len(pd.read_csv("runs/demo/predictions.csv")) == 6


def test_08_goes_from_no_classes_to_labels_and_keeps_answers_apart(run_cells, tmp_path, write_classes):
    write_classes(tmp_path / "photos", NAMES, 3, signal=3)
    review = run_cells("08", query="photos", model="conv4").variables["review"]
    assert review.predictions is None
    for name in NAMES:
        review.answer(f"photos/{name}/0.png", name)
    review = run_cells("08", query="photos", model="conv4").variables["review"]
    assert list(review.predictions["label"]) == sorted(NAMES * 3)

    Path("notebooks").mkdir()
    Path("notebooks/colours.csv").write_text(f"path,label\n{NAMES[0]}/1.png,red\n{NAMES[1]}/1.png,blue\n")
    by_colour = run_cells("08", query="photos", model="conv4", support=["colours.csv"])
    assert set(pd.read_csv("runs/demo/predictions.csv")["label"]) == {"red", "blue"}
    assert review.corrections.name in by_colour.text
    next(button for button in review.children[1].children if button.description == "Clear my answers").click()
    assert review.predictions is None and len(pd.read_csv(*Path("runs/demo").glob("*.cleared.csv"))) == 3


def test_keeping_a_model_loses_no_earlier_one(tiny):
    paths = [notebook.keep(fslib.train(tiny.but(layers=layers))) for layers in (1, 2)]
    paths.append(Path(tiny.out, "model.safetensors"))
    assert [fslib.load_model(path).settings.layers for path in paths] == [1, 2, 2]


@pytest.mark.parametrize(
    ("number", "changes", "message"),
    [
        ("05", {"out": "../figures"}, "demo never writes"),
        ("05", {"out": __file__}, "must be a folder"),
        ("05", {"n_shots": 5}, "Did you mean 'n_shot'"),
        ("05", {"dataset": "emojis"}, "Did you mean 'emoji'"),
        ("05", {"dataset": "mini-imagenet"}, "fslib prepare mini-imagenet"),
        ("05", {"words": "glvoe"}, "glove"),
        ("05", {"n_way": 6}, r"n_way=\d would fit"),
        ("03", {"shots": [1, 7], "methods": "tpn"}, "n_query=1 would fit"),
        ("06", {"unlabelled": ".", "dataset": None}, "Set both"),
    ],
)
def test_a_mistake_is_one_line_and_comes_before_any_work(run, home, monkeypatch, number, changes, message):
    monkeypatch.setenv("FSLIB_HOME", str(home))
    with pytest.raises(InputError, match=message) as caught:
        run(number, **changes)
    assert len(caught.value._render_traceback_()) == 1
    assert not (home / "networks").exists() and not Path("runs").exists()
