"""The notebooks, one step off their examples."""

import re
import shlex
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

import fslib
from fslib import InputError
from fslib.bench import report, runner
from fslib.bench.datasets.classes import benchmarks
from fslib.models.heads import HEADS

NAMES = ["ant", "bear", "cat"]
SEMI = {"image_size": 16, "steps": 60, "sweeps": False, "device": "cpu"}


@pytest.fixture
def run(run_cells, tiny):
    small = tiny.pick(
        "dataset", "width", "image_size", "epochs", "batch_size", "head_steps", "episodes", "val_episodes"
    )
    return lambda number, *variables, **changes: run_cells(number, *variables, **small | changes)


def table_lines(name):
    return [line for line in Path(f"runs/demo/{name}.md").read_text().splitlines() if line.startswith("| ")]


def test_a_second_model_gets_its_own_curve_and_answer(run):
    run("05", max_layers=2)
    text = run("05", width=4, epochs=1, max_layers=1).text
    assert "Layer 1 adds" in text and "Layer 2" not in text
    assert len(table_lines("layers-animals")) == 1 + 3 + 2


def test_a_quick_try_leaves_the_comparison_whole(run):
    run("03", methods="tpn,hybrid", shots=1)
    before = re.findall(r"[\d.]+ ± [\d.]+", " ".join(table_lines("comparison-animals")))
    run("02", episodes=4)
    assert len(table_lines("comparison-animals")) == 3 and Path("runs/demo/comparison-animals.png").exists()
    report.redraw(fslib.Results("runs/demo"), "runs/demo")
    after = table_lines("comparison-animals")
    assert len(before) == 6 and len(after) == 5 and all(cell in " ".join(after) for cell in before)


@pytest.mark.parametrize("number", ["02", "09"])
def test_rivals_are_tuned_as_in_03(run, number, monkeypatch):
    monkeypatch.setattr(HEADS["prototype"], "GRID", {"cosine": [0]})
    run("03", methods="prototype", shots=1)
    run(number)
    rows = fslib.Results("runs/demo").select("comparison", "animals", method="prototype")
    assert len(rows) == 3 and all('"cosine": 0.0' in settings for settings in rows["settings"])


def test_09_saves_the_edited_head_that_it_shows(run):
    variables = run("09").variables

    class Voting(fslib.Head):
        def forward(self, task):
            return -task.query @ task.class_means(task.support).mT

    results = variables["results"]
    rows = results.add("comparison", fslib.measure(variables["s"], head=Voting))
    report.show(results, "comparison", "animals", rows=rows)
    saved = [line for line in table_lines("comparison-animals") if "| Voting |" in line]
    assert len(saved) == 2 and any(str(results.estimate(rows)) in line for line in saved)


def test_06_compares_the_methods_that_it_is_given(run_cells, tmp_path, write_classes):
    write_classes(tmp_path / "set", NAMES, 20)
    text = run_cells("06", dataset="set", compared_methods="cnn,pseudo-label", **SEMI | {"steps": 2}).text
    assert "pseudo-label - cnn" in text and set(fslib.Results("runs/demo").table["method"]) == {"cnn", "pseudo-label"}


def test_retrain_in_the_same_kernel_trains_each_stage_once_more(run, fits):
    variables = run("02").variables
    run("02", variables)
    assert len(fits) == 2
    run("02", variables, retrain=True)
    assert fits[2:] == fits[:2]


def test_models_of_two_sets_survive_and_08_says_which_it_uses(run, run_cells, tmp_path, write_classes):
    other = write_classes(tmp_path / "other", seed=1)
    paths = [shlex.split(run("02", **given).text.split("--model ")[1])[0] for given in ({}, {"dataset": other})]
    assert [fslib.Classifier(path).description.split()[-1] for path in paths] == ["animals", "other"]
    assert "trained on other" in run_cells("08", model="runs/demo").text


