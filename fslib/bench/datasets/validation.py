"""The validator of a reading: what may have been misread is refused, or gets a warning."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from fslib.bench.datasets.files import tidy
from fslib.bench.datasets.folders import BESIDE, LOOSE, ClassFolders
from fslib.bench.datasets.source import RECIPES, SPLIT_WORDS, TABLE, Hints, Source, split_of, words_of
from fslib.bench.datasets.tree import ARRAYS, DATA, IMAGES, PACKED, SEALED, Folder
from fslib.errors import InputError, listed

HELD_OUT = "held out, with no label"
MASK = re.compile(r"(?i)(.+)[_. -](mask|seg|segmentation|gt)(_?\d+)?\.\w+")
SEVERAL = re.compile(r"[;|]|^\[|( [\d.]+){4}$")  # a list of labels, or a label with its box
DOUBTFUL = {"unknown", "unclassified", "none", "na", "nan", "null", "todo"}
NO_DATA = re.compile(r"(?i)^(readme|licen|names\.csv|words\.txt)|submission")


def check(source: Source) -> Source:
    """Check any reader's table, and take its unlabelled rows out of it."""
    source.leave_out((source.table["label"] == "") & source.table["split"].isin(["val", "test"]), HELD_OUT)
    has_label = source.table["label"] != ""
    source.unlabelled, source.table = list(source.table["image"][~has_label]), source.table[has_label]
    source.warnings += label_warnings(set(source.table["label"]), source.names)
    return source


def check_plausible(source: Source, where: object) -> None:
    """Refuse a whole set that nobody can have meant so."""
    labels, splits = source.table["label"], source.table["split"]
    classes, problem = set(labels), ""
    if len(classes) < 2:
        problem = (
            f"{len(classes)} class, {listed(map(repr, classes)) or 'none'}, and a set needs 2 or more. The classes may "
            f"be in another folder or column, or in a second table that must be joined to the first. {RECIPES}"
        )
    elif len(classes) == len(labels) > 4 and source.layout.startswith("the table"):
        problem = f"a class for each image, such as {labels.iloc[0]!r}: likely ids, by which a second table is joined. "
        problem += RECIPES
    elif classes == {"0.0", "1.0"}:
        problem = (
            "the classes 0.0 and 1.0, which is likely one column of a one-hot table. Leave out --label-column, and "
            "the columns are the classes. If you do mean two classes, give them names."
        )
    for split in () if problem else ("val", "test"):
        held_out = labels[splits == split]
        if len(held_out) > 1 and held_out.nunique() == 1:
            label, trained = held_out.iloc[0], set(labels[splits.isin(["train", ""])])
            if len(trained) > 1 and (label in trained or label.lower() in DOUBTFUL | SPLIT_WORDS.keys()):
                problem = (
                    f"a {split} part whose {len(held_out)} images are all {label!r}, which is likely a placeholder. "
                    "If they have no labels, rename their folder to unlabelled, or empty their cells."
                )
    if problem:
        raise InputError("\n  ".join([f"{where} reads as {problem}", *source.warnings, *source.account()]))


def label_warnings(labels: set[str], named: Collection[str] = ()) -> list[str]:
    """Labels that seem misspelt, or to be several or none. Those that are `named` are ids, of any form."""
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[tidy(label.casefold().replace("_", " "))].append(repr(label))
    twins = [" and ".join(same) for same in spellings.values() if len(same) > 1]
    several = [x for x in labels - {*named} if SEVERAL.search(x) or {*re.split("[ ,]+", x)} <= labels - {x}]
    doubtful = sorted(label for label in labels if label.lower() in DOUBTFUL)
    findings = {
        "These were read as different classes: {}. Spell one class one way.": twins,
        "An image has one class, so these were read as classes of their own: {}.": map(repr, sorted(several)),
        "{} was read as a class. If it means no label, call it unlabelled.": doubtful,
    }
    return [text.format(found) for text, items in findings.items() if (found := listed(items, 5))]


