"""What c483f72 computed: first losses, scores by episode, rows and stage keys.

If one has to move, raise the revision of that stage, head or backbone, and store the new values. Otherwise rows of
the old code and of the new would count as one.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import fslib
from fslib import semi
from fslib.bench import store

RELEASED = Path(__file__).parent / "released"
PINS = json.loads((RELEASED / "c483f72/pins.json").read_bytes())


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pins")
    shutil.copytree(RELEASED / "store/sets", folder / "sets")
    return folder


@pytest.fixture(autouse=True)
def signed_axes(monkeypatch):
    """An eigenvector's sign depends on the processor, and a head's first losses on the signs of its features.

    The pins were computed with the signs fixed in this way.
    """
    eigh = torch.linalg.eigh

    def signed(matrix):
        values, vectors = found = eigh(matrix)
        return type(found)((values, vectors * vectors.pow(3).sum(0).sign()))

    monkeypatch.setattr(torch.linalg, "eigh", signed)


@pytest.mark.parametrize("pin", PINS["runs"], ids=lambda pin: " ".join(map(str, pin["changes"].values())))
def test_a_run_computes_what_it_did(pin, shared, monkeypatch):
    monkeypatch.setenv("FSLIB_HOME", str(shared))
    values = PINS["settings"][pin["kind"]] | pin["changes"]
    if pin["kind"] == "semi":
        scores = [semi.evaluate(model := semi.train(semi.settings("demo", **values)))]
    else:
        model = fslib.train(fslib.settings("demo", **values))
        scores = [fslib.evaluate(model, protocol) for protocol in ("balanced", "unbalanced", "inductive")]
        head = store.record(model.folder)
        keys = {"features": store.record(shared / "features" / head["features"])["key"][0], "head": head["key"][0]}
        assert {stage: store.digest(key) for stage, key in keys.items()} == pin["keys"]

    assert {folder.name for folder in shared.glob("networks/*/")} <= set(PINS["networks"])
    assert {name: scores[0].row[name] for name in pin["row"]} == pin["row"]
    # Processors round otherwise. That grows over SCUTTLE's 52 steps, and may decide a close query.
    assert list(model.history["loss"]) == pytest.approx(pin["losses"], rel=0.1 if values.get("steps", 1) > 1 else 5e-3)
    assert np.abs(np.array([each.scores for each in scores]) - pin["scores"]).mean() < (20 if "steps" in values else 2)
