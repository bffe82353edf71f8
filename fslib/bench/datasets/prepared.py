"""Finding a set by its name or path, and preparing it into the store or a folder."""

import re
import shlex
import shutil
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fslib.bench import store
from fslib.bench.config import Common
from fslib.bench.datasets import classes, frames, images, imageset, known, readers, tree, validation
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.datasets.source import FEATURES, NO_HINTS, Hints, Source
from fslib.bench.progress import notice
from fslib.errors import InputError, listed, unknown

REVISION = 4  # of the rules by which a source is read
HINTS = ("labels", "label_column", "path_column", "skip_unreadable")
NAME = re.compile(r"\w[\w-]*")


def load(
    dataset: str | Path,
    *,
    labels: str | Path | None = None,
    label_column: str | None = None,
    path_column: str | None = None,
    skip_unreadable: bool = False,
) -> ImageSet:
    """Open a set by name or path. A bundled set, a folder of images or an .npz of features is prepared on first use.

    The other arguments say how a folder is read, as for `prepare`.
    """
    return _load(dataset, _hints(labels, label_column, path_column, skip_unreadable))


def load_for(s: Common, dataset: str, class_split: bool = True) -> ImageSet:
    """A set, read as some settings say. Without `class_split`, the user hears nothing of the few-shot split."""
    return _load(dataset, Hints(**s.pick(*HINTS)), class_split)


def prepare(
    source: str | Path | pd.DataFrame,
    name: str | None = None,
    out: str | Path | None = None,
    size: int | None = None,
    *,
    labels: str | Path | None = None,
    label_column: str | None = None,
    path_column: str | None = None,
    skip_unreadable: bool = False,
    fit: str = "crop",
    page: int | None = None,
) -> ImageSet:
    """Turn a known set's name, a folder, a file of arrays or a DataFrame into a prepared set.

    A DataFrame has `path` and `label`, and optionally `split`. In place of `path`, `image` may hold arrays or Pillow
    images. `fit` makes a picture square, by `crop` or by `squeeze`. `page` chooses a TIFF's page or band, from 1.

    The set goes into the store under `name`, or into the folder `out`. An older set there is replaced once the new
    one is whole, but one from another source only if `name` or `out` asks for it. `summary()` tells what was read.

    `labels` names the one label table to read, or is `"none"` to go by the folders alone. `label_column` and
    `path_column` name a table's columns. With `skip_unreadable`, damaged images are left out and named.
    """
    hints = replace(_hints(labels, label_column, path_column, skip_unreadable), page=images.Reading(page).page)
    if fit not in ("crop", "squeeze"):
        raise unknown("fit", str(fit), ["crop", "squeeze"])
    if name is not None and (not NAME.fullmatch(name) or name in known.ARCHIVES):
        raise InputError(f"{name!r} can't name a set. Use letters, digits, - and _, and no bundled set's name.")
    if size is not None and not 16 <= size <= 512:
        raise InputError(f"size must lie between 16 and 512 pixels, not {size}.")
    target = None if out is None else Path(out).expanduser().resolve()
    if target and not _is_replaceable(target):
        raise InputError(f"{target} holds files other than a prepared set's. Name a new or empty folder.")

    text, origin = str(source), {}
    if isinstance(source, pd.DataFrame):
        found = _checked(validation.check(frames.read(source)), hints, "The table")
        if name is None and target is None and (benchmark := classes.recognise(found)):
            _refuse_taken_name(benchmark, Path("this table"))
        name = name or classes.recognise(found) or frames.name_of(found)
    elif text in known.KNOWN and not Path(text).is_dir():
        if text in known.ARCHIVES and (name, out, size) == (None, None, None):
            return load(text)
        found, name, size = known.fetch(text), name or text, size or known.KNOWN[text]
    else:
        path = _path(text)
        if _is_prepared(path):
            raise InputError(f"{path} is a prepared set already. Give its path as `dataset`, or prepare its source.")
        origin, found = _origin(path), _read(path, hints)
        if size and found.layout == FEATURES:
            raise InputError(f"{path} holds ready features, which have no size in pixels. Leave out --size.")
        if name is None and target is None:
            _refuse_taken_name(_name(path, found), path)
        name = name or _name(path, found)
    if name == "tiny-tiered":
        known.select_tiny_tiered(found)

    target = target or store.home() / "sets" / name
    size = size or known.KNOWN.get(name, known.DEFAULT_SIZE)
    _put_in_place(found, name, size, {**origin, "fit": fit, "page": page}, target)
    return _with_warnings(imageset.read(target))


def ready() -> list[str]:
    """The names that need no preparing: the bundled sets, then those in the store."""
    stored = [folder.name for folder in sorted(store.home().glob("sets/*")) if _is_prepared(folder)]
    return [*known.ARCHIVES, *filter(NAME.fullmatch, stored)]  # an unfinished one has a dot in its name


def _hints(labels: object, label_column: object, path_column: object, skip_unreadable: bool) -> Hints:
    """A table may be given as a path, and a column as its number."""
    table, label, path = (str(value) if value else None for value in (labels, label_column, path_column))
    return Hints(table, label, path, skip_unreadable)


