"""From class names to unit vectors: by word vectors, by a sentence encoder, or from a table with a row a class."""

import hashlib
import re
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fslib.bench import store
from fslib.bench.datasets import glove
from fslib.bench.datasets.files import read_rows, tidy
from fslib.errors import InputError, listed, unknown

ENCODERS = {"minilm": "sentence-transformers/all-MiniLM-L6-v2"}
FILE_ENDINGS = (".csv", ".tsv", ".txt", ".vec", ".zip", ".gz", ".bin")
ADVICE = "To give other names, put a names.csv with the header id,name beside the class folders"


def resolve(classes: pd.DataFrame, words: str = "glove", mean_pooled: bool = False) -> tuple[pd.DataFrame, np.ndarray]:
    """How each class was resolved, and its unit vector.

    The table has the columns id, names, source, words and same_as, which is another class with the same vector.
    A class that has no vector has the source `none` and zeros, which callers must not pass over.
    `mean_pooled` overrules a sentence encoder's own pooling, as models of format 1 need.
    """
    readings, matrix = _read(classes, words, mean_pooled)
    table = classes[["id", "names"]].assign(source=[each[0] for each in readings], words=[each[1] for each in readings])
    firsts = table["id"].groupby(np.array([hash(row.tobytes()) for row in matrix])).transform("first")
    table["same_as"] = firsts.where((firsts != table["id"]) & matrix.any(1), "")
    matrix = np.stack([vector / (np.linalg.norm(vector) or 1) for vector in matrix])
    return table, matrix.astype(np.float32)


def _read(classes: pd.DataFrame, words: str, mean_pooled: bool = False) -> tuple[glove.Readings, np.ndarray]:
    path = Path(words).expanduser()
    if words == "glove":
        return glove.vectors(classes, None)
    if words in ENCODERS:
        return _from_sentences(classes, ENCODERS[words], mean_pooled)
    if path.is_file():
        return _from_table(classes, path) if path.suffix.lower() in (".csv", ".tsv") else glove.vectors(classes, path)
    if words.lower().endswith(FILE_ENDINGS) and not path.is_dir():
        raise InputError(f"words names a file of vectors, but there is no file {path}.")
    if path.is_dir() or re.fullmatch(r"\w[\w.-]*/[\w.-]+", words):
        return _from_sentences(classes, str(path.resolve()) if path.is_dir() else words, mean_pooled)
    choices = unknown("words", words, ["glove", *ENCODERS])
    raise InputError(f"{choices} Or give a file of vectors, or a sentence encoder's hub id (owner/name) or folder.")


def digest(classes: pd.DataFrame, words: str) -> str:
    """What stands for the vectors in an identity. Their own last bits differ from one processor to the next."""
    readings, matrix = _read(classes, words)
    if readings[0][0] != "sentence":
        return store.digest(matrix.tobytes())  # before their lengths are divided out
    files = [] if words in ENCODERS else sorted(Path(words).expanduser().glob("*"))
    encoder = [file_digest(str(file)) for file in files] or ENCODERS.get(words, words)
    means = _read(classes, words, mean_pooled=True)[1]
    pooling = [] if means.shape == matrix.shape and np.allclose(means, matrix, atol=1e-5) else ["own pooling"]
    return store.digest([encoder, readings, list(classes["split"]), *pooling])


def wrong_order(count: int) -> np.ndarray:
    """For the control `wrong-names`: whose name each class gets, along a fixed random ring of the classes."""
    ring = np.random.default_rng(0).permutation(count)
    return np.roll(ring, 1)[ring.argsort()]


def nameless(table: pd.DataFrame, words: str = "glove") -> str:
    """Why the vectors that `resolve` gave can't be trusted to tell these classes apart. It is empty if they can."""
    return " ".join(filter(None, [_missing(table, words), _alike(table)]))


def class_vectors(classes: pd.DataFrame, words: str = "glove", mean_pooled: bool = False) -> np.ndarray:
    """The vectors for training, which needs one for every class."""
    table, matrix = resolve(classes, words, mean_pooled)
    if missing := _missing(table, words):
        raise InputError(f"{missing} Set words=minilm, which reads any name, or give a file that has them. {ADVICE}.")
    if alike := _alike(table):
        warnings.warn(f"{alike} Only their images can tell them apart. {ADVICE}.", stacklevel=2)
    return matrix


def _missing(table: pd.DataFrame, words: str) -> str:
    ids = listed(map(repr, table["id"][table["source"] == "none"]))
    if words == "glove":
        return ids and f"No known word names {ids}: the bundled words lack them."
    return ids and f"{words} has no vector for {ids}."


