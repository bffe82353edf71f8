"""What methods, backbones, data sets and setups are called in a table or a figure."""

from pathlib import Path
from typing import Any

import pandas as pd

from fslib.bench.results.rows import identity, settings_of
from fslib.bench.setups import SETUPS
from fslib.models import BACKBONES, HEADS

TITLES = {
    "dataset": {
        "mini-imagenet": "mini-ImageNet",
        "tiered-imagenet": "tiered-ImageNet",
        "cifar-fs": "CIFAR-FS",
        "fc100": "FC100",
        "cifar10": "CIFAR-10",
        "cifar100": "CIFAR-100",
        "svhn": "SVHN",
    },
    "method": {
        "cnn": "CNN",
        "gcn": "GCN",
        "no-edges": "SCUTTLE without edges",
        "scuttle": "SCUTTLE",
        "pseudo-label": "Pseudo-labelling",
        "scuttle+": "SCUTTLE+",
    },
    "backbone": {
        "cnn3": "3-layer CNN",
        "resnet20": "ResNet-20",
        "densenet40": "DenseNet-BC-40",
        "wide_resnet16_2": "WRN-16-2",
        "resnet18": "ResNet-18",
        "densenet121": "DenseNet-121",
        "wide_resnet50_2": "WRN-50-2",
    },
    "variant": {
        "image": "Images only",
        "label": "Label",
        "label+visual": "Label + visual",
        "label+supplementary": "Label + supplementary",
        "full": "Full module",
        "wrong-names": "Full, wrong names",
    },
    "words": {"glove": "GloVe", "minilm": "MiniLM"},
}
HEADINGS = {"n_shot": "shots", "n_way": "ways", "n_query": "queries a class", "n_labels": "labels"}
TRAINING = (
    "recipe",
    "image_size",
    "width",
    "epochs",
    "train_episodes",
    "steps",
)  # what a caption gives without a setup


def title(setting: str, value: Any) -> str:
    """A setting's value by its published name, such as ProtoNet for `prototype`. A user's own stays as it is."""
    parts: Any = {"method": HEADS, "backbone": BACKBONES}.get(setting, {})
    if value in TITLES.get(setting, {}):
        return TITLES[setting][value]
    return (parts[value].TITLE or value) if value in parts else str(value)


def setup_settings(row: pd.Series) -> dict[str, Any]:
    """The settings that a row's setup stands for, if it names one."""
    name = settings_of(row).get("setup")
    return SETUPS[name].settings if name in SETUPS else {}


def setup(row: pd.Series) -> str:
    """A row's setup with each setting that differs from it. It is empty if the row names none."""
    found = identity(row)
    changes = [
        f"{name}={found[name]}" for name, value in setup_settings(row).items() if found.get(name, value) != value
    ]
    return settings_of(row).get("setup", "") + (f" with {', '.join(changes)}" if changes else "")


def published(dataset: str) -> pd.DataFrame:
    """Figures from the literature: quoted, or derived from margins that a paper states."""
    table = pd.read_csv(Path(__file__).with_name("published.csv"), dtype=str, keep_default_na=False)
    return table[table["dataset"] == dataset].drop(columns="dataset")
