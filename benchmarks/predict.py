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
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from scipy.stats import mannwhitneyu
from torch import Tensor

import fslib
from fslib.bench.datasets.images import image_files
from fslib.bench.results.estimates import ci95
from fslib.photos import cache
from fslib.photos.classifier import EXPECTED
from fslib.photos.examples import Examples
from fslib.photos.models import HubModel

NO_CLASSES = ("BACKGROUND_Google", "Faces_easy")  # Caltech-101's clutter, and its second crop of Faces
PHOTOS_A_CLASS, DRAWS, OUTSIDERS, LABELS = 40, 40, 3, 12
CASES = ("uneven", "half the classes absent", "one class alone", "a single photo", "2 classes", "outsiders")
CASES += ("outsiders alone",)
# The folders' names as a user would type them. Those of the flowers, c1 to c17, mean nothing.
SPELLED = ["baseball diamond", "medium residential", "mobile home park", "parking lot", "sparse residential"]
SPELLED += ["storage tanks", "tennis court"]
TIP_ALPHA, TIP_BETA = 32, 5.5  # the first was chosen on the tuning half, and the second is its authors'


class Labeller:
    """A classifier on photos that are encoded once, and then go by their number."""

    def __init__(self, classifier: fslib.Classifier, files: list[str]) -> None:
        self.classifier, self.photos = classifier, cache.encode(classifier._model, files)

    def label(self, examples: Sequence, labels: Sequence, photos: list, names: Sequence[str] = ()) -> pd.DataFrame:
        told = [*map(int, labels)], [*range(len(names))], {str(label): name for label, name in enumerate(names)}
        self.classifier._set(Examples(self.photos.take(np.array(examples, int)), *told))
        return self.classifier._table(self.photos.take(np.array(photos)), details=False)

    def suggest(self, photos: list, count: int) -> list[int]:
        return self.classifier._suggest(self.photos.take(np.array(photos)), count)


def logistic_regression(examples: Tensor, labels: Sequence[int], photos: Tensor) -> np.ndarray:
    """Multinomial, with C = 10 and a free intercept, as scikit-learn fits it."""
    basis, onehot = torch.linalg.qr(examples.T).Q, np.eye(max(labels) + 1)[labels]  # the weights lie in this span
    known, others = (F.pad(x @ basis, (0, 1), value=1).double().numpy() for x in (examples, photos))
    is_penalised = np.arange(known.shape[1])[:, None] < basis.shape[1]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(known.shape[1], -1)
        logs, penalised = log_softmax(known @ weights, 1), weights * is_penalised
        gradient = 10 * known.T @ (np.exp(logs) - onehot) + penalised
        return (penalised**2).sum() / 2 - 10 * (onehot * logs).sum(), gradient.ravel()

    weights = minimize(loss, np.zeros(known.shape[1] * onehot.shape[1]), jac=True, method="L-BFGS-B").x
    return softmax(others @ weights.reshape(known.shape[1], -1), 1)


def centred_cosine(examples: Tensor, labels: Sequence[int], photos: Tensor) -> np.ndarray:
    centre = torch.cat([examples, photos]).mean(0)
    prototypes = F.one_hot(torch.tensor(labels)).float().T @ F.normalize(examples - centre)
    return (F.normalize(photos - centre) @ F.normalize(prototypes).T).amax(1).numpy()


def auroc(outlier_score: np.ndarray, is_outsider: np.ndarray) -> float:
    outside, inside = outlier_score[is_outsider], outlier_score[~is_outsider]
    return 100 * mannwhitneyu(outside, inside).statistic / len(outside) / len(inside)


def percent(values: np.ndarray | pd.Series) -> float:
    return 100 * np.mean(values)


def draws(classes: list[np.ndarray], case: str, shots: int) -> Iterator[tuple[list, list, list, np.ndarray, list]]:
    """Examples, their labels, photos and theirs: up to 10 classes, with 3 to 25 photos each. An outsider is -1.

    Last come the places in `classes` of those that a user would name.
    """
    for number in range(DRAWS):
        random = np.random.default_rng([number, shots, CASES.index(case)])
        chosen = random.permutation(len(classes))[: 2 if case == "2 classes" else 10]
        known = {"outsiders": max(2, len(chosen) - OUTSIDERS), "outsiders alone": 2}.get(case, len(chosen))
        examples, labels, photos, truth = [], [], [], []
        for label, files in enumerate(random.permutation(classes[index]).tolist() for index in chosen):
            count = 1 if case == "a single photo" else random.integers(3, 26)
            is_absent = {"half the classes absent": label % 2, "one class alone": label, "a single photo": label}
            is_absent["outsiders alone"] = label < known
            own = [] if is_absent.get(case) else files[shots : shots + count]
            photos, truth = photos + own, truth + [label if label < known else -1] * len(own)
            if label < known:
                examples, labels = examples + files[:shots], labels + [label] * shots
        yield examples, labels, photos, np.array(truth), chosen[:known].tolist()


