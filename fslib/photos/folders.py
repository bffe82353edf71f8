"""Labelling a folder of photos from the supports and class names that a user gives."""

import os
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fslib.bench.datasets import validation
from fslib.bench.datasets.source import Source
from fslib.errors import listed, notice
from fslib.photos.classifier import UNKNOWN, Classifier
from fslib.photos.classifier_file import Saved
from fslib.photos.examples import MAX_EXAMPLES, Examples, check_count
from fslib.photos.inputs import Inputs


def classifier_for(
    inputs: Inputs, model: str | Path | None, inductive: bool = False, device: str = "auto", unknown: bool = False
) -> Classifier:
    """Without a `model`, that of a saved classifier, or else siglip for class names, or else conv4."""
    if not inputs.saved:
        return Classifier(model or ("siglip" if inputs.stated.ids else "conv4"), inductive, device, unknown=unknown)
    classifier = Classifier.load(inputs.saved[0].path, device, model)
    classifier.inductive |= inductive
    classifier.unknown |= unknown
    return classifier


def label_photos(
    classifier: Classifier, inputs: Inputs, details: bool = False, with_examples: bool = False
) -> pd.DataFrame:
    """Fit, and give each photo's `path` with the columns of `Classifier.details`, the last three only with `details`.

    The column `given` says whose label is the user's own. `with_examples` adds the examples from other folders.
    """
    examples, given = _examples(classifier, inputs)
    classifier._set(examples)
    files = list(inputs.photos)
    if with_examples:
        queried = set(map(os.path.realpath, files))
        files += [path for real, (path, _) in given.items() if real not in queried]
    photos = classifier._encode(files, skip_unreadable=True)
    table = classifier._table(photos, details)
    numbers = table.select_dtypes("number").columns
    table[numbers] = table[numbers].astype(float).round(4)
    table.insert(0, "path", pd.Series(photos.paths, dtype=object))

    own = pd.Series([given.get(os.path.realpath(path), ("", None))[1] for path in photos.paths], dtype=object)
    table.loc[own.notna(), "label"], table.loc[own.notna(), "probability"] = own, 1.0
    table.loc[own.notna(), [name for name in ("second_probability", "third_probability") if name in table]] = 0.0
    return table.assign(given=own.notna() | pd.Index(photos.pixels).isin(examples.number_by_pixels))


def suggest_photos(classifier: Classifier, inputs: Inputs, count: int) -> pd.DataFrame:
    """The `path` of each photo to label first, with an empty `label`."""
    classifier._examples, given = _examples(classifier, inputs)
    files = [path for path in inputs.photos if os.path.realpath(path) not in given]
    photos = classifier._encode(files, skip_unreadable=True)
    paths = photos.paths[classifier._suggest(photos, count)]
    if len(paths) < count:
        notice(f"There are only {len(paths)} distinct photos without a label.")
    return pd.DataFrame({"path": pd.Series(paths, dtype=object), "label": ""})


def class_names(classifier: Classifier) -> list[str]:
    """The classes so far, which after `suggest` may be fewer than 2."""
    return sorted({*map(str, classifier._examples.labels + classifier._examples.stated)})


def _examples(classifier: Classifier, inputs: Inputs) -> tuple[Examples, dict[str, tuple[str, str]]]:
    """All supports together. And by the real path of each file that the user labelled, its path and its label."""
    sources = [support for support in inputs.supports if isinstance(support, Source)]
    given = {os.path.realpath(f): (f, id_) for s in sources for f, id_ in zip(s.files, s.ids, strict=True)}
    supports = list(zip(inputs.support_paths, inputs.supports, strict=True))
    sizes = [len(source.ids) for path, source in supports if isinstance(source, Source) and path.is_dir()]
    check_count(fixed := sum(sizes) + sum(len(saved.examples.labels) for saved in inputs.saved))
    room = (MAX_EXAMPLES - fixed) // max(1, len(sources) - len(sizes))  # for each table

    examples, stated = Examples(), inputs.stated
    for path, support in supports:
        if isinstance(support, Saved):
            support.check(classifier._model)
            labels, classes = (list(map(str, each)) for each in (support.examples.labels, support.examples.stated))
            examples = examples.joined(replace(support.examples, labels=labels, stated=classes))
        else:
            examples = examples.joined(_encoded(classifier, support, path.is_file(), room))
    examples = examples.joined(Examples(stated=[*stated.ids], names=stated.names, descriptions=stated.descriptions))
    if len(inputs.supports) + bool(stated.ids) > 1:
        together = validation.label_warnings({*map(str, examples.labels + examples.stated)}, examples.names)
        for text in set(together).difference(*(source.warnings for source in sources)):
            warnings.warn(text, stacklevel=2)
    return examples, given


def _encoded(classifier: Classifier, source: Source, is_table: bool, room: int) -> Examples:
    rows = pd.Series(source.ids, source.files, dtype=object)
    if is_table and classifier.unknown:
        rows = rows[rows != UNKNOWN]
    pictures = classifier._encode(list(rows.index), skip_unreadable=True)
    labels = list(rows[pictures.paths])
    empty = sorted({*rows, *(folder.name for folder in source.empty)} - {*labels})
    if empty and not classifier._model.reads_names:
        notice(f"No classes, as they hold no image that can be read: {listed(empty, 5)}. siglip can go by names alone.")
    stated = [*set(labels), *empty] if classifier._model.reads_names else []
    examples = Examples(pictures, labels, sorted(stated), source.names, source.descriptions)
    if is_table and len(pictures) > room:
        notice(f"Learning from {room} of the {len(pictures)} labelled photos in {source.layout}. All keep their label.")
        by_pixels = pd.Series(examples.labels).iloc[np.argsort(pictures.pixels)]
        examples = examples.take(by_pixels.groupby(by_pixels).cumcount().sort_values(kind="stable").index[:room])
    return examples


def quality(classifier: Classifier) -> str:
    """The leave-one-out accuracy and the classes that get confused, in a sentence or two."""
    table = classifier.leave_one_out()
    if table.empty:
        return "There is no estimate of accuracy until a class has 2 examples."
    wrong = table[table["label"] != table["predicted"]]
    pairs = Counter(zip(wrong["label"], wrong["predicted"], strict=True)).most_common()
    confused = listed((f"{label} taken for {other} ({count})" for (label, other), count in pairs), 5)
    right = len(table) - len(wrong)
    accuracy = f"Leave-one-out accuracy: {right / len(table):.0%} ({right} of {len(table)} examples)."
    return accuracy + (f" Confused: {confused}." if pairs else "")
