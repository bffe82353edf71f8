import pytest
import torch

from fslib import InputError, settings
from fslib.bench import hardware, store


def test_a_profile_is_only_defaults():
    s = settings("laptop", n_shot="5", dataset=None, retrain="false")
    assert (s.n_shot, s.dataset, s.retrain, s.out) == (5, "mini-imagenet", False, "runs/laptop")


def test_defaults_follow_a_change_and_choices_stay():
    assert settings("laptop").but(backbone="conv4+") == settings("laptop", backbone="conv4+")
    assert settings("laptop").but(backbone="conv4+").stride == 2
    assert settings("laptop", epochs=3).but(backbone="conv4+").epochs == 3


def test_the_paper_profile_is_the_published_schedule():
    mini, tiered = settings("paper"), settings("paper", dataset="tiered-imagenet")
    assert (mini.recipe, mini.layers, mini.train_episodes, mini.decay_episodes) == ("paper", 3, 300_000, 15_000)
    assert (tiered.train_episodes, tiered.decay_episodes) == (500_000, 20_000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_shots": 5}, "Did you mean 'n_shot'"),
        ({"n_shot": "five"}, "n_shot='five'.*integer"),
        ({"n_way": 1}, "n_way=1.*greater than or equal to 2"),
        ({"backbone": "conv5"}, "'conv4'"),
        ({"profile": "lapto"}, "Did you mean 'laptop'"),
    ],
)
def test_a_bad_setting_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        settings(**changes)


def test_a_missing_gpu_is_an_error_and_auto_goes_on(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="device=cuda, but PyTorch finds no such GPU"):
        hardware.choose("cuda")
    assert hardware.choose("auto").type == "cpu"


def test_the_store_never_depends_on_the_working_directory(monkeypatch):
    monkeypatch.setenv("FSLIB_HOME", "relative")
    with pytest.raises(InputError, match="absolute"):
        store.home()
