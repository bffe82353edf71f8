"""`fslib reproduce`, on the shipped features and the committed results."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

import fslib
from fslib import InputError, Results
from fslib.bench import cli, notebook
from fslib.bench.results.rows import evaluations, identity
from fslib.bench.results.table import copy_rows, matching
from fslib.bench.runner import agreement, studies
from fslib.bench.shipped import SHIPPED

PROTOTYPE = "mini-imagenet, conv4-long, prototype, 1-shot, balanced"


@pytest.fixture
def small(tmp_path, monkeypatch):
    """A corner of Table 1 as a study of its own, and the committed rows of that corner as its reference."""
    monkeypatch.chdir(tmp_path)
    content = yaml.safe_load(studies.find("table1").read_text())
    runs = content["study"]["runs"]
    content |= {"methods": ["prototype", "matching"], "shots": [1]}
    deeper = [run for run in runs if run.get("changes", {}).get("setup") == "resnet12-long"]
    content["study"]["runs"] = deeper + runs[:1]
    Path("table1.yaml").write_text(yaml.safe_dump(content))
    committed = notebook.measured()
    rows = matching(committed.table, study="table1", n_shot=1)
    copy_rows(rows[rows["method"].isin(content["methods"])], committed, Results("reference"))
    return ["reproduce", "table1.yaml", "--reference", "reference"]


def checked():
    return pd.read_csv("runs/reproduce/check.csv", dtype={"agrees": str}, keep_default_na=False).set_index("row")


def test_it_agrees_with_no_images_and_fails_once_a_reference_number_is_moved(small, capsys):
    assert cli.main(small) == 0
    lines = checked()
    assert list(lines.reset_index().columns[:6]) == ["row", "study", "reference", "rerun", "tolerance", "agrees"]
    assert lines["agrees"].value_counts().to_dict() == {"True": 2, "": 2}
    assert "--from backbone or scratch" in lines.loc[PROTOTYPE.replace("conv4-long", "resnet12-long"), "note"]
    assert "2 numbers were rerun. 2 agree" in capsys.readouterr().out
    assert "| ProtoNet |" in Path("runs/reproduce/table1.md").read_text()
    page = Path("runs/reproduce/report.html").read_text()
    assert page.index("<h2>Findings") < page.index(PROTOTYPE) < page.index("<h2>The rerun")

    table = pd.read_csv("reference/results.csv", dtype=str)
    table.loc[table["method"] == "prototype", "accuracy"] = str(float(lines.loc[PROTOTYPE, "reference"]) + 1.6)
    table.to_csv("reference/results.csv", index=False)
    moved = Path("reference/results.csv").read_bytes()
    assert cli.main(small) == 1
    assert list(checked().query("agrees == 'False'").index) == [PROTOTYPE] and PROTOTYPE in capsys.readouterr().out
    assert Path("reference/results.csv").read_bytes() == moved and len(Results("runs/reproduce").table) == 2


@pytest.mark.parametrize(
    ("fault", "wrong"),
    [
        ("return -negative_squared_distance(", {"prototype"}),
        ("return 1 / 0 * negative_squared_distance(", {"prototype", "matching"}),
    ],
)
def test_it_fails_when_a_head_is_broken_though_the_store_has_the_sound_one(small, fault, wrong, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    s = fslib.settings("laptop", setup="conv4-long", start_from="features", method="prototype")
    assert fslib.measure(s)[0].row["accuracy"] > 50
    shutil.copytree(Path(fslib.__file__).parent, "fslib")
    for name in ("notebooks", "data"):
        Path(name).symlink_to(SHIPPED / name)
    head = Path("fslib/models/heads/prototype.py")
    head.write_text(head.read_text().replace("return negative_squared_distance(", fault))
    assert subprocess.run([sys.executable, "-m", "fslib", *small]).returncode == 1
    assert {row.split(", ")[2] for row in checked().query("agrees == 'False'").index} == wrong


def test_a_study_of_ones_own_runs_from_scratch_and_then_serves_as_the_reference(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = tiny.pick(
        "dataset", "width", "image_size", "epochs", "batch_size", "head_steps", "episodes", "val_episodes"
    )
    study = {"study": {"notebook": "05_layer_count.ipynb"}, "max_layers": 1, "seeds": 2}
    Path("depth.yaml").write_text(yaml.safe_dump(given | study))
    assert cli.main(["reproduce", "depth.yaml", "--from", "scratch", "--seeds", "9", "--out", "first"]) == 0
    rows = Results("first").table
    assert len(rows) == 4 and set(rows["study"]) == {"depth"} and Path("first/extra/depth.md").exists()
    assert cli.main(["reproduce", "depth.yaml", "--from", "scratch", "--reference", "first"]) == 0
    assert list(checked()["agrees"]) == ["True", "True"]
    assert list(checked()["reference"]) == list(matching(rows, seed=0)["accuracy"])


def test_another_copy_of_the_images_is_no_failure(tmp_path, score):
    def rows(name, accuracy):
        return Results(tmp_path / name).add("comparison", [score([accuracy] * 2, settings={"data": name})])

    (line,) = agreement.check(rows("ours", 60), rows("theirs", 55), "backbone", {}, {}).itertuples()
    assert line.agrees is None and "another copy of the images" in line.note and line.rerun == 55


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tabel1"], "Did you mean 'table1'"),
        (["--seeds", "0"], "1 or more"),
        (["--out", str(SHIPPED / "figures")], "never writes over"),
        (["--out", "reference", "--reference", "./reference/"], "never writes over"),
        (["--reference", "nowhere"], "holds no results.csv"),
        (["plain.yaml"], "no key `study`"),
        (["typo.yaml"], "typo.yaml: Unknown parameter 'max_layer'. Did you mean 'max_layers'"),
    ],
)
def test_a_mistake_is_named_before_any_work(small, capsys, arguments, message):
    Path("plain.yaml").write_text("n_shot: 5")
    Path("typo.yaml").write_text("max_layer: 5\nstudy: {notebook: 05_layer_count.ipynb}")
    assert cli.main(["reproduce", *arguments]) == 1
    assert message in capsys.readouterr().err and not Path("runs").exists()


def test_without_the_images_a_deeper_start_says_how_to_prepare_them(small):
    assert cli.main([*small, "--from", "backbone"]) == 0
    assert set(checked()["agrees"]) == {""} and "fslib prepare PATH --name mini" in checked().loc[PROTOTYPE, "note"]


def test_every_committed_row_is_of_a_shipped_study_and_has_a_label_of_its_own(capsys):
    runs = [run for path in studies.shipped().values() for run in studies.read(path)]
    for rows in agreement.by_label(notebook.measured().table).values():
        assert len(evaluations(rows)) == 1 and any(run.may_make(*agreement.source(rows.iloc[0])) for run in runs)
    assert cli.main(["reproduce", "--list"]) == 0
    listed = capsys.readouterr().out
    assert all(run.cost in listed for run in runs) and "needs: nothing, from features" in listed


def test_the_committed_baselines_have_the_options_that_their_studies_state():
    committed, compared = notebook.measured().table, 0
    for run in (run for path in studies.shipped().values() for run in studies.read(path)):
        for _, row in matching(committed, study=run.study, dataset=run.dataset, seed=0).iterrows():
            found, s = identity(row), run.settings
            if "n_shot" in found and run.may_make(*agreement.source(row)) and found.get("words", "glove") == s.words:
                tuned = run.parameters.get("tuned_options", {}).get(row["method"], {}).get(row["n_shot"], {})
                stated = tuned.get(row["protocol"], {})
                assert stated.items() <= found["options"].items()
                compared += bool(stated)
    assert compared > 100


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"setup": None}, "needs a setup"),
        ({"epochs": 3}, "was made with epochs=64"),
        ({"setup": "conv4-short"}, "These can: conv4-long on mini-imagenet"),
    ],
)
def test_kept_features_serve_only_their_own_setup(changes, message):
    given = {"setup": "conv4-long", "start_from": "features"} | changes
    with pytest.raises(InputError, match=message):
        fslib.train(fslib.settings("laptop", **given))


def test_a_row_from_features_has_the_identity_of_one_from_scratch(tmp_path):
    s = fslib.settings("laptop", setup="conv4-long", start_from="features", method="prototype", episodes=10)
    found = identity(Results(tmp_path).add("comparison", fslib.measure(s)).iloc[0])
    wanted = {"backbone": "conv4", "epochs": 64, "rotations": True, "pretraining": "base-classes", "weights": ""}
    assert wanted.items() <= found.items() and "start_from" not in found and found["data"] == "8eb798756a0ba8c3"
