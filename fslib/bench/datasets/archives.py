"""Images inside pickles, and ready features. A reader returns None for a folder that is not its own."""

import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fslib.bench.datasets.classes import benchmarks
from fslib.bench.datasets.files import as_text, read_pickle, refuse_placeholder, tidy
from fslib.bench.datasets.images import Picture
from fslib.bench.datasets.source import PARTS, SPLITS, Source, part_of
from fslib.bench.datasets.tree import SEALED, STRUCTURED, TABLES, Folder
from fslib.errors import InputError, listed

Reader = Callable[[Path], Source | None]
READERS: list[Reader] = []


def reader(function: Reader) -> Reader:
    """Register a reader. They are tried in order, before the general rule for image files."""
    READERS.append(function)
    return function


def read(root: Folder) -> Source | None:
    """The first reading of a folder, or of one that it only wraps."""
    folder = root
    while not (source := next(filter(None, (reader(folder.path) for reader in READERS)), None)):
        if len(folder.folders) != 1 or folder.images:
            return None
        folder = folder.folders[0]
    source.left_out["beside the archives"] = root.all_images()
    others = [Path(file) for file in root.all_others() if file.lower().endswith(TABLES + STRUCTURED + SEALED)]
    source.note_unread(others, root)
    return source


def _by_part(folder: Path, pattern: str) -> dict[str, Path]:
    """The entries whose names match, by the part that stands in place of `{}`."""
    expression = re.compile(pattern.format(f"({'|'.join(PARTS)})"), re.IGNORECASE)
    found = {PARTS[match[1].lower()]: path for path in folder.iterdir() if (match := expression.fullmatch(path.name))}
    return {part: found[part] for part in SPLITS if part in found}


@reader
def ren_pickles(folder: Path) -> Source | None:
    """Ren's and learn2learn's `mini-imagenet-cache-*.pkl`."""
    source = Source("Ren pickles")
    for part, path in _by_part(folder, r"mini-imagenet-cache-{}\.pkl").items():
        images, classes = _fields(path, "image_data", "class_dict")
        for id_, rows in classes.items():
            source.add(part, [id_] * len(rows), map(images.__getitem__, rows))
    return source if source.ids else None


@reader
def metaoptnet_pickles(folder: Path) -> Source | None:
    """MetaOptNet's pickles."""
    source = Source("MetaOptNet pickles")
    for part, path in _by_part(folder, r"miniImageNet_category_split_(?:train_phase_(?=train))?{}\.pickle").items():
        images, labels, numbers = _fields(path, "data", "labels", "catname2label")
        ids = {number: id_ for id_, number in numbers.items()}
        source.add(part, [ids[label] for label in labels], images)
    for path in sorted(folder.glob("*_train_phase_[vt][ae]*.pickle")):
        source.notes.append(f"{path.name} holds further images of the training classes, and was not read.")
    return source if source.ids else None


@reader
def tiered_archives(folder: Path) -> Source | None:
    """tiered-ImageNet's `*_labels.pkl`, each beside a pickle of PNGs or an array in BGR order."""
    source = Source("tiered archives")
    known = benchmarks().query("dataset == 'tiered-imagenet'")
    for part, path in _by_part(folder, r"(?:tiered-imagenet-)?{}_labels\.pkl").items():
        content = read_pickle(path)
        if "label_specific" in content:
            labels, names = _fields(path, "label_specific", "label_specific_str")
            ids = dict(known[known["split"] == part][["names", "id"]].to_numpy())
            classes = [ids.get(as_text(name), as_text(name)) for name in names]
            source.add(part, [classes[label] for label in labels], _tiered_images(path))
        else:  # bare numbers say nothing of the classes' names
            source.add(part, [f"{part}_{label}" for label in _fields(path, "labels")[0]], _tiered_images(path))
    return source if source.ids else None


