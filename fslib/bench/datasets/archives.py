"""Images inside pickles and .npz files, and ready features."""

import pickle
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fslib.bench import store
from fslib.bench.datasets.classes import benchmarks
from fslib.bench.datasets.files import tidy
from fslib.bench.datasets.source import (
    FEATURES,
    SPLIT_WORDS,
    SPLITS,
    Row,
    Source,
    rank,
    split_of,
    stated_split,
    table_of,
    words_of,
)
from fslib.bench.datasets.tree import ARRAYS, DATA, Folder
from fslib.errors import InputError, listed

NOT_DATA = "A download may have been cut short, or be a web page or a Git LFS pointer."
LABEL_WORDS = {"label", "labels", "y", "target", "targets"}
NAMES = ("catname2label", "class_to_idx", "label_names", "class_names")  # by name, or in the order of their numbers
NUMPY_PARTS = {"_reconstruct", "_frombuffer", "scalar", "ndarray", "dtype"}
SAFE_GLOBALS = {
    **dict.fromkeys(["numpy", "numpy._core.multiarray", "numpy._core.numeric"], NUMPY_PARTS),
    **dict.fromkeys(["builtins", "__builtin__"], {"list", "dict", "set", "frozenset", "tuple", "bytearray"}),
    "collections": {"OrderedDict", "defaultdict"},
    "_codecs": {"encode"},  # how pickle protocol 2 writes bytes
}


def read(root: Folder) -> Source | None:
    """The archives in a folder, or in one that it only wraps. None if there are none."""
    for folder in root.walk():
        source = Source("tiered archives", table_of(_tiered(folder.path)))
        source = Source("CIFAR pickles", table_of(_cifar(folder.path))) if source.table.empty else source
        used: list[Path] = []
        if source.table.empty:
            source, used = _in_folder(folder, is_alone=not root.all_images())
        if not source.table.empty:
            others = [Path(file) for file in root.all_others() if file.lower().endswith(DATA + ARRAYS * bool(used))]
            source.notes += root.notes_on_unread([path for path in others if path not in used])
            source.left_out["beside the archives"] = root.all_images()
            return source
        if len(folder.folders) != 1 or folder.images:
            break
    return None


def read_file(path: Path) -> Source:
    content = _content(path)
    return _ready_features(path, content) if "features" in content else _source({path: list(_rows(path, content))})


def _in_folder(folder: Folder, is_alone: bool) -> tuple[Source, list[Path]]:
    """The files of arrays in a folder. Beside image files, only those count whose names speak of a split."""
    paths = [path for path in map(Path, folder.others) if path.suffix.lower() in ARRAYS]
    named = [path for path in paths if split_of(path.stem)]  # which MetaOptNet's train_phase_val doesn't
    found, errors = {}, []
    for path in sorted(named or paths * is_alone, key=lambda path: rank(split_of(path.stem))):
        try:
            found[path] = list(_rows(path, _content(path)))
        except InputError as error:
            errors.append(error)
    if errors and (named if found else is_alone):
        raise errors[0]
    return _source(found), list(found)


def _source(files: dict[Path, list[Row]]) -> Source:
    source = Source(f"the arrays in {listed((path.name for path in files), 3)}")
    source.table = table = table_of(row for rows in files.values() for row in rows)
    trained = set(table["label"][table["split"] == "train"])
    for split in ("val", "test"):
        own = set(table["label"][rows := table["split"] == split])
        if len(files) > 1 and own < trained and len(own) > 1 and own == set(map(str, range(len(own)))):
            table.loc[rows, "label"] = f"{split}_" + table["label"][rows]
            source.notes.append(f"{split} numbers fewer classes than train from 0, so they are classes of their own.")
    return source


def _rows(path: Path, content: dict[str, Any]) -> Iterator[Row]:
    """Each array of images with its labels. The names of the arrays, or else that of the file, may give a split."""
    stacks = {key: x for key, x in content.items() if isinstance(x, np.ndarray) and x.ndim in (3, 4)}
    if not stacks or len(set(map(split_of, stacks))) < len(stacks):
        raise InputError(f"{path} should hold one array of images and one of labels, not {listed(content) or 'this'}.")
    for key, images in stacks.items():
        own = {name: x for name, x in content.items() if split_of(name) == split_of(key) and name != key}
        splits = _splits(path, content, len(images), split_of(key) or split_of(path.stem))
        if isinstance(rows := own.get("class_dict"), dict):  # Ren's: the rows of each class
            yield from ((images[row], label, splits[row]) for label in rows for row in rows[label])
        else:
            yield from zip(images, _labels(path, own, content, len(images)), splits, strict=True)


