from functools import cache

import pytest

from fslib.photos import models

load, load_once = models.load, cache(models.load)


@pytest.fixture(autouse=True)
def one_shipped_model(monkeypatch):
    """Most of these tests would spend their time on loading it again."""
    monkeypatch.setattr(models, "load", lambda name, *more: (load_once if name == "conv4" else load)(name, *more))
