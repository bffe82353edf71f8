import subprocess
import sys

import numpy as np
import pytest
import torch

from fslib import InputError, Settings, semi, settings
from fslib.bench import hardware, runner, store
from fslib.bench.parameters import checked


def test_a_profile_is_only_defaults():
    s = settings("laptop", n_shot="5", dataset=None, retrain="false")
    assert (s.n_shot, s.dataset, s.retrain, s.out) == (5, "mini-imagenet", False, "runs/laptop")


def test_defaults_follow_a_change_and_choices_stay():
    assert settings("laptop").but(backbone="conv4+") == settings("laptop", backbone="conv4+")
    assert settings("laptop").but(backbone="conv4+").stride == 2
    assert settings("laptop", epochs=3).but(backbone="conv4+").epochs == 3
    assert settings("laptop", image_size=96).crop_size == 80


@pytest.mark.parametrize("s", [settings(seeds=5), Settings(profile="demo"), Settings(), semi.Settings(profile="demo")])
def test_but_changes_nothing_else(s):
    assert s.but(seed=1, seeds=None).model_dump() == s.model_dump() | {"seed": 1}


def test_the_paper_profile_is_the_published_schedule():
    mini, tiered = settings("paper"), settings("paper", dataset="tiered-imagenet")
    assert (mini.recipe, mini.layers, mini.train_episodes, mini.decay_episodes) == ("paper", 3, 300_000, 15_000)
    assert (tiered.train_episodes, tiered.decay_episodes) == (500_000, 20_000)


@pytest.mark.parametrize(
    "given",
    [
        '{"distance": "cosine", "sizes": [1, 2], "on": true, "k": 3}',
        {"distance": "cosine", "sizes": (1, 2), "on": True, "k": np.int64(3)},
    ],
)
def test_options_keep_their_types(given):
    assert repr(settings(options=given).options) == "{'distance': 'cosine', 'sizes': [1, 2], 'on': True, 'k': 3}"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_shots": 5}, r"^Unknown setting 'n_shots'. Did you mean 'n_shot'.{0,80} docs/reference.md.$"),
        ({"shots": [1]}, "Unknown setting 'shots'"),
        ({"n_shot": "five"}, "n_shot='five'.*integer"),
        ({"n_way": 1}, "n_way=1.*greater than or equal to 2"),
        ({"backbone": "conv5"}, "Did you mean 'conv4'"),
        ({"profile": "lapto"}, "Did you mean 'laptop'"),
        ({"device": "gpu"}, "Choices: auto"),
        ({"options": {"lr": float("nan")}}, "options=.*nan"),
        ({"options": {"distance": len}}, "options=.*no JSON value"),
    ],
)
def test_a_bad_setting_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        settings(**changes)


def test_settings_are_checked_without_torch():
    code = "import sys, fslib.bench.parameters; fslib.settings('laptop', n_shot=5); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_notebook_gets_its_own_parameters_with_their_types():
    paths = runner.find(["03", "05", "08"])
    given = {"profile": "demo", "shots": "1,5", "max_layers": "0", "inductive": "false", "episodes": "7"}
    values, _ = checked(paths, given)
    assert [values[path] for path in paths] == [
        {"profile": "demo", "shots": [1, 5], "episodes": 7},
        {"profile": "demo", "max_layers": 0, "episodes": 7},
        {"profile": "demo", "inductive": False},
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"methods": "tpn,hybird"}, "Did you mean 'hybrid'"),
        ({"shots": "0"}, "shots='0'.*greater than 0"),
        ({"tuned_options": {"tpn": {1: {"uneven": {"alpha": 0.5}}}}}, "unbalanced"),
        ({"max_layers": 2}, "Unknown parameter 'max_layers'"),
        ({"out": f"{__file__}/runs"}, "test_config.py is a file"),
    ],
)
def test_a_bad_parameter_is_refused_before_a_kernel_starts(given, message):
    with pytest.raises(InputError, match=message):
        checked(runner.find(["03"]), given)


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