def test_jupyterlab_reads_and_writes_where_the_command_line_does(run, tmp_path, write_classes, monkeypatch):
    write_classes(tmp_path / "birds" / "all")
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks" / "00_overview.ipynb").touch()
    monkeypatch.chdir(tmp_path / "notebooks")
    text = run("05", dataset="birds/all", max_layers=0).text
    assert (tmp_path / "runs/demo/results.csv").exists() and "Wrote to runs/demo: layers-all.md" in text

    (tmp_path / "runs").rename(tmp_path / "notebooks" / "runs")
    assert len(fslib.Results("notebooks/runs/demo").table) == 1


@pytest.mark.parametrize(
    ("number", "changes", "message"),
    [
        ("02", {"out": "../figures"}, "demo never writes"),
        ("02", {"n_shots": 5}, "Did you mean 'n_shot'"),
        ("02", {"backbone": "conv5"}, "Did you mean 'conv4'"),
        ("02", {"dataset": "emojis"}, "Did you mean 'emoji'"),
        ("02", {"dataset": "mini-imagenet"}, "fslib prepare mini-imagenet"),
        ("02", {"words": "glvoe"}, "glove"),
        ("02", {"device": "gpu"}, "Choices: auto"),
        ("03", {"shots": [1, 7]}, "n_query=1 would fit"),
        ("06", {"unlabelled": ".", "dataset": None}, "Set both"),
    ],
)
def test_a_mistake_is_one_line_and_comes_before_any_work(run, fits, number, changes, message):
    with pytest.raises(InputError, match=message) as caught:
        run(number, **changes)
    assert len(caught.value._render_traceback_()) == 1 and not fits and not Path("runs").exists()


@pytest.mark.parametrize("number", ["01", "02"])
@pytest.mark.parametrize(("classes", "message"), [(4, "at least 6.*notebook 08"), (10, r"n_way=\d would fit")])
def test_too_few_classes_get_advice(run, tmp_path, write_classes, number, classes, message):
    names = [*NAMES, "dog", "eagle", "fox", "goat", "horse", "lion", "owl"][:classes]
    with pytest.raises(InputError, match=message):
        run(number, dataset=write_classes(tmp_path / "few", names))


@pytest.mark.parametrize(("changes", "shots"), [({"n_shot": 2}, "2"), ({"shots": range(2, 4)}, "23")])
def test_04_answers_for_the_chosen_shots(run, changes, shots):
    lines = [line for line in run("04", head_steps=1, **changes).text.splitlines() if "full - image" in line]
    assert "".join(line[0] for line in lines) == shots


def test_03_takes_a_head_from_a_file_and_runs_on_tiered_imagenet(run, tmp_path, write_classes):
    fslib.prepare(
        write_classes(tmp_path / "copy", benchmarks().query("dataset == 'tiered-imagenet'")["id"], 2), size=16
    )
    Path("mine.py").write_text(
        "import fslib\nclass Mine(fslib.Head):\n    def forward(self, task):\n"
        "        return task.query @ task.class_means(task.support).mT"
    )
    run("03", dataset="tiered-imagenet", methods="hybrid+,mine.py:Mine", n_query=1, epochs=1, batch_size=256)
    table = Path("runs/demo/comparison-tiered-imagenet.md").read_text()
    assert "| hybrid+ |" in table and "| Mine |" in table and "not run" not in table


@pytest.mark.parametrize("number", ["01", "02", "09", "10"])
def test_ready_features_need_no_images(run, tiny, number):
    data = fslib.load(tiny.dataset)
    np.savez(
        "mine.npz",
        features=data.images.reshape(128, -1)[:, :40] / 255,
        labels=data.classes["id"][data.labels].to_numpy(str),
    )
    expected = {"01": "128 vectors of 40 features", "02": "Paired difference", "09": "Voting - hybrid, balanced"}
    expected["10"] = "% right, among"
    assert expected[number] in run(number, dataset="mine.npz").text


