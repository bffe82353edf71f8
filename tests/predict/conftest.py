from functools import cache

import pytest

from fslib.photos import classifier, folders, models

load, load_once = models.load, cache(models.load)


@pytest.fixture(autouse=True)
def one_shipped_model(monkeypatch):
    """It stands in for the default, which is a download. Most tests would spend their time on loading it again."""
    for module in (classifier, folders):
        monkeypatch.setattr(module, "FOR_EXAMPLES", "conv4")
    monkeypatch.setattr(models, "load", lambda name, *more: (load_once if name == "conv4" else load)(name, *more))