def _tiered_images(labels: Path) -> Iterator[Picture]:
    """One split's images, loaded only when their turn comes."""
    pngs, array = (labels.with_name(labels.name.replace("labels.pkl", end)) for end in ("images_png.pkl", "images.npz"))
    if pngs.exists():
        yield from map(bytes, read_pickle(pngs))
    elif array.exists():
        refuse_placeholder(array)
        yield from np.load(array)["images"][..., ::-1]
    else:
        raise InputError(f"{labels} needs {pngs.name} or {array.name} beside it.")


@reader
def cifar_pickles(folder: Path) -> Source | None:
    """torchvision's `cifar-100-python` and `cifar-10-batches-py`, or the folder that holds one."""
    source = Source("CIFAR pickles")
    for root in (folder, folder / "cifar-100-python", folder / "cifar-10-batches-py"):
        if (root / "meta").is_file():
            prefix, meta, batches = "fine_", "meta", ["train", "test"]
        elif (root / "batches.meta").is_file():
            prefix, meta, batches = ("", "batches.meta", [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"])
        else:
            continue
        names = [as_text(name) for name in _fields(root / meta, f"{prefix}label_names")[0]]
        for batch in batches:
            images, labels = _fields(root / batch, "data", f"{prefix}labels")
            pictures = images.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            source.add("test" if "test" in batch else "train", [names[label] for label in labels], pictures)
        return source
    return None


def _fields(path: Path, *keys: str) -> list[Any]:
    content = read_pickle(path)
    if not isinstance(content, dict) or not content.keys() >= set(keys):
        raise InputError(f"{path} should hold a dictionary with {', '.join(keys)}.")
    return [content[key] for key in keys]


def ready_features(path: Path) -> Source:
    """An .npz file with the arrays `features`, `labels` and optionally `split`."""
    arrays = _arrays(path)
    features = arrays["features"]
    if features.ndim != 2 or not features.size or features.dtype.kind not in "buif":
        raise InputError(f"{path}: features must be numbers of shape (N, D), not {features.dtype} {features.shape}.")
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(features, np.float32)
    if len(broken := np.flatnonzero(~np.isfinite(features).all(1))):
        raise InputError(f"{path}: features has NaN or infinity in {len(broken)} rows: {listed(broken, 5)}.")

    texts = {}
    for name in arrays.keys() - {"features"}:
        array = arrays[name]
        if array.shape not in ((len(features),), (len(features), 1)):
            raise InputError(f"{path}: {name} must have shape ({len(features)},) to match features, not {array.shape}.")
        if array.dtype.kind == "f" and not (array == array.round()).all():
            raise InputError(f"{path}: {name} must hold names or whole numbers, but has fractions or NaN.")
        array = array.astype(np.int64) if array.dtype.kind == "f" else array
        texts[name] = [tidy(as_text(value)) for value in array.ravel().tolist()]
        if "" in texts[name]:
            raise InputError(f"{path}: {name} is empty in row {texts[name].index('')}.")
    parts = {text: part_of(text) for text in set(texts.get("split", []))}
    if wrong := sorted(text for text in parts if not parts[text]):
        raise InputError(f"{path}: split must say {listed(SPLITS)}, not {listed(map(repr, wrong), 3)}.")
    given = [parts[text] for text in texts["split"]] if parts else [""] * len(features)
    return Source("ready features", texts["labels"], given, features=features)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    refuse_placeholder(path)
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .npz file. Write it with np.savez(path, features=..., labels=...).")
    with np.load(path, allow_pickle=False) as content:
        held = set(content.files)
        if not {"features", "labels"} <= held:
            raise InputError(
                f"{path} needs the arrays features and labels, but holds {listed(sorted(held)) or 'none'}."
            )
        if lookalikes := [name for name in held - {"split"} if "split" in name or part_of(name)]:
            raise InputError(f"{path} holds {listed(lookalikes)}. Only an array called split can give the split.")
        try:
            return {name: content[name] for name in held & {"features", "labels", "split"}}
        except ValueError as error:
            raise InputError(
                f"Can't load {path}: {error}. Pickled objects are not loaded, so save text as np.array(x, dtype=str)."
            ) from error
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is damaged: {error}") from error