def _labels(path: Path, own: dict[str, Any], content: dict[str, Any], count: int) -> list[str]:
    """The one list that is as long as the images, under the classes' names where the file has those."""
    lists = [key for key, x in own.items() if isinstance(x, list) or getattr(x, "ndim", 0) in (1, 2)]
    lists = [key for key in lists if len(own[key]) == count and key not in (*NAMES, "split")]
    lists = [key for key in lists if LABEL_WORDS & set(words_of(key))] or lists
    if len(lists) != 1:
        raise InputError(f"{path} has {count} images, and needs one list of as many labels among {listed(own)}.")
    values = np.asarray(own[lists[0]])
    if values.ndim == 2 and values.shape[1] > 1 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)  # one-hot
    names = next((content[key] for key in NAMES if key in content), ())
    pairs = ((number, name) for name, number in names.items()) if isinstance(names, dict) else enumerate(names)
    name_of = {str(number): _text(name) for number, name in pairs}
    return [name_of.get(label, label) for label in _column(path, lists[0], values, count)]


def _column(path: Path, name: str, array: np.ndarray, count: int) -> list[str]:
    if array.shape not in ((count,), (count, 1)):
        raise InputError(f"{path}: {name} must have shape ({count},), with one value for each row, not {array.shape}.")
    texts = [tidy(_text(value)) for value in (array.astype(int) if array.dtype.kind == "f" else array).flat]
    if "" in texts or (array.dtype.kind == "f" and (array % 1).any()):
        raise InputError(f"{path}: {name} must hold a name or a whole number in every row.")
    return texts


def _splits(path: Path, content: dict[str, Any], count: int, default: str) -> list[str]:
    """A split that is stated in any other way is refused, since passing over it would train on what it holds out."""
    stacks = {split_of(key) for key, x in content.items() if getattr(x, "ndim", 0) > 2}
    if others := [key for key in content.keys() - {"split"} if "split" in key or split_of(key) not in {"", *stacks}]:
        raise InputError(f"{path} should hold its split as one array called split, not as {listed(sorted(others))}.")
    if "split" not in content:
        return [default] * count
    given = _column(path, "split", np.asarray(content["split"]), count)
    splits = {text: stated_split(text, str(path)) for text in set(given)}
    return [splits[text] for text in given]


def _tiered(folder: Path) -> Iterator[Row]:
    """`*_labels.pkl`, each beside its images. Those are large, so only one split's are in memory at a time."""
    loaded: dict[Path, Any] = {}

    def image(path: Path, count: int, row: int) -> Any:
        if path not in loaded:
            loaded.clear()
            loaded[path] = _tiered_images(path)
        if len(loaded[path]) != count:
            raise InputError(f"{path} has {count} labels for {len(loaded[path])} images.")
        return loaded[path][row] if isinstance(loaded[path], np.ndarray) else bytes(loaded[path][row])

    for split, path in _by_split(folder, r"(?:tiered-imagenet-)?{}_labels\.pkl"):
        if "label_specific" in _read_pickle(path):
            numbers, names = _fields(path, "label_specific", "label_specific_str")
            ids = dict(benchmarks().query("dataset == 'tiered-imagenet' and split == @split")[["names", "id"]].values)
            labels = [ids.get(name, name) for name in (_text(names[number]) for number in numbers)]
        else:  # bare numbers say nothing of the classes' names
            labels = [f"{split}_{number}" for number in _fields(path, "labels")[0]]
        yield from ((partial(image, path, len(labels), row), label, split) for row, label in enumerate(labels))


