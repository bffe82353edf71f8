import gc
import os

import numpy as np
import pytest
import torch
from hypothesis import settings as hypothesis_settings
from PIL import Image

import fslib
from fslib.bench.results import Score
from fslib.devices import seeded
from fslib.training import episodic, loop, pretraining

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis_settings.load_profile("seeded")
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # the tests run side by side
torch.set_num_threads(1)

NAMES = "ant bear cat dog eagle fox goat horse iguana jaguar koala lion mouse newt owl pig".split()  # noqa: SIM905
TINY = {
    "width": 8,
    "image_size": 16,
    "epochs": 2,
    "batch_size": 16,
    "head_steps": 4,
    "train_episodes": 8,
    "episodes": 12,
    "val_episodes": 6,
    "precision": "float32",
    "device": "cpu",
}


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that no worker waits for it at the end."""
    items.sort(key=lambda item: not item.name.startswith("test_every_notebook_runs"))
    gc.freeze()  # all is imported by now, and the collector need not walk it


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has an empty store of its own."""
    monkeypatch.setenv("FSLIB_HOME", str(tmp_path / "store"))
    return tmp_path / "store"


def write_classes(folder, names=NAMES, count=8, signal=1.0, seed=0):
    """Class folders of noisy 16-pixel images. Each class has a pattern of its own, as strong as `signal`."""
    random = np.random.default_rng(seed)
    for name in names:
        (folder / name).mkdir(parents=True)
        pattern = np.random.default_rng(list(name.encode())).uniform(-90, 90, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
        for number in range(count):
            pixels = 128 + signal * pattern + random.normal(0, 25, pattern.shape)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture(name="write_classes")
def write_classes_fixture():
    return write_classes


@pytest.fixture(scope="session")
def animals(tmp_path_factory):
    """A prepared set of 16 easy classes."""
    root = tmp_path_factory.mktemp("animals")
    return fslib.prepare(write_classes(root / "animals"), out=root / "prepared", size=16).folder


@pytest.fixture(scope="session")
def hub_model(tmp_path_factory):
    """A small model of random weights, in a folder as the hub has them."""
    from transformers import Dinov2Config, Dinov2Model, ViTImageProcessor

    folder = tmp_path_factory.mktemp("hub") / "tiny-dino"
    with seeded(0):
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
        Dinov2Model(Dinov2Config(**sizes, initializer_range=0.2)).save_pretrained(folder)
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """A small CLIP of random weights, with a word for each of NAMES."""
    from transformers import BertTokenizer, CLIPConfig, CLIPModel, ViTImageProcessor

    folder = tmp_path_factory.mktemp("hub") / "tiny-clip"
    folder.mkdir()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "photo", "of", "red", *NAMES]
    (folder / "vocab.txt").write_text("\n".join(words))
    BertTokenizer.from_pretrained(folder, model_input_names=["input_ids", "attention_mask"]).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": len(words), "max_position_embeddings": 12, "bos_token_id": 2, "eos_token_id": 3}
    vision = sizes | {"image_size": 32, "patch_size": 8, "initializer_range": 0.5}
    config = CLIPConfig(text_config=text, vision_config=vision, projection_dim=24, logit_scale_init_value=4.0)
    with seeded(0):
        CLIPModel(config).save_pretrained(folder)
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


@pytest.fixture
def tiny(animals, tmp_path):
    return fslib.settings("demo", dataset=animals, out=tmp_path / "out", **TINY)


@pytest.fixture
def fits(monkeypatch):
    """The few-shot trainings that have run: `pretrain`, `end to end` or the head's class."""
    labels = []

    def fit(loss, modules, *more, **named):
        is_head = set(modules) == {"head"}
        labels.append(type(modules["head"]).__name__ if is_head else "end to end" if "head" in modules else "pretrain")
        return loop.fit(loss, modules, *more, **named)

    for module in (pretraining, episodic):
        monkeypatch.setattr(module, "fit", fit)
    return labels


@pytest.fixture
def flags(animals):
    """The tiny settings, with any changes, as command-line flags."""

    def make(**changes):
        return [
            text for name, value in ({"dataset": animals} | TINY | changes).items() for text in ("-p", name, str(value))
        ]

    return make


@pytest.fixture
def score():
    """Makes a stored evaluation from per-episode accuracies."""

    def make(scores, **changes):
        scores = np.array(scores, float)
        row = {"dataset": "mini-imagenet", "split": "test", "image_size": 48, "backbone": "conv4", "recipe": "fast"}
        row |= {"pretraining": "base-classes", "method": "hybrid", "variant": "full", "layers": 3, "seed": 0}
        row |= {"n_way": 5, "n_shot": 1, "n_query": 15, "protocol": "balanced", "episodes": len(scores)}
        row |= {"accuracy": scores.mean(), "ci95": 1.0, "train_seconds": 1.0, "device": "cpu", "profile": "laptop"}
        return Score(row | {"commit": "0123", "settings": {}} | changes, scores)

    return make