def half_of(folder: Path, half: str) -> tuple[list[str], list[str], list[np.ndarray]]:
    """The names of the classes, the files, and the numbers of each class's files."""
    folders = sorted(path for path in folder.iterdir() if path.is_dir() and path.name not in NO_CLASSES)[:40]
    folders, spelled = folders[half == "reporting" :: 2], {name.replace(" ", ""): name for name in SPELLED}
    files = [np.random.default_rng(0).permutation(image_files(path))[:PHOTOS_A_CLASS].tolist() for path in folders]
    ends = np.cumsum([len(own) for own in files])
    return [spelled.get(path.name, path.name) for path in folders], sum(files, []), np.split(range(ends[-1]), ends[:-1])


def figures_of(table: pd.DataFrame, truth: np.ndarray) -> dict[str, float]:
    """The accuracy and mean probability of the members, and what becomes of outsiders."""
    figures, chance, inside = {}, table["outsider_probability"].to_numpy(), truth >= 0
    is_unknown = chance > expit(-EXPECTED)  # as it would be with --unknown
    if inside.any():
        figures["accuracy"] = percent((table["label"] == truth)[inside])
        figures["probability"] = percent(table["probability"][inside])
        figures["members counted"], figures["members unknown"] = (
            percent(chance[inside] > 0.5),
            percent(is_unknown[inside]),
        )
    if not inside.all():
        figures["outsiders at 0.9"] = percent(table["probability"][~inside] >= 0.9)
        figures["outsiders counted"] = percent(chance[~inside] > 0.5)
        figures["outsiders unknown"] = percent(is_unknown[~inside])
    return figures | ({"AUROC": auroc(chance, ~inside)} if inside.any() and not inside.all() else {})


def measure(folder: Path, half: str, classifiers: dict[str, fslib.Classifier], usual: HubModel) -> Iterator[dict]:
    _, files, classes = half_of(folder, half)
    vectors = cache.encode(usual, files).vectors
    labellers = {name: Labeller(classifier, files) for name, classifier in classifiers.items()}
    for case, shots in ((case, shots) for case in CASES for shots in (1, 5)):
        for examples, labels, photos, truth, _ in draws(classes, case, shots):
            inputs, lines = (vectors[examples], labels, vectors[photos]), {"usual": {}}
            if case == "outsiders":
                lines["usual"] = {"AUROC": auroc(-centred_cosine(*inputs), truth < 0)}
            elif case != "outsiders alone":
                found = logistic_regression(*inputs)
                lines["usual"] = {"accuracy": percent(found.argmax(1) == truth), "probability": percent(found.max(1))}
            for name, labeller in labellers.items():
                lines[name] = line = figures_of(labeller.label(examples, labels, photos), truth)
                line["gain"] = line.get("accuracy", np.nan) - lines["usual"].get("accuracy", np.nan)
            for name, figures in lines.items():
                yield {"set": folder.name, "case": case, "shots": shots, "model": name, **figures}


