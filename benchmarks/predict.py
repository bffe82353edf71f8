"""`fslib predict` beside what a user would do instead.

python benchmarks/predict.py FOLDER [--half tuning] [--model MODEL]...

A model that reads names is compared with its own zero-shot labels, and with logistic regression and Tip-Adapter on its
vectors. Any other is compared with logistic regression on DINOv2-small at 224 pixels.

FOLDER holds one folder of class folders for each photo set: docs/predict.md names the five. Of each set's first 40
classes, every second one chose fslib's constants, and the others are reported.
"""

import argparse
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.stats import mannwhitneyu
from torch import Tensor

import fslib
from fslib.bench.datasets.images import image_files
from fslib.bench.results.estimates import ci95
from fslib.photos import cache
from fslib.photos.hub_model import HubModel

NO_CLASSES = ("BACKGROUND_Google", "Faces_easy")  # Caltech-101's clutter, and its second crop of Faces
PHOTOS_A_CLASS, DRAWS, OUTSIDERS = 40, 40, 3
CASES = ("uneven", "half the classes absent", "one class alone", "a single photo", "2 classes", "outsiders")
# The folders' names as a user would type them. Those of the flowers, c1 to c17, mean nothing.
SPELLED = ["baseball diamond", "medium residential", "mobile home park", "parking lot", "sparse residential"]
SPELLED += ["storage tanks", "tennis court"]
TIP_ALPHA, TIP_BETA = 32, 5.5  # the first was chosen on the tuning half, and the second is its authors'


def logistic_regression(examples: Tensor, labels: Tensor, photos: Tensor) -> Tensor:
    """Multinomial, with C = 10 and a free intercept, as scikit-learn fits it."""
    layer = torch.nn.Linear(examples.shape[1], int(labels.max()) + 1)
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = 10 * F.cross_entropy(layer(examples), labels, reduction="sum") + layer.weight.square().sum() / 2
        value.backward()
        return value

    optimiser.step(loss)
    return layer(photos).detach().softmax(1)


def centred_cosine(examples: Tensor, labels: Tensor, photos: Tensor) -> Tensor:
    centre = torch.cat([examples, photos]).mean(0)
    prototypes = F.one_hot(labels).float().T @ F.normalize(examples - centre)
    return (F.normalize(photos - centre) @ F.normalize(prototypes).T).amax(1)


def auroc(outlier_score: np.ndarray, is_outsider: np.ndarray) -> float:
    outside, inside = outlier_score[is_outsider], outlier_score[~is_outsider]
    return 100 * mannwhitneyu(outside, inside).statistic / len(outside) / len(inside)


def draws(classes: list[list[str]], case: str, shots: int) -> Iterator[tuple[list, list, list, np.ndarray, list]]:
    """Examples, their labels, photos and theirs: up to 10 classes, with 3 to 25 photos each. An outsider is -1.

    Last come the places in `classes` of those that a user would name.
    """
    for number in range(DRAWS):
        random = np.random.default_rng([number, shots, CASES.index(case)])
        chosen = random.permutation(len(classes))[: 2 if case == "2 classes" else 10]
        known = len(chosen) - (min(OUTSIDERS, len(chosen) - 2) if case == "outsiders" else 0)
        examples, labels, photos, truth = [], [], [], []
        for label, files in enumerate(random.permutation(classes[index]).tolist() for index in chosen):
            count = 1 if case == "a single photo" else random.integers(3, 26)
            is_absent = {"half the classes absent": label % 2, "one class alone": label, "a single photo": label}
            own = [] if is_absent.get(case) else files[shots : shots + count]
            photos, truth = photos + own, truth + [label if label < known else -1] * len(own)
            if label < known:
                examples, labels = examples + files[:shots], labels + [label] * shots
        yield examples, labels, photos, np.array(truth), chosen[:known].tolist()


def half_of(folder: Path, half: str) -> dict[str, list[str]]:
    """The photos of each class, by its name."""
    folders = sorted(path for path in folder.iterdir() if path.is_dir() and path.name not in NO_CLASSES)[:40]
    spelled = {name.replace(" ", ""): name for name in SPELLED}
    chosen = {spelled.get(path.name, path.name): image_files(path) for path in folders[half == "reporting" :: 2]}
    return {name: np.random.default_rng(0).permutation(own)[:PHOTOS_A_CLASS].tolist() for name, own in chosen.items()}


def measure(folder: Path, half: str, classifiers: dict[str, fslib.Classifier], usual: HubModel) -> Iterator[dict]:
    classes = list(half_of(folder, half).values())
    files = [file for own in classes for file in own]
    vector_of = dict(zip(files, cache.encode(usual, files).vectors, strict=True))
    for case in CASES:
        for shots in (1, 5):
            for examples, labels, photos, truth, _ in draws(classes, case, shots):
                known, others = (torch.stack([vector_of[file] for file in part]) for part in (examples, photos))
                inputs, line = (known, torch.tensor(labels), others), defaultdict(dict)
                if case == "outsiders":
                    line["usual"]["AUROC"] = auroc(-centred_cosine(*inputs).numpy(), truth < 0)
                else:
                    sureness, found = logistic_regression(*inputs).max(1)
                    line["usual"] = {
                        "right": 100 * np.mean(found.numpy() == truth),
                        "sure": 100 * sureness.mean().item(),
                    }
                for name, classifier in classifiers.items():
                    table = classifier.fit(examples, labels).details(photos)
                    outlier_score = table["outsider_probability"].to_numpy()
                    line[name]["members lost"] = 100 * np.mean(outlier_score[truth >= 0] > 0.5)
                    if case == "outsiders":
                        line[name]["AUROC"] = auroc(outlier_score, truth < 0)
                        line[name]["outsiders found"] = 100 * np.mean(outlier_score[truth < 0] > 0.5)
                    else:
                        line[name]["right"] = 100 * np.mean(table["label"] == truth)
                        line[name]["sure"] = 100 * table["probability"].mean()
                        line[name]["gain"] = line[name]["right"] - line["usual"]["right"]
                for name, figures in line.items():
                    yield {"set": folder.name, "case": case, "shots": shots, "model": name, **figures}


