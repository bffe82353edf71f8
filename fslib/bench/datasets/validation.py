"""The one validator of a reading: what may have been misread is refused, or gets a warning."""

import re
from collections import defaultdict
from pathlib import Path

from fslib.bench.datasets.files import tidy
from fslib.bench.datasets.folders import Layout
from fslib.bench.datasets.source import (
    BESIDE,
    DOUBTFUL,
    HELD_OUT,
    LOOSE,
    PARTS,
    TABLE,
    Hints,
    Source,
    part_of,
    words_of,
)
from fslib.bench.datasets.tree import IMAGES, SEALED, STRUCTURED, TABLES, Folder
from fslib.errors import InputError, listed

DATA = TABLES + STRUCTURED + SEALED
MASK = re.compile(r"(?i)(.+)[_. -](mask|seg|segmentation|gt)(_?\d+)?\.\w+")
SEVERAL = re.compile(r"[;|]|^\[|( [\d.]+){4}$")  # a list of labels, or a label with its box
NO_DATA = re.compile(r"(?i)^(readme|licen|names\.csv|words\.txt)|submission")


def check(source: Source, root: Folder, layout: Layout | None, unread: list[Path], hints: Hints) -> None:
    """`layout` is given where the folders gave classes. `unread` are the other files that gave nothing."""
    source.left_out |= root.unusable()
    stems = {file.rpartition(".")[0] for file in source.files}
    source.leave_out([bool((mask := MASK.fullmatch(f)) and mask[1] in stems) for f in source.files], "named as masks")
    source.note_unread(unread, root)
    if len(source.ids) < max(len(source.left_out[LOOSE]) + len(source.left_out[BESIDE]), 1):
        problem = "has more images outside its class folders than in them" if source.ids else "has no class folders"
        advice = f"Put each class's images in a folder named after it, or label them in {TABLE}. Unpack archives first."
        if root.folders and not root.all_images():
            advice = f"Each class needs at least 1 image, but there is none in {listed(f.name for f in root.folders)}."
        raise InputError("\n  ".join([f"{root.path} {problem}. {advice}", *source.warnings, *source.account()]))

    unread = [] if hints.labels else [path for path in unread if path.name.lower() != "names.csv"]
    if suspects := [path for path in of_the_set(unread, root, DATA) if _may_hold_split(path, source)]:
        raise InputError(
            f"{listed(suspects, 5)}: this seems to hold a split, in a form that fslib doesn't read. Write it as "
            f"{TABLE} (train, val or test), and name that with --labels. To go without it, give --labels none."
        )
    if layout:
        _check_folders(layout, source)
        if suspects := [path for path in unread if path.suffix.lower() in DATA and path.suffix.lower() != ".txt"]:
            source.warnings.append(
                f"The folders give the classes, but {listed(suspects, 3)} might hold labels. If so, write them as "
                f"{TABLE}, and name that with --labels. If not, --labels none ends this warning."
            )
    for reason, files in source.left_out.items():
        if files and reason != HELD_OUT:
            source.warnings.append(f"Left out {len(files)} of the files under {root.path}: {reason}.")


def of_the_set(paths: list[Path], root: Folder, suffixes: tuple[str, ...]) -> list[Path]:
    """The files that may label the whole set. One that is named after an image speaks of that image alone."""
    paths = [path for path in paths if path.suffix.lower() in suffixes and not NO_DATA.search(path.name)]
    stems = {Path(file).stem for file in root.all_images()} if paths else set()
    return [path for path in paths if path.stem not in stems or path.suffix.lower() == ".csv"]


def _check_folders(layout: Layout, source: Source) -> None:
    if layout.doubts:
        raise InputError(layout.doubts[0])
    source.warnings += layout.warnings
    ids = {tidy(id_) for id_ in set(source.ids)}
    without_images = [folder.path for folder in layout.without_images if tidy(folder.name) not in ids]
    source.empty = [path for path in without_images if not any(path.iterdir())]
    if others := [path.name for path in without_images if path not in source.empty]:
        source.notes.append(f"No classes, as they hold no images: {listed(others, 5)}.")


def _may_hold_split(path: Path, source: Source) -> bool:
    """Whether a file speaks of splits, and of these images or classes. Passing over it would train on them all."""
    name = set(words_of(path.stem))
    says_split = not name.isdisjoint({"split", "splits"})
    is_named = says_split or not name.isdisjoint(PARTS)
    has_split = any(part in ("val", "test") for part in set(source.parts))
    if path.suffix.lower() in SEALED or (path.suffix.lower() == ".csv" and path.stem.lower() in PARTS):
        return is_named
    if not is_named and (has_split or path.suffix.lower() == ".txt"):
        return False

    text = path.read_text(encoding="utf-8-sig", errors="replace")
    tokens = {token.strip() for token in re.split(r"""[\n\t"',;:/\\\[\]{}<>]|- """, text)} | set(text.split())
    tokens = {token.rpartition(".")[0] if token.lower().endswith(IMAGES) else token for token in tokens if token}
    known = {*source.ids, *(Path(file).stem for file in source.files)}
    mentioned = tokens & known
    speaks_of_set = bool(tokens) and (tokens <= known or not all(map(str.isdigit, mentioned)))
    if not is_named:
        return speaks_of_set and any(PARTS.get(token.lower()) in ("val", "test") for token in tokens - known)
    own = {id_ for id_, part in zip(source.ids, source.parts, strict=True) if part and part == part_of(path.stem)}
    repeats_folders = has_split and bool(own) and mentioned & set(source.ids) == own
    return (says_split or speaks_of_set) and not repeats_folders


def check_labels(source: Source) -> None:
    ids, spellings = set(source.ids), defaultdict(list)
    for id_ in sorted(ids):
        spellings[tidy(id_.casefold().replace("_", " "))].append(repr(id_))
    twins = [" and ".join(same) for same in spellings.values() if len(same) > 1]
    several = [x for x in ids - {*source.names} if SEVERAL.search(x) or {*re.split("[ ,]+", x)} <= ids - {x}]
    findings = {
        "These were read as different classes: {}. Spell one class one way.": twins,
        "An image has one class, so these were read as classes of their own: {}.": map(repr, sorted(several)),
        "{} was read as a class. If it means no label, call it unlabelled.": [x for x in ids if x.lower() in DOUBTFUL],
    }
    source.warnings += [text.format(found) for text, items in findings.items() if (found := listed(items, 5))]
