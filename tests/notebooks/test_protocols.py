"""Notebook 11's protocol, and the studies that need no images."""

import numpy as np
import pandas as pd
import pytest
import torch

import fslib
from fslib import InputError, cli, training

SMALL = {"width": 8, "image_size": 16, "epochs": 2, "batch_size": 16, "precision": "float32", "n_way": 3, "n_shot": 2}


def test_no_backbone_sees_a_new_class_or_a_test_image(run_cells, animals, monkeypatch):
    seen, pretrain = [], training.pretrain
    monkeypatch.setattr(training, "pretrain", lambda *x, **named: seen.append(named["rows"]) or pretrain(*x, **named))
    found = run_cells("11", dataset=animals, **SMALL).variables
    labels, (rehearsal, final) = found["data"].labels, seen
    assert set(labels[rehearsal]) == set(range(6)) and set(labels[final]) == set(range(10))
    assert not found["is_test"][np.concatenate([final, *found["examples"], *found["held_out"]])].any()
    assert not set(rehearsal) & set(np.concatenate(found["held_out"]))
    rows = found["rows"]
    assert sorted(set(rows["n_way"])) == [10, 13, 16] == sorted(set(rows["episodes"])) and rows["accuracy"].min() > 50

    given, judged = found["found"]["test"], found["judged"]
    means = torch.nn.functional.normalize(torch.cat([given.means, given.examples[0].mean(1)]))
    for bias in (0, 0.3):  # plainly, an image at a time
        lead = bias * (torch.arange(16) >= 10)
        expected = [100 * ((means @ x + lead).argmax() == y) for x, y in zip(given.test, given.truth, strict=True)]
        assert judged(given, 16, [bias])[0].tolist() == expected


def test_a_backbone_that_saw_a_new_class_is_refused(run_cells, tiny, tmp_path):
    path = fslib.train(tiny.but(method="prototype")).save(tmp_path / "few-shot.safetensors")
    with pytest.raises(InputError, match="has likely seen . of the classes that must be new"):
        run_cells("11", dataset=tiny.dataset, backbone=path, n_way=3)


def test_the_incremental_study_agrees_with_no_images(tmp_path, capsys):
    assert cli.main(["reproduce", "incremental", "--out", str(tmp_path / "out")]) == 0
    check = pd.read_csv(tmp_path / "out/check.csv")
    assert len(check) == 6 * 9 and check["agrees"].all()
    assert "published: CEC" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
