"""From class names to word vectors."""

import re
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from fslib.datasets.classes import BUNDLED
from fslib.datasets.files import refuse_placeholder
from fslib.errors import InputError, listed

WIDTH = 100  # of the bundled vectors, and the width taken from a zip that holds several
# Words that say nothing of a picture: grammar, and what people call a class for want of a name.
EMPTY_WORDS = re.compile(
    r".|\d+|an|the|of|or|and|in|on|at|to|by|as|for|from|with|that|which|is|are|be|its|it|any|having|used|usually|"
    r"especially|various|class|cls|category|label|group|type|folder|dir|img|image|id|no|other|unknown|misc|untitled"
)
ADVICE = "Give their folders English names, or put a names.csv with the header id,name beside the class folders"


def candidates(name: str) -> list[list[list[str]]]:
    """For each chunk of a name, the ways to read it as words, best first: `iPod` is one word, `RedFox` two."""
    text = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    chunks = re.findall(r"[^\W\d_]+(?:-[^\W\d_]+)*", re.sub(r"['’][sS]\b", "", text))
    pieces = [re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", chunk) for chunk in chunks]
    return [[[chunk.lower()], piece.lower().split("-")] for chunk, piece in zip(chunks, pieces, strict=True)]


def all_words(texts: list[str]) -> set[str]:
    """Every word that resolving these texts might look up."""
    return {word for text in texts for readings in candidates(text) for words in readings for word in words}


def known_words(name: str, vectors: Mapping[str, np.ndarray]) -> list[str]:
    words = [word for whole, pieces in candidates(name) for word in (whole if whole[0] in vectors else pieces)]
    return [word for word in words if word in vectors and not EMPTY_WORDS.fullmatch(word)]


def resolve(classes: pd.DataFrame, words: str = "glove") -> tuple[pd.DataFrame, np.ndarray]:
    """How each class was resolved, and its unit vector: the mean over its names of the mean over their words.

    A class with no known word has the source `none` and a zero vector, which callers must not pass over.
    """
    vectors, width = _vectors(words, frozenset(all_words([*classes["names"], *classes["definition"]])))
    rows, matrix = [], np.zeros((len(classes), width), np.float32)
    for row, (names, definition) in enumerate(zip(classes["names"], classes["definition"], strict=True)):
        readings = {"name": names.split(","), "definition": [definition]}
        found = {how: [w for text in texts if (w := known_words(text, vectors))] for how, texts in readings.items()}
        source = next((how for how in found if found[how]), "none")
        if groups := found.get(source, []):
            mean = np.mean([np.mean([vectors[word] for word in group], 0) for group in groups], 0)
            matrix[row] = mean / np.linalg.norm(mean)
        rows.append((source, " | ".join(" + ".join(group) for group in groups)))
    table = classes[["id", "names"]].assign(source=[row[0] for row in rows], words=[row[1] for row in rows])
    return table, matrix


def nameless(table: pd.DataFrame) -> str:
    """A sentence on the classes that `resolve` found no word for. It is empty if there are none."""
    ids = table["id"][table["source"] == "none"]
    return f"No known word names {listed(map(repr, ids))}." if len(ids) else ""


def class_vectors(classes: pd.DataFrame, words: str = "glove") -> np.ndarray:
    """The vectors for training, which needs one for every class."""
    table, matrix = resolve(classes, words)
    if complaint := nameless(table):
        raise InputError(f"{complaint} {ADVICE}, or set `words` to a larger file of vectors.")
    return matrix


def _vectors(words: str, wanted: frozenset[str]) -> tuple[Mapping[str, np.ndarray], int]:
    if words == "glove":
        return _bundled(), WIDTH
    path = Path(words).expanduser()
    if not path.is_file():
        raise InputError(f"words must be `glove` or a file of word vectors, and there is no file {path}.")
    return _read(path, path.stat().st_mtime_ns, wanted)


@lru_cache(1)
def _bundled() -> dict[str, np.ndarray]:
    with np.load(BUNDLED / "words.npz") as content:
        matrix = content["codes"] * content["scales"][:, None]
        return dict(zip(content["words"].tobytes().decode().split("\n"), matrix, strict=True))


@lru_cache(4)
def _read(path: Path, modified: int, wanted: frozenset[str]) -> tuple[dict[str, np.ndarray], int]:
    """The wanted words of a GloVe, word2vec or fastText text file. A token may hold spaces."""
    refuse_placeholder(path)
    vectors, width = {}, 0
    try:
        for line in _lines(path):
            if not width and (fields := line.split()):
                is_header = len(fields) == 2 and all(field.isdigit() for field in fields)
                width = int(fields[1]) if is_header else len(fields) - 1
            if line.strip() and line.split(maxsplit=1)[0] in wanted:
                word, *values = line.strip().rsplit(maxsplit=width)
                vectors[word] = np.array(values, np.float32).reshape(width)
    except ValueError as error:
        raise InputError(f"{path} is not UTF-8 text with a word and its numbers on each line: {error}") from error
    if not vectors:
        raise InputError(f"{path} has a vector for none of the class names' words.")
    return vectors, width


def _lines(path: Path) -> Iterator[str]:
    with ExitStack() as stack:
        file: Path | zipfile.Path = path
        if zipfile.is_zipfile(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = sorted(archive.namelist(), key=lambda name: ("__MACOSX" in name, f".{WIDTH}d." not in name))
            file = zipfile.Path(archive, members[0])
        yield from stack.enter_context(file.open("r", encoding="utf-8-sig"))
