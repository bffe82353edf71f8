"""Class vectors as means of word vectors: the bundled GloVe, or a GloVe, word2vec or fastText text file."""

import gzip
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from fslib.bench.datasets.classes import BUNDLED
from fslib.bench.datasets.files import tidy
from fslib.errors import InputError

WIDTH = 100  # of the bundled vectors, and the width taken from a zip that holds several
# Words that say nothing of a picture: grammar, and what people call a class for want of a name.
EMPTY_WORDS = re.compile(
    r"[a-z]|\d+|an|the|of|or|and|in|on|at|to|by|as|for|from|with|that|which|is|are|be|its|it|any|having|used|usually|"
    r"especially|various|class|cls|category|label|group|type|folder|dir|img|image|id|no|other|unknown|misc|untitled",
    re.IGNORECASE,
)

Readings = list[tuple[str, str]]  # for each class, what its vector came from and the words that were read


def vectors(classes: pd.DataFrame, path: Path | None) -> tuple[Readings, np.ndarray]:
    """For each class, the mean over its names of the mean over their words. Its definition is the fallback."""
    if path is None:
        known = _bundled()
    else:
        texts = [name for names in classes["names"] for name in names.split(",")] + list(classes["definition"])
        known = _read(path.resolve(), path.stat().st_mtime_ns, frozenset(all_words(texts)))
    readings, matrix = [], np.zeros((len(classes), len(next(iter(known.values())))), np.float32)
    for row, (names, definition) in enumerate(zip(classes["names"], classes["definition"], strict=True)):
        source, groups = "name", [_known_words(name, known) for name in names.split(",")]
        if not any(groups):
            source, groups = "definition", [_known_words(definition, known)]
        groups = [group for group in groups if group]
        if groups:
            matrix[row] = np.mean([np.mean([known[word] for word in group], 0) for group in groups], 0)
        readings.append((source if groups else "none", " | ".join(" + ".join(group) for group in groups)))
    return readings, matrix


def all_words(texts: list[str]) -> set[str]:
    """Every word that resolving these texts might look up."""
    chunks = [chunk for text in texts for chunk in _chunks(text)]
    words = [*map(_joined, texts), *chunks, *(piece for chunk in chunks for piece in _pieces(chunk))]
    return {spelling for word in words for spelling in _spellings(word)}


def _known_words(name: str, known: Mapping[str, np.ndarray]) -> list[str]:
    """A name's words, each as long as the vocabulary allows: `iPod` is one word, `RedFox` two."""

    def look_up(word: str) -> list[str]:
        return [spelling for spelling in _spellings(word) if spelling in known][:1]

    words = look_up(_joined(name))
    if not words:
        for chunk in _chunks(name):
            words += look_up(chunk) or [word for piece in _pieces(chunk) for word in look_up(piece)]
    return [word for word in words if not EMPTY_WORDS.fullmatch(word)]


def _spellings(word: str) -> list[str]:
    """As typed, in lower case, and only then without accents."""
    bare = "".join(letter for letter in unicodedata.normalize("NFKD", word) if not unicodedata.combining(letter))
    return [word, word.lower(), bare.lower()]


def _joined(name: str) -> str:
    """A name as vector files spell a phrase."""
    return tidy(name).replace(" ", "_")


def _chunks(name: str) -> list[str]:
    """The runs of letters, with their marks and inner hyphens."""
    name = re.sub(r"['’][sS]\b", "", tidy(name))
    letters = "".join(sign if sign == "-" or unicodedata.category(sign)[0] in "LM" else " " for sign in name)
    return re.findall(r"[^ -]+(?:-[^ -]+)*", letters)


def _pieces(chunk: str) -> list[str]:
    return re.split(r"-|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", chunk)


@lru_cache(1)
def _bundled() -> dict[str, np.ndarray]:
    with np.load(BUNDLED / "words.npz") as content:
        matrix = content["codes"] * content["scales"][:, None]
        return dict(zip(content["words"].tobytes().decode().split("\n"), matrix, strict=True))


@lru_cache(4)
def _read(path: Path, modified: int, wanted: frozenset[str]) -> dict[str, np.ndarray]:
    """The wanted words of a text file. A token may hold spaces."""
    found, width = {}, 0
    try:
        for line in _lines(path):
            if not width and (fields := line.split()):
                is_header = len(fields) == 2 and all(field.isdigit() for field in fields)
                width = int(fields[1]) if is_header else len(fields) - 1
            if line.strip() and tidy(line.split(maxsplit=1)[0]) in wanted:
                word, *values = line.strip().rsplit(maxsplit=width)
                found[tidy(word)] = np.array(values, np.float32).reshape(width)
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        advice = "Of binary vectors (.bin), fetch the text form (.vec or .txt)"
        raise InputError(f"{path} should be UTF-8, with a word and its numbers a line. {advice}: {error}") from error
    if not found:
        raise InputError(f"{path} has a vector for none of the class names' words.")
    if not np.isfinite(list(found.values())).all():
        raise InputError(f"{path} holds NaN or infinity in place of a number.")
    return found


def _lines(path: Path) -> Iterator[str]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            best = min(archive.namelist(), key=lambda name: ("__MACOSX" in name, f".{WIDTH}d." not in name))
            yield from zipfile.Path(archive, best).open("r", encoding="utf-8-sig")
    else:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield from file
