"""Golden values. If one moves, raise the revision of that stage, head or backbone, and store the new value here.

Otherwise users' stores would go on serving what the old code made.
"""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

import fslib
from fslib.bench import head_training, semi
from fslib.bench.evaluation import EVALUATION_SEED
from fslib.bench.experiment import REVISIONS
from fslib.bench.resolve import resolve
from fslib.bench.semi.pipeline import REVISION
from fslib.bench.training import fit
from fslib.models.head import unit

GOLDEN = {
    ("network", 2): [3.9214, 3.9811, 4.2725, 2.2981],
    ("features", 1): [0.3807, 0.4378],
    ("head", 2): [3.4464, 2.6123, 2.1578, 3.2589, 0.7806, 2.3846, 0.2011, 3.5634],
    ("scores", 1): [108, 114, 55, 109, 71, 106],
    ("scuttle", 1): [2.8680, 3.0349, 2.8535],
}


def network(tiny):
    runs = [{"backbone": name} for name in ("conv4", "conv4+", "resnet12")] + [{"recipe": "paper", "train_episodes": 3}]
    histories = (fslib.train(tiny.but(epochs=1, **changes)).history for changes in runs)
    return [history.query("stage == 'backbone'")["loss"].mean() for history in histories]


def features(tiny):
    runs = [{}, {"backbone": "conv4+", "views": 4}]
    vectors = (fslib.train(tiny.but(epochs=1, **changes)).features.vectors for changes in runs)
    return [(v @ v.T).abs().mean().item() for v in vectors]


def head(tiny):
    model, found = fslib.train(tiny), []
    view = replace(model.features, vectors=unit(torch.randn(128, 8, generator=torch.Generator().manual_seed(0))))
    task = view.task(model.data.samplers["test"].draw(0, range(4), 5, 2, 3))
    for method in ("prototype", "matching", "gnn", "am3", "tpn", "alpha-tim", "hybrid", "hybrid+"):
        experiment = resolve(tiny.but(method=method, head_steps=1))
        module = experiment.new_head(model.encoder, view.vectors)
        if experiment.trains_head:
            fit(head_training.plan(experiment, module, view))
        found.append(module.eval()(task).std().item())
    return found


def scores(tiny):
    episodes = fslib.load(tiny.dataset).samplers["test"].draw(EVALUATION_SEED, [3], 5, 1, 3, "unbalanced")
    return episodes.query[0, :6].tolist()


def scuttle(tiny):
    s = semi.settings("demo", **tiny.pick("dataset", "image_size", "precision", "device"), n_labels=32, steps=4)
    with patch("fslib.bench.semi.recipe.ROUND", 2):
        return [semi.train(s.but(method=name)).history["loss"].mean() for name in ("cnn", "scuttle", "scuttle+")]


@pytest.mark.parametrize("stage", [network, features, head, scores, scuttle])
def test_a_stage_behaves_as_its_revision_did(tiny, stage):
    assert stage(tiny) == pytest.approx(
        GOLDEN[stage.__name__, (REVISIONS | {"scuttle": REVISION})[stage.__name__]], rel=2e-3
    )