def _tiered_images(labels: Path) -> Any:
    pngs, array = (labels.with_name(labels.name.replace("labels.pkl", end)) for end in ("images_png.pkl", "images.npz"))
    if not pngs.exists() and not array.exists():
        raise InputError(f"{labels} needs {pngs.name} or {array.name} beside it.")
    return list(_read_pickle(pngs)) if pngs.exists() else _fields(array, "images")[0][..., ::-1]  # from BGR


def _cifar(folder: Path) -> Iterator[Row]:
    """torchvision's `cifar-100-python` or `cifar-10-batches-py`, or the folder that holds one."""
    for root in (folder, folder / "cifar-100-python", folder / "cifar-10-batches-py"):
        for meta, prefix in (("meta", "fine_"), ("batches.meta", "")):
            if (root / meta).is_file():
                names = _fields(root / meta, f"{prefix}label_names")[0]
                for batch in ["train", "test"] if prefix else [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]:
                    planes, labels = _fields(root / batch, "data", f"{prefix}labels")
                    images = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
                    yield from rows_of(images, [names[label] for label in labels], split_of(batch) or "train")
                return


def rows_of(images: np.ndarray, labels: Sequence[Any], split: str) -> Iterator[Row]:
    if len(images) != len(labels):
        raise InputError(f"The {split} split has {len(labels)} labels for {len(images)} images.")
    return ((image, _text(label), split) for image, label in zip(images, labels, strict=True))


def _ready_features(path: Path, arrays: dict[str, Any]) -> Source:
    """The arrays `features`, `labels` and optionally `split`."""
    if "labels" not in arrays:
        raise InputError(f"{path} should hold features, labels and optionally split, not {listed(sorted(arrays))}.")
    features = np.asarray(arrays["features"])
    if features.ndim != 2 or not features.size or features.dtype.kind not in "buif":
        raise InputError(f"{path}: features must be numbers of shape (N, D), not {features.dtype} {features.shape}.")
    features = np.ascontiguousarray(features, np.float32)
    if len(broken := np.flatnonzero(~np.isfinite(features).all(1))):
        raise InputError(f"{path}: features has NaN or infinity in {len(broken)} rows: {listed(broken, 5)}.")
    labels = _column(path, "labels", np.asarray(arrays["labels"]), len(features))
    return Source(FEATURES, table_of(zip(features, labels, _splits(path, arrays, len(features), "train"), strict=True)))


def _content(path: Path) -> dict[str, Any]:
    """What an .npz file or a pickle holds, by name. A pickle may hold a pair of images and labels."""
    if path.suffix.lower() != ".npz":
        content = _read_pickle(path)
        if isinstance(content, tuple | list) and len(content) == 2:
            return dict(zip(("images", "labels"), content, strict=True))
        return content if isinstance(content, dict) else {}
    try:
        with path.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
    except store.DAMAGE as error:
        raise InputError(f"Can't load {path}: {error} Text needs dtype=str. {NOT_DATA}") from error


def _by_split(folder: Path, pattern: str) -> list[tuple[str, Path]]:
    """The files whose names match, with the split that stands in place of `{}`. Training comes first."""
    expression = re.compile(pattern.format(f"({'|'.join(SPLIT_WORDS)})"), re.IGNORECASE)
    found = {split_of(match[1]): path for path in folder.iterdir() if (match := expression.fullmatch(path.name))}
    return [(split, found[split]) for split in SPLITS if split in found]


def _fields(path: Path, *keys: str) -> list[Any]:
    if not (content := _content(path)).keys() >= set(keys):
        raise InputError(f"{path} should hold a dictionary with {', '.join(keys)}.")
    return [content[key] for key in keys]


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if name not in SAFE_GLOBALS.get(module, ()):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only arrays and containers are loaded.")
        return super().find_class(module, name)


def _read_pickle(path: Path) -> Any:
    """A pickle of arrays and containers, with text keys. Anything else is refused, not executed."""
    try:
        with path.open("rb") as file:
            return _text_keys(_DataUnpickler(file, encoding="latin1").load())
    except (pickle.UnpicklingError, EOFError, ValueError) as error:
        raise InputError(f"Can't load {path}: {error} {NOT_DATA}") from error


def _text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _text_keys(value: Any) -> Any:
    return {_text(key): _text_keys(item) for key, item in value.items()} if isinstance(value, dict) else value
