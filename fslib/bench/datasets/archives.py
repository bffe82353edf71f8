"""Images inside the pickles that benchmarks come in, and ready features in an .npz file."""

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
from fslib.bench.datasets.source import FEATURES, SPLIT_WORDS, SPLITS, Row, Source, split_of, table_of
from fslib.bench.datasets.tree import DATA, Folder
from fslib.errors import InputError, listed

NOT_DATA = "A download may have been cut short, or be a web page or a Git LFS pointer."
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
        for layout, reader in READERS.items():
            if rows := list(reader(folder.path)):
                # MetaOptNet's train_phase_val and train_phase_test hold further images of the training classes.
                unread = [f for f in root.all_others() if f.lower().endswith((*DATA, "e_val.pickle", "e_test.pickle"))]
                source = Source(layout, table_of(rows), notes=root.notes_on_unread(list(map(Path, unread))))
                source.left_out["beside the archives"] = root.all_images()
                return source
        if len(folder.folders) != 1 or folder.images:
            break
    return None


def _ren(folder: Path) -> Iterator[Row]:
    for split, path in _by_split(folder, r"mini-imagenet-cache-{}\.pkl"):
        images, classes = _fields(path, "image_data", "class_dict")
        yield from ((images[row], label, split) for label, rows in classes.items() for row in rows)


def _metaoptnet(folder: Path) -> Iterator[Row]:
    for split, path in _by_split(folder, r"miniImageNet_category_split_(?:train_phase_(?=train))?{}\.pickle"):
        images, labels, numbers = _fields(path, "data", "labels", "catname2label")
        names = {number: name for name, number in numbers.items()}
        yield from rows_of(images, [names[label] for label in labels], split)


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
    return list(_read_pickle(pngs)) if pngs.exists() else _read_npz(array, "images")["images"][..., ::-1]  # from BGR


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


READERS = {"Ren pickles": _ren, "MetaOptNet pickles": _metaoptnet, "tiered archives": _tiered, "CIFAR pickles": _cifar}


def rows_of(images: np.ndarray, labels: Sequence[Any], split: str) -> Iterator[Row]:
    if len(images) != len(labels):
        raise InputError(f"The {split} split has {len(labels)} labels for {len(images)} images.")
    return ((image, _text(label), split) for image, label in zip(images, labels, strict=True))


def ready_features(path: Path) -> Source:
    """An .npz file with the arrays `features`, `labels` and optionally `split`."""
    arrays = _read_npz(path, "features", "labels")
    features = arrays["features"]
    if features.ndim != 2 or not features.size or features.dtype.kind not in "buif":
        raise InputError(f"{path}: features must be numbers of shape (N, D), not {features.dtype} {features.shape}.")
    features = np.ascontiguousarray(features, np.float32)
    if len(broken := np.flatnonzero(~np.isfinite(features).all(1))):
        raise InputError(f"{path}: features has NaN or infinity in {len(broken)} rows: {listed(broken, 5)}.")

    def column(name: str) -> list[str]:
        array = arrays[name]
        if array.shape not in ((len(features),), (len(features), 1)):
            raise InputError(f"{path}: {name} must have shape ({len(features)},) to match features, not {array.shape}.")
        texts = [tidy(_text(value)) for value in (array.astype(int) if array.dtype.kind == "f" else array).flat]
        if "" in texts or (array.dtype.kind == "f" and (array % 1).any()):
            raise InputError(f"{path}: {name} must hold a name or a whole number in every row.")
        return texts

    given = column("split") if "split" in arrays else ["train"] * len(features)
    splits = {text: split_of(text) for text in set(given)}
    if wrong := sorted(text for text in splits if not splits[text]):
        raise InputError(f"{path}: split must say {listed(SPLITS)}, not {listed(map(repr, wrong), 3)}.")
    return Source(FEATURES, table_of(zip(features, column("labels"), map(splits.__getitem__, given), strict=True)))


def _read_npz(path: Path, *names: str) -> dict[str, np.ndarray]:
    """The named arrays, and `split` if there is one."""
    try:
        with np.load(path, allow_pickle=False) as content:
            held, arrays = set(content), {name: content[name] for name in (*names, "split") if name in content}
    except store.DAMAGE as error:
        raise InputError(f"Can't load {path}: {error} Text needs dtype=str. {NOT_DATA}") from error
    if not held >= set(names) or any("split" in name or split_of(name) for name in held - {"split"}):
        raise InputError(f"{path} should hold {listed(names)} and optionally split, not {listed(sorted(held))}.")
    return arrays


def _by_split(folder: Path, pattern: str) -> list[tuple[str, Path]]:
    """The files whose names match, with the split that stands in place of `{}`. Training comes first."""
    expression = re.compile(pattern.format(f"({'|'.join(SPLIT_WORDS)})"), re.IGNORECASE)
    found = {split_of(match[1]): path for path in folder.iterdir() if (match := expression.fullmatch(path.name))}
    return [(split, found[split]) for split in SPLITS if split in found]


def _fields(path: Path, *keys: str) -> list[Any]:
    content = _read_pickle(path)
    if not isinstance(content, dict) or not content.keys() >= set(keys):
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
