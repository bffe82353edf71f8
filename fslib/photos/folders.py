"""Labelling a folder of photos from the supports and class names that a user gives."""

import os
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fslib.bench.datasets import validation
from fslib.bench.datasets.files import tidy
from fslib.bench.datasets.source import Source
from fslib.bench.progress import notice
from fslib.errors import InputError, listed
from fslib.photos.classifier import FOR_EXAMPLES, FOR_NAMES, UNKNOWN, Classifier
from fslib.photos.examples import MAX_EXAMPLES, Examples, Saved
from fslib.photos.inputs import Inputs


def classifier_for(
    inputs: Inputs,
    model: str | Path | None,
    inductive: bool = False,
    device: str = "auto",
    unknown: bool = False,
    page: int | None = None,
) -> Classifier:
    """Without a `model`, that of a saved classifier, or else siglip for class names, or else dinov2-small."""
    if not inputs.saved:
        only_names = [source.empty and not source.ids for source in inputs.supports if isinstance(source, Source)]
        model = model or (FOR_NAMES if inputs.stated.ids or any(only_names) else FOR_EXAMPLES)
        return Classifier(model, inductive, device, unknown=unknown, page=page)
    classifier = Classifier.load(inputs.saved[0].path, device, model)
    classifier.inductive |= inductive
    classifier.unknown |= unknown
    classifier._reading = replace(classifier._reading, page=page or classifier._reading.page)
    return classifier


def label_photos(
    classifier: Classifier, inputs: Inputs, details: bool = False, with_examples: bool = False
) -> pd.DataFrame:
    """Fit, and give each photo's `path` and `checksum` with the columns of `Classifier.details`.

    The nearest example needs `details`. The column `given` says whose label is the user's own. `with_examples` adds
    the examples from other folders.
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
    table.loc[own.notna(), [name for name in numbers if name.endswith("_probability")]] = 0.0
    is_given = own.notna() | pd.Index(photos.pixels).isin(examples.number_by_pixels)
    table.attrs = vars(classifier._reading).copy()  # for the pictures of a review
    return table.assign(given=is_given, checksum=photos.checksums)


def suggest_photos(classifier: Classifier, inputs: Inputs, count: int) -> pd.DataFrame:
    """The `path` of each photo to label first, with an empty `label` and its `checksum`."""
    classifier._examples, given = _examples(classifier, inputs)
    classifier.classes_ = []
    with suppress(InputError):  # until it can label, it has no doubts to go by
        classifier._set(classifier._examples)
    files = [path for path in inputs.photos if os.path.realpath(path) not in given]
    photos = classifier._encode(files, skip_unreadable=True)
    chosen = photos.take(np.array(classifier._suggest(photos, count), int))
    if len(chosen) < count:
        notice(f"There are only {len(chosen)} distinct photos without a label.")
    table = pd.DataFrame({"path": chosen.paths, "label": "", "checksum": chosen.checksums}, dtype=object)
    table.attrs = vars(classifier._reading).copy()
    return table


def _examples(classifier: Classifier, inputs: Inputs) -> tuple[Examples, dict[str, tuple[str, str]]]:
    """All supports together. And by the real path of each file that the user labelled, its path and its label."""
    sources = [support for support in inputs.supports if isinstance(support, Source)]
    given = {os.path.realpath(f): (f, id_) for s in sources for f, id_ in zip(s.files, s.ids, strict=True)}
    classifier._reading = classifier._reading_of([*given, *inputs.photos], anew=not inputs.saved)
    examples, stated, turns = Examples(), inputs.stated, dict[str, int]()
    for support in inputs.supports:
        part = _encoded(classifier, support)
        by_pixels = pd.Series(part.labels, part.pictures.pixels).sort_index()
        turns |= by_pixels.groupby(by_pixels.to_numpy()).cumcount().to_dict()  # within its class and support
        examples = examples.joined(part)
    if len(examples.labels) > MAX_EXAMPLES:
        notice(f"Learning from {MAX_EXAMPLES} of the {len(examples.labels)} labelled photos. All keep their label.")
        examples = examples.take(np.argsort([turns[x] for x in examples.pictures.pixels], kind="stable")[:MAX_EXAMPLES])
    examples = examples.joined(Examples(stated=[*stated.ids], names=stated.names, descriptions=stated.descriptions))
    if len(inputs.supports) + bool(stated.ids) > 1:
        together = validation.label_warnings({*map(str, examples.labels + examples.stated)}, examples.names)
        for text in set(together).difference(*(source.warnings for source in sources)):
            warnings.warn(text, stacklevel=2)
    return examples, given


def _encoded(classifier: Classifier, source: Source | Saved) -> Examples:
    if isinstance(source, Saved):
        source.check(classifier._model)
        labels, stated = ([tidy(str(x)) for x in each] for each in (source.examples.labels, source.examples.stated))
        return replace(source.examples, labels=labels, stated=stated)
    rows = pd.Series(source.ids, source.files, dtype=object)
    if classifier.unknown and source.layout != "class folders":
        rows = rows[rows != UNKNOWN]
    pictures = classifier._encode(list(rows.index), skip_unreadable=True)
    labels = list(rows[pictures.paths])
    empty = sorted({*rows, *(tidy(folder.name) for folder in source.empty)} - {*labels})
    if empty and not classifier._model.reads_names:
        notice(f"No classes, as they hold no image that can be read: {listed(empty, 5)}. siglip can go by names alone.")
    stated = [*set(labels), *empty] if classifier._model.reads_names else []
    return Examples(pictures, labels, sorted(stated), source.names, source.descriptions)


def quality(classifier: Classifier, labelled: pd.DataFrame | None = None) -> str:
    """The leave-one-out accuracy and the classes that get confused.

    With the table of `label_photos`, also how many of its photos seem to be of no class.
    """
    table, text = classifier.leave_one_out(), "There is no estimate of accuracy until a class has 2 examples."
    if len(table):
        wrong = table[table["label"] != table["predicted"]]
        pairs = Counter(zip(wrong["label"], wrong["predicted"], strict=True)).most_common()
        confused = listed((f"{label} taken for {other} ({count})" for (label, other), count in pairs), 5)
        right = len(table) - len(wrong)
        text = f"Leave-one-out accuracy: {right / len(table):.0%} ({right} of {len(table)} examples)."
        text += f" Confused: {confused}." if pairs else ""
    if labelled is not None:
        outsiders = (labelled["outsider_probability"] > 0.5).sum()
        text += f" {outsiders} of the {len(labelled)} photos seem to be of none of the classes."
    return text