def _alike(table: pd.DataFrame) -> str:
    twins = table[table["same_as"] != ""]
    pairs = listed(f"{first!r} and {second!r}" for first, second in zip(twins["same_as"], twins["id"], strict=True))
    return pairs and f"These classes have the same vector: {pairs}."


def _from_sentences(classes: pd.DataFrame, model: str, mean_pooled: bool) -> tuple[glove.Readings, np.ndarray]:
    """Sentence vectors share a large common part, so they are centred on the training classes."""
    names = [re.sub(r"^\d+[._](?=\D)", "", name).replace("_", " ") for name in classes["names"]]
    pairs = zip(names, classes["definition"], strict=True)
    texts = tuple(f"{name}: {definition}" if definition else name for name, definition in pairs)
    distinct = sorted(set(texts))
    own, means = _encode(model, tuple(distinct))
    matrix = (means if mean_pooled else own)[pd.Index(distinct).get_indexer(pd.Index(texts))]
    training = matrix[(classes["split"] == "train").to_numpy()] if "split" in classes else matrix
    basis = training if len(training) else matrix
    if len(np.unique(basis, axis=0)) > 1:  # a single vector would be centred to nothing
        matrix = matrix - basis.mean(0)
    return [("sentence", text) for text in texts], matrix


@lru_cache(8)
def _encode(model: str, texts: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each text's unit vector as the encoder's own configuration pools it, and as the mean of its tokens."""
    import torch
    from torch.nn.functional import normalize

    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise InputError(f'{model} needs an extra. In the fslib folder: pip install ".[pretrained]"') from error
    with torch.random.fork_rng(devices=[]):  # loading draws random numbers
        try:
            encoder = SentenceTransformer(model, device="cpu").float()
            is_static = type(encoder[0]).__name__ == "StaticEmbedding"  # it pools by the mean, and gives nothing else
            outputs: Any = encoder.encode(list(texts), output_value="sentence_embedding" if is_static else None)
        except Exception as error:  # the library has no one type for a model that is missing or of another kind
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"Can't use {model} as a sentence encoder: {cause}") from error
    if is_static:
        own = means = torch.from_numpy(outputs)
    else:
        own = torch.stack([each["sentence_embedding"] for each in outputs])
        means = torch.stack([each["token_embeddings"][each["attention_mask"].bool()].mean(0) for each in outputs])
    return normalize(own).numpy(), normalize(means).numpy()


def _from_table(classes: pd.DataFrame, path: Path) -> tuple[glove.Readings, np.ndarray]:
    """Rows of a class's id and its numbers. Rows for other classes are passed over, as is all above the header."""
    rows = read_rows(path)
    header = next((line for line, row in rows.items() if row[0].lower() == "id"), 0)
    ids = [tidy(id_) for id_ in classes["id"]]
    wanted = set(ids)
    rows = {line: row for line, row in rows.items() if line > header and tidy(row[0]) in wanted}
    if not rows:
        raise InputError(f"{path} has no row that starts with a class's id, such as {ids[0]!r}, followed by numbers.")
    width = max(column for row in rows.values() for column, cell in enumerate(row) if cell)
    # 0,5 and 1,25 show that commas are decimal marks, while 1,250 alone could be either.
    has_decimal_commas = any(re.fullmatch(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))", c) for r in rows.values() for c in r[1:])

    vectors: dict[str, np.ndarray] = {}
    for line, (id_, *cells) in rows.items():
        cells = (cells + [""] * width)[:width]
        texts = [cell.replace(",", ".") for cell in cells] if has_decimal_commas else cells
        vector = np.asarray(pd.to_numeric(texts, errors="coerce"), np.float32)
        if not np.isfinite(vector).all():
            wrong = cells[np.isfinite(vector).argmin()]
            raise InputError(f"{path}, line {line}: {id_!r} needs {width} plain numbers, and {wrong!r} is not one.")
        if not vector.any():
            raise InputError(f"{path}, line {line}: {id_!r} needs a number other than 0.")
        if not np.array_equal(vectors.setdefault(tidy(id_), vector), vector):
            raise InputError(f"{path}, line {line}: {id_!r} has a second, different row. Keep one.")
    readings = [("table", id_) if id_ in vectors else ("none", "") for id_ in ids]
    return readings, np.stack([vectors.get(id_, np.zeros(width, np.float32)) for id_ in ids])


def file_digest(words: str) -> str:
    """The digest of a file of vectors. It is empty where `words` names no file."""
    path = Path(words).expanduser()
    if words in ("glove", *ENCODERS) or not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:10]