def by_suggestion(classifier: fslib.Classifier, photos: list[str], truth: np.ndarray, picks: list[int]) -> float:
    """The accuracy on the other photos, from the labels of these alone. A class that they miss is wrong."""
    found = np.full(len(photos), truth[picks[0]])
    if len(set(truth[picks])) > 1:
        found = np.array(classifier.fit([photos[pick] for pick in picks], truth[picks]).predict(photos))
    return 100 * np.delete(found == truth, picks).mean()


def measure_names(folder: Path, half: str, name: str) -> Iterator[dict]:
    """The labels are numbers, and `names` gives them the true names, meaningless ones or each other's."""
    ours, nameless = fslib.Classifier(name), fslib.Classifier(name)
    nameless._model.reads_names = False
    by_name = half_of(folder, half)
    classes, has_names = list(by_name.values()), not all(re.fullmatch(r"c\d+", each) for each in by_name)
    files = [file for own in classes for file in own]
    vector_of = dict(zip(files, torch.from_numpy(ours.embed(files)), strict=True))
    for case, shots in [*((case, 0) for case in CASES if has_names), ("uneven", 1), ("uneven", 5)]:
        for examples, labels, photos, truth, chosen in draws(classes, case, shots):
            true, line = [list(by_name)[index] for index in chosen], {}
            ours.fit(examples, labels, dict(enumerate(true)), classes=range(len(true)))
            table, vectors = ours.details(photos), torch.stack([vector_of[photo] for photo in photos])
            zero_shot = vectors @ ours._names.T
            found = {"ours": table["label"], "zero-shot": zero_shot.argmax(1)}
            if shots:
                known, numbers = torch.stack([vector_of[file] for file in examples]), torch.tensor(labels)
                affinity = (TIP_BETA * (vectors @ known.T - 1)).exp() @ F.one_hot(numbers).float()
                found["Tip-Adapter"] = (zero_shot + TIP_ALPHA * affinity).argmax(1)
                found["logistic regression"] = logistic_regression(known, numbers, vectors).argmax(1)
                found["without names"] = nameless.fit(examples, labels).predict(photos)
                others = {"meaningless": [f"class {n}" for n in range(len(true))], "mixed-up": true[1:] + true[:1]}
                for kind, names in others.items():
                    found[f"{kind} names"] = ours.fit(examples, labels, dict(enumerate(names))).predict(photos)
            if case == "outsiders":
                score = table["outsider_probability"].to_numpy()
                line |= {"AUROC": auroc(score, truth < 0), "outsiders found": 100 * np.mean(score[truth < 0] > 0.5)}
                line["members lost"] = 100 * np.mean(score[truth >= 0] > 0.5)
            else:
                line |= {method: 100 * np.mean(np.asarray(each) == truth) for method, each in found.items()}
                line |= {"sure": 100 * table["probability"].mean(), "gain": line["ours"] - line["zero-shot"]}
            yield {"set": folder.name, "case": case, "shots": shots, **line}

    fresh = fslib.Classifier(name)
    for number, (_, _, photos, truth, chosen) in enumerate(draws(classes, "uneven", 0)):
        at_random = np.random.default_rng(number).permutation(len(photos))[: len(chosen)].tolist()
        picks = {"ours": fresh.suggest(photos, len(chosen)), "random labels": at_random}
        line = {method: by_suggestion(nameless, photos, truth, each) for method, each in picks.items()}
        yield {"set": folder.name, "case": "suggest", "shots": 0, "gain": line["ours"] - line["random labels"], **line}


def show(table: pd.DataFrame, keys: list[str]) -> None:
    summary = table.drop(columns="set").groupby(keys, sort=False)
    intervals = summary["gain"].agg(lambda gains: ci95(gains.to_numpy()))
    print(summary.mean().assign(ci95=intervals).round(1).sort_index().to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", default="reporting", choices=["tuning", "reporting"])
    parser.add_argument("--model", action="append", help="default: siglip, dinov2-small and conv4")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "No known word|The examples do not bear out")
    classifiers = {name: fslib.Classifier(name) for name in arguments.model or ["siglip", "dinov2-small", "conv4"]}
    sets = sorted(arguments.folder.iterdir())
    for name in [name for name, classifier in classifiers.items() if classifier._model.reads_names]:
        del classifiers[name]
        table = pd.DataFrame(line for folder in sets for line in measure_names(folder, arguments.half, name))
        show(table, ["case", "shots"])
        print(table.query("case == 'uneven'").groupby(["shots", "set"]).mean(numeric_only=True).round(1).to_string())
    if classifiers:
        usual = HubModel("dinov2-small", torch.device("cpu"), two_views=False)  # the central 224 of 256 pixels
        table = pd.DataFrame(line for folder in sets for line in measure(folder, arguments.half, classifiers, usual))
        show(table, ["model", "case", "shots"])
        print(table.query("case == 'uneven'").pivot_table("right", "set", ["shots", "model"]).round(1).to_string())