def _load(dataset: str | Path, hints: Hints, class_split: bool = True) -> ImageSet:
    text, path = str(dataset), Path(dataset).expanduser()
    if hints != NO_HINTS and (not path.is_dir() or _is_prepared(path)):
        warnings.warn(f"{text} is no folder of images, so what is said of its tables has no effect.", stacklevel=3)
    if NAME.fullmatch(text) and text in ready() and not (isinstance(dataset, Path) and path.exists()):
        data = _load_named(text)
        if path.is_dir() and str(path.resolve()) != data.origin.get("path"):
            warnings.warn(f"Using the set {text}. For the folder of that name, write ./{text}", stacklevel=3)
        return data
    if text in known.KNOWN and not path.exists():
        download = "" if text == "tiny-tiered" else f"`fslib prepare {text}` downloads it, and "
        raise InputError(f"{text} is not prepared. {download}`fslib prepare PATH --name {text}` reads your copy.")
    path = _path(text)
    if _is_prepared(path):
        return imageset.read(path)

    origin = _origin(path, hints.labels)
    with store.stage("sources", _slug(path), [REVISION, origin, repr(hints)]) as stage:
        if stage.missing:
            source = _read(path, hints)
            imageset.write(source, _name(path, source), known.DEFAULT_SIZE, origin, stage.folder)
    data = imageset.read(stage.folder)
    if stage.missing:
        notice(data.summary(class_split))
    return _with_warnings(data)


def _load_named(name: str) -> ImageSet:
    if name in known.ARCHIVES:
        with store.stage("sources", name, [REVISION, store.digest(known.ARCHIVES[name].read_bytes())]) as stage:
            if stage.missing:
                imageset.write(known.fetch(name), name, known.KNOWN[name], {}, stage.folder)
        return imageset.read(stage.folder)
    data = imageset.read(store.home() / "sets" / name)
    # A benchmark's copy is large and stays as it is, so it is not listed again on each use.
    path = Path(data.origin["path"]) if "path" in data.origin and name not in known.KNOWN else None
    if path and path.exists() and tree.fingerprint(path) != data.origin["fingerprint"]:
        flags = "".join(f" --{x} {data.origin[x]}" for x in ("fit", "page") if data.origin.get(x) not in (None, "crop"))
        renewal = f"`fslib prepare {shlex.quote(str(path))} --name {name}{flags}` renews it."
        warnings.warn(f"{path} has changed since {name} was prepared from it. {renewal}", stacklevel=4)
    return data


def _read(path: Path, hints: Hints) -> Source:
    return _checked(readers.read(path, hints), hints, path)


def _checked(source: Source, hints: Hints, where: object) -> Source:
    if source.empty:
        raise InputError(f"Each class needs at least 1 image, but there is none in {listed(source.empty)}.")
    files = [*source.files, *source.unlabelled]
    if hints.skip_unreadable and (faults := images.unreadable(files, images.Reading(hints.page))):
        source.leave_out(source.table["image"].isin(faults), "unreadable")
        source.left_out["unreadable"] += [file for file in source.unlabelled if file in faults]
        source.unlabelled = [file for file in source.unlabelled if file not in faults]
        source.warnings.append("\n  ".join([f"Left out {len(faults)} images that can't be read:", *faults.values()]))
        if source.table.empty:
            raise InputError(source.warnings[-1])
    validation.check_plausible(source, where)
    return source


def _with_warnings(data: ImageSet) -> ImageSet:
    for text in data.origin["warnings"]:
        warnings.warn(text, stacklevel=3)
    return data


def _is_prepared(folder: Path) -> bool:
    """Whether a folder is a prepared set, or what is left of one."""
    return (folder / "set.json").exists() or all((folder / name).exists() for name in imageset.FILES - {"set.json"})


def _is_replaceable(folder: Path) -> bool:
    names = {path.name for path in folder.glob("*")} - {".DS_Store"}
    return not folder.is_file() and (not names or (names <= imageset.FILES and _is_prepared(folder)))


def _slug(path: Path) -> str:
    return re.sub(r"\W+", "-", path.stem if path.is_file() else path.name).strip("-")[:40] or "images"


def _name(path: Path, source: Source) -> str:
    """Features may come from any images, so they don't take a benchmark's name by their classes."""
    return (source.layout != FEATURES and classes.recognise(source)) or _slug(path)


def _refuse_taken_name(name: str, path: Path) -> None:
    if name in known.ARCHIVES:
        raise InputError(f"{name} is a bundled set's name. Choose another for {path} with --name.")
    try:
        earlier = imageset.read(store.home() / "sets" / name).origin.get("path", "a download")
    except InputError:  # there is no whole set to lose
        return
    if earlier != str(path):
        raise InputError(f"There is a set {name}, from {earlier}. Give another --name, or --name {name} to replace it.")


def _path(text: str) -> Path:
    path = Path(text).expanduser()
    if NAME.fullmatch(text) and not path.exists():
        raise unknown("data set or folder", text, {*known.KNOWN, *ready()})
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir() and path.suffix.lower() not in tree.ARRAYS:
        raise InputError(
            f"{path} is no folder, .npz file or pickle. Unpack an archive, and for a table give its folder."
        )
    return path.resolve()


def _origin(path: Path, table: str | None = None) -> dict[str, str]:
    return {"path": str(path), "fingerprint": tree.fingerprint(path, table)}


def _put_in_place(source: Source, name: str, size: int, origin: dict[str, Any], target: Path) -> None:
    work = target.with_name(f"{target.name}.partial")
    with store.lock(target.with_name(f".{target.name}.lock")):
        work.mkdir(exist_ok=True)
        if not {path.name for path in work.iterdir() if path.suffix != ".tmp"} <= imageset.FILES:
            raise InputError(f"{work} is in the way. Move it, or name another folder.")
        try:
            imageset.write(source, name, size, origin, work)
            store.publish(work, target)
        except PermissionError as error:  # Windows keeps a folder in place while a file of it is memory-mapped
            raise InputError(f"{error}. If a notebook has {name} open, restart it or give another --name.") from error
        finally:
            shutil.rmtree(work, ignore_errors=True)
