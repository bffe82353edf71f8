"""The core's training and evaluation, with no store."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fslib import Blueprint, Head, InputError, Sampler
from fslib.augment import resize
from fslib.evaluation import accuracies, calibrate, extract, fit_whitening, interval
from fslib.models import Conv4, Hybrid, Prototype
from fslib.optim import Optimiser
from fslib.training import fit, loop, pretrain, train_end_to_end, train_head
from fslib.training.semi_supervised import surest

RANDOM, LABELS = np.random.default_rng(0), np.arange(6).repeat(6)
IMAGES = RANDOM.integers(0, 256, (36, 16, 16, 3), np.uint8)
VECTORS = F.normalize(torch.eye(6)[LABELS] + 0.4 * torch.from_numpy(RANDOM.normal(size=(36, 6))).float())
NAMES, SAMPLER = torch.eye(6), Sampler(LABELS).shaped(3, 1, 2, episodes=50)


def networks():
    torch.manual_seed(0)
    encoder = Conv4(4)
    return encoder, Hybrid(Blueprint(NAMES, torch.zeros(6, encoder.out_features), layers=1))


def test_early_stopping_ends_on_the_best_weights():
    line, scores = nn.Linear(1, 1, bias=False), iter([1.0, 3, 2, 3, 9])
    nn.init.zeros_(line.weight)
    options = {"schedule": lambda step: 0.5**step, "validate": lambda: next(scores), "every": 1, "patience": 2}
    run = fit(lambda *_: -line.weight.sum(), {"line": line}, [torch.optim.SGD(line.parameters(), 1)], 99, **options)
    assert len(run.history) == 4 and line.weight.item() == 1.5


def test_the_paper_recipe_cuts_its_learning_rate_tenfold():
    rates = []
    with register_optimizer_step_pre_hook(lambda optimiser, *_: rates.append(optimiser.param_groups[0]["lr"])):
        train_end_to_end(*networks(), IMAGES, NAMES, SAMPLER, 5, decay_episodes=4, episode_batch=2)
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4, 1e-5])


def test_an_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    def trained(**options):
        encoder, head = networks()
        validate = lambda: accuracies(head, extract(encoder, IMAGES), NAMES, SAMPLER).mean()  # noqa: E731
        train_end_to_end(encoder, head, IMAGES, NAMES, SAMPLER, 8, every=2, validate=validate, **options)
        return encoder.state_dict(), head.state_dict()

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        trained(checkpoint=tmp_path / "new/run.pt", on_progress=lambda point: 1 / (6 - point["step"]))
    resumed = trained(checkpoint=str(tmp_path / "new/run.pt"), on_progress=(points := []).append)
    assert [point["step"] for point in points] == [6, 8]
    torch.testing.assert_close(resumed, trained(), atol=0, rtol=0)


def test_a_rotated_image_is_pretrained_as_another_class():
    shown, targets = [], []

    class Recording(nn.Module):
        def forward(self, features, labels):
            targets.extend(labels.tolist())
            return features.mean()

    def augment(images, draws, size):
        shown.extend(image.numpy().tobytes() for image in images)
        return resize(images, size)

    pretrain(Conv4(4), IMAGES, LABELS, 1, rotations=True, augment=augment, loss=lambda *_: Recording())
    truth = {np.rot90(image, k).tobytes(): y + 6 * k for image, y in zip(IMAGES, LABELS, strict=True) for k in range(4)}
    assert targets == [truth[each] for each in shown] and {each // 6 for each in targets} == {0, 1, 2, 3}


def test_pretraining_takes_a_mask_of_rows_and_a_learning_rate():
    encoder, _ = networks()
    before = encoder.backbone[0].weight.clone()
    pretrain(encoder, IMAGES, LABELS, 1, rows=LABELS < 3, lr=0)
    assert encoder.backbone[0].weight.equal(before) and len(extract(encoder, IMAGES, LABELS < 3)) == 18


def test_tensors_and_oblong_images_serve_as_arrays_do():
    found = []
    for images, labels in [(IMAGES[:, :, :12], LABELS), (torch.tensor(IMAGES[:, :, :12]), torch.tensor(LABELS).int())]:
        torch.manual_seed(0)
        pretrain(encoder := Conv4(4, whitened=True), images, labels, 1)
        fit_whitening(encoder, images, labels)
        found.append(extract(encoder, images))
    assert found[0].equal(found[1]) and found[0].norm(dim=1).tolist() == pytest.approx([1] * 36)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: extract(Conv4(4), IMAGES / 255), "uint8 of shape .* not float64"),
        (lambda: extract(Conv4(4), IMAGES.transpose(0, 3, 1, 2)), r"\(36, 3, 16, 16\)"),
        (lambda: pretrain(Conv4(4), IMAGES[:30], LABELS, 1), "30 images, but 36 labels"),
        (lambda: train_end_to_end(*networks(), IMAGES[:30], NAMES, SAMPLER, 1), "30 images, but 36 labels"),
        (lambda: pretrain(Conv4(4), IMAGES, LABELS, 1, optimiser=Optimiser("adam", 1, 0)), "Did you mean 'adamw'"),
        (lambda: Hybrid(Blueprint(NAMES, NAMES, variant="lable")), "Did you mean 'label'"),
        (lambda: fit_whitening(Conv4(4), IMAGES, LABELS), "whitened=True"),
        (lambda: train_end_to_end(*networks(), IMAGES, NAMES, SAMPLER.shaped(3, (1, 3), 2), 1), "one n_shot"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


class Scaled(Head):
    OPTIONS = {"distance": "cosine", "rounds": 2}

    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, task):
        return self.scale * task.query @ task.class_means(task.support).mT


def test_the_learning_rate_acts_on_a_head_of_single_numbers():
    moved = []
    for lr in (0, 3e-4, 3e-3):
        train_head(head := Scaled(Blueprint(NAMES, NAMES, options={"lr": lr})), VECTORS, NAMES, SAMPLER, 1)
        moved.append(head.scale.item() - 1)
    assert moved == pytest.approx([0, 0.003, 0.03], abs=1e-5)


def test_a_head_s_options_keep_their_types_and_lie_apart_from_the_trainer_s():
    head = Scaled(Blueprint(NAMES, NAMES, options={"distance": ["a", None], "rounds": 3, "lr": "1e-4"}))
    assert head.options == {"distance": ["a", None], "rounds": 3} and type(head.options["rounds"]) is int
    assert head.training_options == Head.TRAINING | {"lr": 1e-4}
    for options, message in [({"rounds": "many"}, "must be a number"), ({"swaps": 2}, "between 0 and 1")]:
        with pytest.raises(InputError, match=message):
            Scaled.resolve(options)


def test_accuracies_are_those_of_a_plain_loop_and_calibration_changes_none():
    head, expected = Prototype(Blueprint(NAMES, NAMES)), []
    for rows in SAMPLER:
        nearest = (VECTORS[rows[3:]] @ VECTORS[rows[:3]].T).argmax(1)
        expected.append(100 * np.mean(LABELS[rows[:3]][nearest] == LABELS[rows[3:]]))
    calibrate(head, VECTORS, NAMES, SAMPLER)
    assert accuracies(head, VECTORS, NAMES, SAMPLER) == pytest.approx(expected) and head.temperature != 1
    assert interval(np.array([40.0, 60])) == pytest.approx(19.6)


def test_the_surest_guesses_of_each_class_are_trained_on():
    belief = torch.tensor([0.9, 0.8, 0.8, 0.6, 0.1, 0.2, 0.2, 0.4])
    labels, is_sure = surest(torch.stack([belief, 1 - belief], 1), 0.5)
    ranks = pd.Series(belief.maximum(1 - belief).round(decimals=3)).groupby(labels).rank(pct=True)
    assert labels.tolist() == [0] * 4 + [1] * 4 and is_sure.tolist() == (ranks > 0.5).tolist()
