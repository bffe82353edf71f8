"""What a backbone has seen is recorded or declared, never assumed."""

import numpy as np
import pytest
from torch import nn

import fslib
from fslib.bench import report


def row(s, **own):
    return fslib.measure(s.but(method="prototype"), **own)[0].row


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_a_module_is_external_until_it_is_declared(tiny, tmp_path, capsys, fits, recipe):
    s, module = tiny.but(recipe=recipe), nn.Conv2d(3, 8, 3)
    unknown = row(s, backbone=module)
    assert (unknown["pretraining"], unknown["settings"]["overlap"]) == ("external", "unknown")
    assert "set pretraining=base-classes" in capsys.readouterr().err

    results = fslib.Results(s.out)
    (score,) = fslib.measure(s.but(method="prototype", pretraining="base-classes"), backbone=module)
    assert (score.row["pretraining"], score.row["settings"]["overlap"]) == ("base-classes", "no")
    assert score.row["settings"]["pretraining_declared"] and len(fits) == 1
    (table,) = report.tables.tables(results, results.add("comparison", score))
    assert "declared by its user" in table.note and "outside" not in table.caption
    assert "external" not in capsys.readouterr().err


def test_a_declaration_travels_with_a_saved_model(tiny, tmp_path):
    (tmp_path / "nets.py").write_text("import torch\ndef build():\n    return torch.nn.Conv2d(3, 8, 3)")
    for declared, expected in [(None, "external"), ("base-classes", "base-classes")]:
        model = fslib.train(tiny.but(backbone=f"{tmp_path}/nets.py:build", pretraining=declared))
        assert row(tiny.but(backbone=model.save(tmp_path / "model.safetensors")))["pretraining"] == expected


def test_ready_features_can_be_declared(tiny, tmp_path):
    data = fslib.load(tiny.dataset)
    np.savez(
        tmp_path / "mine.npz", features=data.images[:, 0, :, 0], labels=data.classes["id"][data.labels].to_numpy(str)
    )
    assert row(tiny.but(dataset=tmp_path / "mine.npz", pretraining="base-classes"))["pretraining"] == "base-classes"


@pytest.mark.parametrize(("spelled", "overlap"), [(str.title, "yes"), ("a {}".format, "unknown")])
def test_the_same_classes_under_other_names_are_not_called_unseen(
    tiny, tmp_path, write_classes, capsys, spelled, overlap
):
    model = fslib.train(tiny)
    trained = model.data.samplers["train"].names
    others = [name for name in model.data.classes["id"] if name not in trained]
    for split, names in {"train": others[:5], "val": others[5:], "test": trained}.items():
        for folder in list(write_classes(tmp_path / "swapped" / split, names).iterdir()):
            folder.rename(folder.with_name(spelled(folder.name)))
    s = tiny.but(backbone=model.save(tmp_path / "model.safetensors"), dataset=tmp_path / "swapped")
    for declared in (None, "base-classes"):  # what fslib recorded goes before a declaration
        found = row(s.but(pretraining=declared))
        assert (found["pretraining"], found["settings"]["overlap"]) == ("external", overlap)
    assert ", pretraining." in capsys.readouterr().err


def test_rows_that_differ_in_rotations_are_not_paired_and_compare_names_it(tiny, tmp_path, capsys):
    results = fslib.Results(tiny.out)
    plain, turned = (fslib.measure(tiny.but(rotations=each)) for each in (False, True))
    assert results.difference((1, results.add("comparison", plain)), (-1, results.add("comparison", turned))) is None
    assert "differ in rotations" in capsys.readouterr().err
    for name, scores in {"a": plain, "b": turned}.items():
        fslib.Results(tmp_path / name).add("comparison", scores)
    assert fslib.cli.main(["compare", str(tmp_path / "a"), str(tmp_path / "b")]) == 0
    assert "rotations: False / True" in capsys.readouterr().out
