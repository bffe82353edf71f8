"""CUDA against the CPU."""

import pytest
import torch

import fslib
from fslib import augment
from fslib.evaluation import class_scores
from fslib.models import HEADS

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


def test_augmentation_agrees():
    images, draws = torch.randint(0, 256, (4, 20, 20, 3), dtype=torch.uint8), torch.rand(4, augment.DRAWS)
    on_gpu = augment.augment(images.cuda(), draws.cuda(), 16).cpu()
    torch.testing.assert_close(on_gpu, augment.augment(images, draws, 16), atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", HEADS)
def test_a_trained_head_answers_alike(tiny, method):
    model = fslib.train(tiny.but(method=method))
    episodes = model.data.samplers["test"].draw(0, range(8), 5, 1, 3)
    view, read = model.features, model.features.inputs
    expected = class_scores(model.head, view.vectors, view.names, episodes, inputs=read)
    inputs = read and (lambda rows: read(rows).cuda())
    found = class_scores(model.head.cuda(), view.vectors.cuda(), view.names, episodes, inputs=inputs)
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0.01)


@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_training_reaches_the_same_accuracy(tiny, tmp_path, monkeypatch, recipe, precision):
    accuracies = []
    for device in ("cpu", "cuda"):
        monkeypatch.setenv("FSLIB_HOME", str(tmp_path / device))
        (score,) = fslib.measure(tiny.but(device=device, recipe=recipe, precision=precision, episodes=200))
        accuracies.append(score.row["accuracy"])
    assert score.row["device"].startswith(torch.cuda.get_device_name())
    assert accuracies[1] == pytest.approx(accuracies[0], abs=3)