def check_folder(source: Source, root: Folder, folders: ClassFolders | None, unread: list[Path], hints: Hints) -> None:
    """Check a reading of image files against all else in `root`. `folders` is given where they gave classes."""
    files = source.table["image"]
    stems = {file.rpartition(".")[0] for file in files[source.table["label"] != ""]}
    is_mask = files.map(lambda file: (mask := MASK.fullmatch(file)) is not None and mask[1] in stems)
    source.leave_out(is_mask.astype(bool), "named as masks")
    source.left_out |= root.unusable()
    source.notes += root.notes_on_unread(unread)
    count = (source.table["label"] != "").sum()
    if count < max(len(source.left_out[LOOSE]) + len(source.left_out[BESIDE]), 1):
        problem = "has more images outside its class folders than in them" if count else "has no class folders"
        advice = f"Put each class's images in a folder named after it, or label them in {TABLE}. {RECIPES}"
        if packed := listed((path.name for path in unread if path.suffix.lower() in PACKED + ARRAYS), 3):
            problem, advice = f"holds archives that fslib doesn't read: {packed}", f"Unpack them first. {RECIPES}"
        elif lists := listed((path.name for path in of_the_set(unread, root, DATA)), 3):
            problem += f", and fslib can't read the labels or the split that {lists} may hold"
        if root.folders and not root.all_images():
            advice = f"Each class needs at least 1 image, but there is none in {listed(f.name for f in root.folders)}."
        raise InputError("\n  ".join([f"{root.path} {problem}. {advice}", *source.warnings, *source.account()]))

    unread = [] if hints.labels else [path for path in unread if path.name.lower() != "names.csv"]
    if suspects := [path for path in of_the_set(unread, root, DATA) if _may_hold_split(path, source)]:
        raise InputError(
            f"{listed(suspects, 5)}: this seems to hold a split, in a form that fslib doesn't read. Write it as "
            f"{TABLE} (train, val or test), and name that with --labels. To go without it, give --labels none. "
            f"{RECIPES}"
        )
    if folders:
        if folders.refusals:
            raise InputError(folders.refusals[0])
        source.warnings += folders.warnings
        labels = set(map(tidy, set(source.table["label"])))
        bare = [path for path in folders.without_images if tidy(path.name) not in labels]
        source.empty = [path for path in bare if not any(path.iterdir())]
        if others := [path.name for path in bare if path not in source.empty]:
            source.notes.append(f"No classes, as they hold no images: {listed(others, 5)}.")
        if suspects := [path for path in unread if path.suffix.lower() in DATA and path.suffix.lower() != ".txt"]:
            source.warnings.append(
                f"The folders give the classes, but {listed(suspects, 3)} might hold labels. If so, write them as "
                f"{TABLE}, and name that with --labels. If not, --labels none ends this warning. {RECIPES}"
            )
    for reason, left_out in source.left_out.items():
        if left_out and reason != HELD_OUT:
            source.warnings.append(f"Left out {len(left_out)} of the files under {root.path}: {reason}.")


def of_the_set(paths: list[Path], root: Folder, suffixes: tuple[str, ...]) -> list[Path]:
    """The files that may label the whole set. One that is named after an image speaks of that image alone."""
    paths = [path for path in paths if path.suffix.lower() in suffixes and not NO_DATA.search(path.name)]
    stems = {Path(file).stem for file in root.all_images()} if paths else set()
    return [path for path in paths if path.stem not in stems or path.suffix.lower() == ".csv"]


def _may_hold_split(path: Path, source: Source) -> bool:
    """Whether a file speaks of splits, and of these images or classes. Passing over it would train on them all."""
    name, suffix = set(words_of(path.stem)), path.suffix.lower()
    says_split = not name.isdisjoint({"split", "splits", "session"})
    is_named = says_split or not name.isdisjoint(SPLIT_WORDS)
    if suffix in SEALED or (suffix == ".csv" and path.stem.lower() in SPLIT_WORDS):
        return is_named
    labels, splits = source.table["label"], source.table["split"]
    has_split = splits.isin(["val", "test"]).any()
    if not is_named and (suffix == ".txt" or has_split):
        return False

    text = path.read_text(encoding="utf-8-sig", errors="replace")
    tokens = {token.strip() for token in re.split(r"""[\n\t"',;:/\\\[\]{}<>]|- """, text)} | set(text.split())
    tokens = {token.rpartition(".")[0] if token.lower().endswith(IMAGES) else token for token in tokens if token}
    known = {*labels, *(Path(file).stem for file in source.files)}
    speaks_of_set = bool(tokens) and (tokens <= known or not all(map(str.isdigit, tokens & known)))
    if not is_named:
        return speaks_of_set and any(SPLIT_WORDS.get(token.lower()) in ("val", "test") for token in tokens - known)
    own = set(labels[(splits == split_of(path.stem)) & (splits != "")]) - {""}
    repeats_folders = has_split and bool(own) and tokens & set(labels) == own
    return (says_split or speaks_of_set) and not repeats_folders
