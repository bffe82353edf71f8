"""What the literature calls our methods, backbones and data sets, and the accuracies that it gives for them."""

from pathlib import Path
from typing import Any

import pandas as pd

from fslib.bench.results.rows import identity, settings_of
from fslib.bench.setups import SETUPS
from fslib.models import BACKBONES, HEADS

TITLES = {  # tables list methods and variants in this order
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


def title(setting: str, value: Any) -> str:
    """A setting's value by its name in the literature, such as ProtoNet for the `method` `prototype`."""
    classes: Any = {"method": HEADS, "backbone": BACKBONES}.get(setting, {})
    name = str(value)
    return TITLES.get(setting, {}).get(name) or (name in classes and classes[name].TITLE) or name


def setup_settings(row: pd.Series) -> dict[str, Any]:
    """The settings that a row's setup stands for, if it names one."""
    name = settings_of(row).get("setup")
    return SETUPS[name].settings if name in SETUPS else {}


def setups(rows: pd.DataFrame) -> str:
    """The setups that some rows name, each with the settings in which its rows depart from it."""
    found = []
    for _, row in rows.drop_duplicates("settings").iterrows():
        own, usual = identity(row), setup_settings(row)
        changes = ", ".join(f"{name}={own[name]}" for name in usual if own.get(name, usual[name]) != usual[name])
        found.append(settings_of(row).get("setup", "") + (f" with {changes}" if changes else ""))
    return ", ".join(filter(None, dict.fromkeys(found)))


def published(dataset: str) -> pd.DataFrame:
    """The literature's accuracies on a benchmark, as text: `method`, `backbone`, `1-shot`, `5-shot` and `source`.

    `kind` says whether they are `quoted`, or `derived` from the margins that a paper states.
    """
    table = pd.read_csv(Path(__file__).with_name("published.csv"), dtype=str, keep_default_na=False)
    return table[table["dataset"] == dataset].drop(columns="dataset")