def test_06_labels_a_folder_beside_few_labelled_images(run_cells, tmp_path, write_classes):
    write_classes(tmp_path / "set", NAMES, 8)
    write_classes(tmp_path / "inbox", NAMES, 10, seed=1)
    text = run_cells("06", dataset="set", unlabelled="inbox", k=10, **SEMI).text
    found = pd.read_csv("runs/demo/unlabelled.csv")
    assert len(found) == 30 and all(f"/{row.label}/" in row.path for row in found.itertuples())
    assert "on 3 test images" in text and "scuttle - cnn" in text and "± 0.00" not in text
    assert "k=10" in Path("runs/demo/scuttle-set.md").read_text()


@pytest.mark.parametrize(("n_labels", "answer"), [(None, "With 10 labels"), (42, "There is no answer")])
def test_06_hides_labels_or_says_why_it_has_no_answer(run_cells, tmp_path, write_classes, n_labels, answer):
    write_classes(tmp_path / "set", NAMES, 20)
    assert answer in run_cells("06", dataset="set", n_labels=n_labels, **SEMI | {"steps": 2}).text


def test_08_leaves_out_examples_inside_the_query_folder(run_cells, tmp_path, write_classes):
    write_classes(tmp_path / "photos" / "examples", NAMES, 1)
    write_classes(tmp_path / "photos" / "new", NAMES, 2, seed=1)
    text = run_cells("08", support="photos/examples", query="photos").text
    assert "Left out the 3 examples" in text and "predictions.csv, review.html" in text
    assert len(pd.read_csv("runs/demo/predictions.csv")) == 6


def test_the_loop_of_02_learns_on_the_demos_data_with_no_store(tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {}
    for cell in nbformat.read(*runner.find(["02"]), 4).cells:
        if cell.cell_type == "code" and "by_step" not in variables:
            exec(cell.source, variables)
    first, *_, last = variables["by_step"].values()
    assert last > first + 5 and [folder.name for folder in home.iterdir()] == ["sources"]


def test_01_says_what_will_stop_training(run, tmp_path, write_classes):
    text = run("01", dataset=write_classes(tmp_path / "set", [f"zzq{n}" for n in range(16)])).text
    assert "Training will stop" in text and "names.csv" in text and "from the none" not in text


def test_09_runs_with_a_head_that_has_no_options(run, tmp_path):
    content = nbformat.read(*runner.find(["09"]), 4)
    (cell,) = (cell for cell in content.cells if cell.source.startswith("class Voting"))
    cell.source = "class Voting(fslib.Head):\n def forward(self, t):\n  return t.query @ t.class_means(t.support).mT"
    nbformat.write(content, tmp_path / "mine.ipynb")
    assert "Voting - hybrid" in run(str(tmp_path / "mine.ipynb")).text


def test_06_on_a_small_folder_says_what_happened(run_cells, tmp_path, write_classes):
    write_classes(tmp_path / "set", NAMES, 8)
    found = run_cells("06", dataset="set", **SEMI)
    assert "3 test images are too few" in found.text and "few-shot" not in found.text and "/val/" not in found.text
    assert f"With {len(found.variables['data'].labelled)} labels" in found.text


def test_10_counts_the_mistakes_of_ones_own_head(run, tmp_path, write_classes):
    Path("mine.py").write_text(
        "import fslib\nclass Mine(fslib.Head):\n    def forward(self, task):\n"
        "        return task.query @ task.class_means(task.support).mT"
    )
    found = run("10", dataset=write_classes(tmp_path / "faint", signal=0.3), method="mine.py:Mine")
    mistakes, score = pd.read_csv("runs/demo/mistakes-faint.csv"), found.variables["score"]
    assert score.row["split"] == "val" and len(mistakes) == round((100 - score.row["accuracy"]) * 12 * 15 / 100)
    most = mistakes.groupby(["label", "predicted"]).size().max()
    assert f": {most} times in" in found.text and "reads no class names" in found.text