def measure_names(folder: Path, half: str, ours: fslib.Classifier, nameless: fslib.Classifier) -> Iterator[dict]:
    """The labels are numbers, which get the true names, meaningless ones or each other's."""
    names, files, classes = half_of(folder, half)
    labeller, plain = Labeller(ours, files), Labeller(nameless, files)
    vectors, has_names = labeller.photos.vectors, not all(re.fullmatch(r"c\d+", name) for name in names)
    with_examples = [(case, shots) for case in ("uneven", "outsiders") for shots in (1, 5)]
    for case, shots in [*((case, 0) for case in CASES if has_names), *with_examples]:
        for examples, labels, photos, truth, chosen in draws(classes, case, shots):
            true = [names[index] for index in chosen]
            line, found = figures_of(labeller.label(examples, labels, photos, true), truth), {}
            if truth.min() >= 0:
                found["zero-shot"] = (zero_shot := vectors[photos] @ ours._names.T).argmax(1)
            if truth.min() >= 0 and shots:
                affinity = (TIP_BETA * (vectors[photos] @ vectors[examples].T - 1)).exp()
                found["Tip-Adapter"] = (zero_shot + TIP_ALPHA * affinity @ torch.eye(len(true))[labels]).argmax(1)
                found["logistic regression"] = logistic_regression(vectors[examples], labels, vectors[photos]).argmax(1)
                found["without names"] = plain.label(examples, labels, photos)["label"]
                others = {"meaningless": [f"class {n}" for n in range(len(true))], "mixed-up": true[1:] + true[:1]}
                for kind, wrong in others.items():
                    found[f"{kind} names"] = labeller.label(examples, labels, photos, wrong)["label"]
            line |= {method: percent(np.asarray(each) == truth) for method, each in found.items()}
            line["gain"] = line.get("accuracy", np.nan) - line.get("zero-shot", np.nan)
            yield {"set": folder.name, "case": case, "shots": shots, **line}

    for number, (_, _, photos, truth, chosen) in enumerate(draws(classes, "uneven", 0)):
        nameless._examples, nameless.classes_, line = Examples(), [], {}
        at_random = np.random.default_rng(number).permutation(len(photos))[: len(chosen)].tolist()
        for method, picks in {"accuracy": plain.suggest(photos, len(chosen)), "random labels": at_random}.items():
            found = np.full(len(photos), truth[picks[0]])  # a class that the picks miss is wrong
            if len(set(truth[picks])) > 1:
                found = plain.label(np.array(photos)[picks], truth[picks], photos)["label"].to_numpy()
            line[method] = percent(np.delete(found == truth, picks))
        line["gain"] = line["accuracy"] - line["random labels"]
        yield {"set": folder.name, "case": "suggest, without names", "shots": 0, **line}


def measure_corrections(folder: Path, half: str, classifier: fslib.Classifier) -> Iterator[dict]:
    """From names, what right labels gain for the whole folder, and for the photos that got none."""
    names, files, classes = half_of(folder, half)
    if all(re.fullmatch(r"c\d+", name) for name in names):
        return
    labeller = Labeller(classifier, files)
    means = F.normalize(torch.stack([labeller.photos.vectors[own].mean(0) for own in classes]))
    alike = max(map(list, combinations(range(len(classes)), 4)), key=lambda four: means[four].sum(0).norm().item())
    for case, pool in {"uneven": range(len(classes)), "the 4 most alike classes": alike}.items():
        for _, _, photos, truth, chosen in draws([classes[index] for index in pool], "uneven", 0):
            true = [names[pool[index]] for index in chosen]
            first = labeller.label([], [], photos, true)
            among_classes = first["probability"] / (1 - first["outsider_probability"])
            ways = {"suggest": labeller.suggest(photos, LABELS)}
            ways["least certain"] = first["probability"].nsmallest(LABELS).index
            ways["least certain among the classes"] = among_classes.nsmallest(LABELS).index
            for way, picks in ways.items():
                second = labeller.label(np.array(photos)[picks], truth[picks], photos, true)
                gains = (second["label"] == truth).astype(int) - (first["label"] == truth)
                line = {"before": percent(first["label"] == truth), "gain": percent(gains)}
                yield {"set": folder.name, "case": case, "labelled": way, "others": percent(gains.drop(picks)), **line}


def show(table: pd.DataFrame, keys: list[str]) -> None:
    summary = table.groupby(keys)
    intervals = {
        f"{name} ±": summary[name].agg(lambda x: ci95(x.to_numpy())) for name in table.filter(["gain", "others"])
    }
    print(summary.mean(numeric_only=True).assign(**intervals).round(1).to_string(na_rep=""), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", default="reporting", choices=["tuning", "reporting"])
    parser.add_argument("--model", action="append", help="default: siglip, dinov2-small and conv4")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "No known word|The examples do not bear out")
    classifiers = {name: fslib.Classifier(name) for name in arguments.model or ["siglip", "dinov2-small", "conv4"]}
    sets, half, by_set = sorted(arguments.folder.iterdir()), arguments.half, "case in ('uneven', 'outsiders')"
    for name in [name for name, classifier in classifiers.items() if classifier._model.reads_names]:
        ours, nameless = classifiers.pop(name), fslib.Classifier(name)
        nameless._model.reads_names = False
        table = pd.DataFrame(line for folder in sets for line in measure_names(folder, half, ours, nameless))
        show(table, ["case", "shots"])
        show(table.query(by_set), ["case", "shots", "set"])
        table = pd.DataFrame(line for folder in sets for line in measure_corrections(folder, half, ours))
        show(table, ["case", "labelled"])
        show(table, ["case", "set", "labelled"])
    if classifiers:
        usual = HubModel("dinov2-small", torch.device("cpu"), two_views=False)  # the central 224 of 256 pixels
        table = pd.DataFrame(line for folder in sets for line in measure(folder, half, classifiers, usual))
        show(table, ["model", "case", "shots"])
        show(table.query(by_set), ["model", "case", "shots", "set"])
