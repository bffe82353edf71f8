"""A researcher's own backbone, features, words and protocol, through the public names alone."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import fslib
from fslib import InputError
from fslib.bench import cli, report

NETS = """
from torch import nn


def build():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3))
"""


def row(s, **parts):
    return fslib.measure(s.but(method="prototype"), **parts)[0].row


@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize("output", ["maps", "vectors"])
def test_a_module_is_trained_and_the_users_copy_is_not(tiny, fits, output, recipe):
    torch.manual_seed(0)
    module = nn.Conv2d(3, 8, 3) if output == "maps" else nn.Sequential(nn.Flatten(), nn.Linear(768, 32))
    before = copy.deepcopy(module.state_dict())
    found = [row(tiny.but(recipe=recipe), backbone=module) for _ in range(2)]
    assert found[0]["accuracy"] > 60 and found[0]["backbone"] == type(module).__name__ and len(fits) == 1
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)


def test_a_frozen_module_is_external_and_known_by_its_weights_and_its_settings(tiny, fits):
    torch.manual_seed(0)
    modules = [nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(48, 32)).requires_grad_(False) for _ in range(2)]
    modules.append(copy.deepcopy(modules[0]))
    modules[2][0].divisor_override = 1
    rows = [row(tiny, backbone=module) for module in modules]
    assert not fits and all(each["pretraining"] == "external" and each["accuracy"] > 60 for each in rows)
    assert len({str(each["settings"]) for each in rows}) == 3 and rows[0]["settings"]["overlap"] == "unknown"


@pytest.mark.parametrize("frozen", [False, True])
def test_a_file_builds_it_and_a_saved_model_finds_it_again(tiny, tmp_path, fits, frozen):
    (tmp_path / "nets.py").write_text(NETS)
    s = tiny.but(backbone=f"{tmp_path}/nets.py:build", frozen=frozen, method="prototype")
    model = fslib.train(s)
    assert row(s)["backbone"] == "nets.py:build" and len(fits) == (0 if frozen else 1)
    path = model.save(tmp_path / "mine.safetensors")
    assert fslib.train(tiny.but(backbone=path, method="prototype")).features.vectors.equal(model.features.vectors)
    (tmp_path / "nets.py").write_text(NETS.replace("ReLU", "Tanh"))
    assert not fslib.train(s).features.vectors.equal(model.features.vectors)


def test_a_saved_backbone_serves_as_it_is_or_trains_on(tiny, tmp_path, fits, write_classes, animals):
    model = fslib.train(tiny.but(backbone="conv4+", method="prototype"))
    path = model.save(tmp_path / "kept.safetensors")
    s = fslib.settings("demo", **tiny.pick("dataset", "episodes", "precision", "device"), backbone=path)
    found = row(s)
    assert (found["backbone"], found["pretraining"], found["image_size"]) == ("conv4+", "base-classes", 16)
    assert found["accuracy"] == fslib.evaluate(model).row["accuracy"] and found["settings"]["overlap"] == "no"
    assert len(fits) == 1 and found["train_seconds"] == model.seconds
    assert row(s.but(frozen=False, epochs=1))["train_seconds"] > model.seconds and len(fits) == 2

    trained = model.data.samplers["train"].names
    others = [name for name in model.data.classes["id"] if name not in trained]
    for split, names in {"train": others[:5], "val": others[5:], "test": trained}.items():
        write_classes(tmp_path / "swapped" / split, names)
    leaky = row(s.but(dataset=tmp_path / "swapped"))
    assert (leaky["pretraining"], leaky["settings"]["overlap"]) == ("external", "yes")


def test_a_hub_model_is_frozen_at_its_own_size_and_tabled_apart(tiny, hub_model, fits, tmp_path):
    s = fslib.settings(
        "paper", **tiny.pick("dataset", "episodes", "val_episodes", "device"), n_query=3, backbone=hub_model
    )
    results = fslib.Results(tiny.out)
    found = results.add("comparison", fslib.measure(s.but(method="prototype"))).iloc[0]
    assert (found["backbone"], found["pretraining"], found["image_size"], fits) == (hub_model.name, "external", 32, [])
    results.add("comparison", fslib.measure(tiny))
    fair, outside = report.tables.tables(results, results.table)
    assert "outside images" in outside.caption and "outside images" not in fair.caption


def test_ready_features_need_no_backbone(tmp_path, fits, animals, capsys):
    random, names = np.random.default_rng(0), fslib.load(animals).classes["id"].to_numpy(str)
    vectors = random.normal(size=(16, 1, 24)) + 0.3 * random.normal(size=(16, 8, 24))
    np.savez(tmp_path / "mine.npz", features=vectors.reshape(-1, 24), labels=names.repeat(8))
    assert cli.main(["prepare", str(tmp_path / "mine.npz")]) == 0
    model = fslib.train(fslib.settings("paper", dataset="mine", n_query=3, head_steps=4, episodes=12, val_episodes=6))
    found = fslib.evaluate(model).row
    assert (found["backbone"], found["pretraining"], fits) == ("features", "external", ["Hybrid"])
    assert found["accuracy"] > 90 and "image_size" not in found
    with pytest.raises(InputError, match=r"reads inputs of shape \(24,\)"):
        fslib.evaluate(model, dataset=animals)


def test_attributes_serve_as_words_and_only_where_a_head_reads_them(tiny, tmp_path, fits):
    ids = list(fslib.load(tiny.dataset).classes["id"])
    lines = ["id,legs,wings,size", *(f"{id_},{number % 5},{number % 2},{number + 1}" for number, id_ in enumerate(ids))]
    (path := tmp_path / "attributes.csv").write_text("\n".join(lines[:-1]))
    with pytest.raises(InputError, match="no vector for 'pig'"):
        fslib.train(tiny.but(words=path))
    assert not fits and row(tiny.but(words=path)) == row(tiny)
    path.write_text("\n".join(lines))
    model = fslib.train(tiny.but(words=path))
    assert model.features.names.shape == (16, 3) and fslib.evaluate(model).row["settings"]["words"] == "attributes.csv"

    saved = model.save(tmp_path / "model.safetensors")
    path.write_text("\n".join(lines).replace("ant,0", "ant,6"))
    with pytest.raises(InputError, match="attributes.csv has changed since"):
        fslib.Classifier(saved).fit(model.data.images[[0, 8]], ["ant", "bear"])


def test_another_shape_or_set_needs_no_training(tiny, tmp_path, fits, write_classes):
    model, results = fslib.train(tiny), fslib.Results(tiny.out)
    names = "apple bus chair desk drum flag kite lamp moon pen ring rose ship shoe sock tree".split()  # noqa: SIM905
    other = write_classes(tmp_path / "things", names)
    scores = [
        fslib.evaluate(model),
        fslib.evaluate(model, n_way=3, n_shot=2, n_query=4),
        fslib.evaluate(model, dataset=other),
    ]
    assert fits == ["pretrain", "Hybrid"] and all(score.row["accuracy"] > 60 for score in scores)
    assert [(score.row["dataset"], score.row["n_way"]) for score in scores] == [
        ("animals", 5),
        ("animals", 3),
        ("things", 5),
    ]
    assert [score.row["settings"]["transfer"][:7] for score in scores] == ["", "animals", "animals"]
    results.add("comparison", scores + fslib.measure(tiny.but(n_way=3, n_shot=2, n_query=4)))
    assert len(results.table) == 4
    with pytest.raises(InputError, match="n_way=9 needs 9"):
        fslib.evaluate(model, n_way=9)


def test_on_progress_gets_the_history(tiny):
    points = []
    history = fslib.train(tiny, on_progress=points.append).history
    assert [(point["stage"], point["loss"]) for point in points] == list(
        zip(history["stage"], history["loss"], strict=True)
    )


def test_compare_pairs_two_runs_and_names_what_differs(tiny, tmp_path, capsys):
    runs = {"a": tiny, "b": tiny.but(epochs=1), "c": tiny.but(n_way=3)}
    scores = {name: fslib.measure(s) + fslib.measure(s.but(method="prototype")) for name, s in runs.items()}
    for name in runs:
        fslib.Results(tmp_path / name).add("comparison", scores[name])
    assert cli.main(["compare", str(tmp_path / "a"), str(tmp_path / "b")]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if "epochs: 2 / 1" in line]
    for line, a, b in zip(lines, scores["a"], scores["b"], strict=True):
        gaps = a.scores - b.scores
        assert f"{gaps.mean():+z.2f} ± {1.96 * gaps.std(ddof=1) / 12**0.5:.2f}" in line and a.row["method"] in line
    assert cli.main(["compare", str(tmp_path / "a"), str(tmp_path / "c")]) == 1 and "n_way" in capsys.readouterr().err


def test_a_yaml_file_gives_settings_and_is_checked(tmp_path, flags, capsys, fits):
    (path := tmp_path / "my.yaml").write_text("method: matching\noptions: {scale: 3}\nepochs: 9\n")
    assert cli.main(["train", "-f", str(path), *flags()]) == 0 and "heads/matching-" in capsys.readouterr().out
    path.write_text("n_shots: 5\n")
    assert cli.main(["train", "-f", str(path)]) == 1 and "Did you mean 'n_shot'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"module": nn.Flatten(2)}, r"vectors \(N, D\) or maps.*\(2, 3, 256\)"),
        ({"module": nn.Conv2d(1, 4, 3)}, "failed on images of 16 pixels"),
        ({"module": nn.Conv2d}, "must be a torch.nn.Module"),
        ({"backbone": "gone.py:build"}, "no file .*gone.py"),
        ({"backbone": "gone.safetensors"}, "no file gone.safetensors"),
        ({"frozen": True}, "conv4 brings none"),
        ({"backbone": "nobody/nothing"}, "can't be downloaded"),
    ],
)
def test_a_wrong_backbone_is_named_before_any_training(tiny, fits, changes, message):
    with pytest.raises(InputError, match=message):
        fslib.train(tiny.but(**{k: v for k, v in changes.items() if k != "module"}), backbone=changes.get("module"))
    assert not fits
