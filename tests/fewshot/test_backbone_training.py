"""The backbone's learning rate, optimiser, loss and augmentation."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

import fslib
from fslib import InputError
from fslib.training import loop


class Projected(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.linear = nn.Linear(width, classes)

    def forward(self, features, labels):
        return F.cross_entropy(self.linear(features), labels)


def two_noisy_views(images):
    return torch.cat([images + 0.05 * torch.randn_like(images) for _ in range(2)])


def filters(model):
    return torch.cat([x.flatten() for x in model.encoder.backbone.parameters()])


@pytest.mark.parametrize(("optimiser", "recipe"), [("muon", "fast"), ("sgd", "fast"), ("adamw", "paper")])
def test_a_saved_backbone_moves_as_far_as_its_learning_rate_allows(tiny, tmp_path, optimiser, recipe):
    start = fslib.train(tiny.but(method="prototype"))
    s = tiny.but(
        backbone=start.save(tmp_path / "start.safetensors"), frozen=False, recipe=recipe, backbone_optimiser=optimiser
    )
    moved = [(filters(fslib.train(s.but(backbone_lr=lr))) - filters(start)).abs().max() for lr in (0, 1e-5, 1e-2)]
    assert moved[0] == 0 < moved[1] < 1e-3 < moved[2]
    assert fslib.measure(s)[0].row["pretraining"] == "base-classes"


def test_the_defaults_by_their_values_are_the_same_run(tiny, fits):
    given = tiny.but(backbone_optimiser="muon", backbone_lr=0.02, backbone_weight_decay=0.02, options={"lr": 3e-3})
    assert fslib.measure(tiny)[0].row == fslib.measure(given)[0].row and len(fits) == 2


@pytest.mark.parametrize(("options", "expected"), [({}, (1e-3, 0)), ({"lr": 0.01, "weight_decay": 0.1}, (0.01, 0.1))])
def test_the_paper_recipe_takes_the_options_for_backbone_and_head(tiny, options, expected):
    used = set()
    with register_optimizer_step_pre_hook(lambda optimiser, *_: used.add(optimiser)):
        fslib.train(tiny.but(recipe="paper", options=options))
    assert [(each.defaults["lr"], each.defaults["weight_decay"]) for each in used] == [expected]


def test_a_hub_model_is_fine_tuned_gently_and_saved_with_its_new_weights(tiny, hub_model, tmp_path):
    s = tiny.but(backbone=hub_model, image_size=32, method="prototype")
    frozen, tuned = fslib.train(s), fslib.train(s.but(frozen=False))
    assert 0 < (filters(tuned) - filters(frozen)).abs().max() < 1e-3
    row = fslib.evaluate(tuned).row
    assert (row["pretraining"], row["settings"]["backbone_lr"]) == ("external", 1e-5)
    path = tuned.save(tmp_path / "tuned.safetensors")
    assert filters(fslib.load_model(fslib.load_model(path).save(path))).equal(filters(tuned))
    assert filters(fslib.train(s.but(backbone=path))).equal(filters(tuned))


def test_a_loss_and_an_augmentation_get_what_the_docs_say(tiny, monkeypatch):
    seen, forward = [], Projected.forward
    monkeypatch.setattr(Projected, "forward", lambda *given: seen.append(given[1:]) or forward(*given))
    model = fslib.train(tiny, loss=Projected, augment=lambda images: seen.append(images) or two_noisy_views(images))
    images, (features, labels) = seen[:2]
    assert images.shape == (16, 3, 16, 16) and 0 <= images.min() < images.max() <= 1 < 2 * images.max()
    assert features.shape == (32, 80) and labels[:16].equal(labels[16:])
    assert fslib.evaluate(model).row["accuracy"] > 60


def test_they_are_cached_by_their_code_and_resume_exactly(tiny, fits, monkeypatch, tmp_path):
    s, own = tiny.but(method="prototype"), {"loss": Projected, "augment": two_noisy_views}
    whole = fslib.train(s, **own)
    fslib.measure(s, **own), fslib.search(s, **own)
    assert len(fits) == 1
    others = [{}, {"loss": Projected}, {"augment": lambda x: x.flip(2)}, {"augment": lambda x: x.flip(3)}]
    assert len({whole.folder, *(fslib.train(s, **hooks).folder for hooks in others)}) == 5

    monkeypatch.setenv("FSLIB_HOME", str(tmp_path / "other"))
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        fslib.train(s, **own, on_progress=lambda point: 1 / (4 - point["step"]))
    resumed = fslib.train(s, **own, on_progress=(points := []).append)
    assert points[0]["step"] == 4 and filters(resumed).equal(filters(whole))


def test_the_paper_recipe_uses_an_augmentation_and_tells_of_a_loss(tiny, capsys):
    s = tiny.but(recipe="paper")
    assert fslib.train(s, loss=Projected).folder == fslib.train(s).folder and ", loss." in capsys.readouterr().err
    assert not filters(fslib.train(s, augment=lambda images: images)).equal(filters(fslib.train(s)))


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"loss": "contrastive"}, "must be a function or a module"),
        ({"loss": lambda features: features.sum()}, r"loss\(features, labels\) failed: TypeError"),
        ({"loss": lambda features, labels: features.sum(1)}, "must give one number"),
        ({"loss": nn.Flatten}, "failed"),
        ({"augment": lambda images: images[:3]}, r"got 16 images and gave torch.float32 \(3, 3, 16, 16\)"),
        ({"augment": lambda images: (images, images)}, "gave a tuple.*torch.cat"),
    ],
)
def test_a_wrong_one_is_named(tiny, hooks, message):
    with pytest.raises(InputError, match=message):
        fslib.train(tiny, **hooks)
