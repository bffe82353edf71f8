"""Finding a set by its name or path, and preparing it into the store or a folder."""

import filecmp
import hashlib
import os
import re
import shlex
import shutil
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from fslib.bench import store
from fslib.bench.config import Common
from fslib.bench.datasets import classes, images, imageset, known, readers, tree
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.datasets.source import NO_HINTS, Hints, Source
from fslib.errors import InputError, listed, notice, unknown

REVISION = 3  # of the rules by which a source is read
HINTS = ("labels", "label_column", "path_column", "skip_unreadable")
WATCHED = (*tree.TABLES, *tree.STRUCTURED, *tree.SEALED, *tree.FOREIGN, *tree.VIDEOS, ".pkl", ".pickle", ".npz", "")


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
    return _load(dataset, Hints(str(labels) if labels else None, label_column, path_column, skip_unreadable))


def load_for(s: Common, dataset: str, class_split: bool = True) -> ImageSet:
    """A set, read as some settings say. Without `class_split`, the user hears nothing of the few-shot split."""
    return _load(dataset, Hints(**s.pick(*HINTS)), class_split)


def _load(dataset: str | Path, hints: Hints, class_split: bool = True) -> ImageSet:
    text = str(dataset)
    if hints != NO_HINTS and (not Path(text).expanduser().is_dir() or _is_prepared(Path(text).expanduser())):
        warnings.warn(f"{text} is no folder of images, so what is said of its tables has no effect.", stacklevel=3)
    if _is_name(text) and not (isinstance(dataset, Path) and dataset.exists()):
        if archive := known.about(text).bundled:
            return _load_bundled(text, archive)
        if _is_prepared(store.home() / "sets" / text):
            return _load_stored(text)
        if text in known.KNOWN and not Path(text).exists():
            raise InputError(f"{text} is not prepared. {_ways_to_prepare(text)}")
    path = _path(text)
    if _is_prepared(path):
        return imageset.read(path)

    origin, built = _origin(path, hints), []

    def build(work: Path) -> dict[str, Any]:
        source = _read(path, hints)
        built.append(work)
        _write(source, _name(path, source), known.Known().size, origin, work)
        return {}

    key = [REVISION, origin, repr(hints)]
    data = imageset.read(store.stage("sources", _slug(path), key, build, files=sorted(imageset.FILES)))
    if built:
        notice(data.summary(class_split))
    return _with_warnings(data)


def prepare(
    source: str | Path,
    name: str | None = None,
    out: str | Path | None = None,
    size: int | None = None,
    *,
    labels: str | Path | None = None,
    label_column: str | None = None,
    path_column: str | None = None,
    skip_unreadable: bool = False,
) -> ImageSet:
    """Turn a known set's name, a folder of images or an .npz of features into a prepared set.

    The set goes into the store under `name`, or into the folder `out`. An older set there is replaced once the new
    one is whole, but one from another source only if `name` or `out` asks for it. `summary()` tells what was read.

    `labels` names the one label table to read, or is `"none"` to go by the folders alone. `label_column` and
    `path_column` name a table's columns. With `skip_unreadable`, damaged images are left out and named.
    """
    hints = Hints(str(labels) if labels else None, label_column, path_column, skip_unreadable)
    if name is not None and (not _is_name(name) or known.about(name).bundled):
        raise InputError(f"{name!r} can't name a set. Use letters, digits, - and _, and no bundled set's name.")
    if size is not None and not 16 <= size <= 512:
        raise InputError(f"size must lie between 16 and 512 pixels, not {size}.")
    target = None if out is None else Path(out).expanduser().resolve()
    if target and not _is_replaceable(target):
        raise InputError(f"{target} holds files other than a prepared set's. Name a new or empty folder.")

    text, origin = str(source), {}
    about = known.Known() if isinstance(source, Path) and source.exists() else known.about(text)
    if about.bundled:
        if (name, out, size) == (None, None, None):
            return load(text)
        _tell_of_namesake(text, "bundled")
        found, name, size = known.unpack(about.bundled), name or text, size or about.size
    elif text in known.KNOWN and not Path(text).is_dir():
        if not about.download:
            raise InputError(f"fslib can't download {text}. {_ways_to_prepare(text)}")
        found, name, size = about.download(), name or text, size or about.size
    else:
        path = _path(text)
        if _is_prepared(path):
            raise InputError(f"{path} is a prepared set already. Give its path as `dataset`, or prepare its source.")
        origin, found = _origin(path), _read(path, hints)
        if size and found.features is not None:
            raise InputError(f"{path} holds ready features, which have no size in pixels. Leave out --size.")
        if name is None:
            name = _name(path, found)
            if target is None:
                _refuse_taken_name(name, path)

    target = target or store.home() / "sets" / name
    _put_in_place(found, name, size or known.about(name).size, origin, target)
    return _with_warnings(imageset.read(target))


def ready() -> list[str]:
    """The names that need no preparing: the bundled sets, then those in the store."""
    stored = [file.parent.name for file in sorted(store.home().glob("sets/*/set.json"))]
    stored = list(filter(_is_name, stored))  # not those that are unfinished or set aside
    return [name for name, about in known.KNOWN.items() if about.bundled] + stored


def _read(path: Path, hints: Hints) -> Source:
    source = readers.read(path, hints)
    if source.empty:
        raise InputError(f"Each class needs at least 1 image, but there is none in {listed(source.empty)}.")
    if hints.skip_unreadable and (faults := images.unreadable([*source.files, *source.unlabelled])):
        source.leave_out([file in faults for file in source.files], "unreadable")
        source.left_out["unreadable"] += [file for file in source.unlabelled if file in faults]
        source.unlabelled = [file for file in source.unlabelled if file not in faults]
        source.warnings.append("\n  ".join([f"Left out {len(faults)} images that can't be read:", *faults.values()]))
        if not source.files:
            raise InputError(source.warnings[-1])
    return source


def _load_bundled(name: str, archive: Path) -> ImageSet:
    def build(work: Path) -> dict[str, Any]:
        _write(known.unpack(archive), name, known.about(name).size, {}, work)
        return {}

    _tell_of_namesake(name, "bundled")
    key = [REVISION, store.digest(archive.read_bytes())]
    return imageset.read(store.stage("sources", name, key, build, files=sorted(imageset.FILES)))


def _load_stored(name: str) -> ImageSet:
    data = imageset.read(store.home() / "sets" / name)
    path = Path(data.origin["path"]) if "path" in data.origin else None
    if path != Path(name).resolve():
        _tell_of_namesake(name, "prepared")
    # A benchmark's copy is large and stays as it is, so it is not listed again on each use.
    is_watched = name not in known.KNOWN
    if is_watched and path and path.exists() and _origin(path)["fingerprint"] != data.origin["fingerprint"]:
        warnings.warn(
            f"{path} has changed since {name} was prepared from it, and the older copy is in use. "
            f"`fslib prepare {shlex.quote(str(path))} --name {name}` renews it.",
            stacklevel=3,
        )
    return data


def _tell_of_namesake(name: str, kind: str) -> None:
    if Path(name).is_dir():
        warnings.warn(f"Using the {kind} set {name}. For the folder of that name, write ./{name}", stacklevel=4)


def _ways_to_prepare(name: str) -> str:
    download = f"`fslib prepare {name}` downloads it, and " if known.about(name).download else ""
    return f"{download}`fslib prepare PATH --name {name}` reads a copy that you have."


def _with_warnings(data: ImageSet) -> ImageSet:
    for text in data.origin["warnings"]:
        warnings.warn(text, stacklevel=3)
    return data


def _is_name(text: str) -> bool:
    return re.fullmatch(r"\w[\w-]*", text) is not None


def _is_prepared(folder: Path) -> bool:
    """Whether a folder is a prepared set, or what is left of one."""
    return (folder / "set.json").exists() or all((folder / name).exists() for name in imageset.FILES - {"set.json"})


def _is_replaceable(folder: Path) -> bool:
    if not folder.is_dir():
        return not folder.exists()
    names = {path.name for path in folder.iterdir() if path.name != ".DS_Store"}
    return not names or (names <= imageset.FILES and _is_prepared(folder))


def _slug(path: Path) -> str:
    return re.sub(r"\W+", "-", path.stem if path.is_file() else path.name).strip("-")[:40] or "images"


def _name(path: Path, source: Source) -> str:
    """Features may come from any images, so they don't take a benchmark's name by their classes."""
    return (source.features is None and classes.recognise(source)) or _slug(path)


def _refuse_taken_name(name: str, path: Path) -> None:
    if known.about(name).bundled:
        raise InputError(f"{name} is a bundled set's name. Choose another for {path} with --name.")
    folder = store.home() / "sets" / name
    try:
        earlier = imageset.read(folder).origin.get("path")
    except InputError:  # there is no whole set to lose
        return
    if earlier != str(path):
        raise InputError(
            f"There is a set called {name} already{f', from {earlier}' if earlier else ''}. "
            f"Choose another name with --name, or replace it with --name {name}."
        )


def _path(text: str) -> Path:
    path = Path(text).expanduser()
    if _is_name(text) and not path.exists():
        raise unknown("data set or folder", text, {*known.KNOWN, *ready()})
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir() and path.suffix.lower() != ".npz":
        raise InputError(
            f"{path} is not a folder or an .npz file of features. Unpack an archive first, "
            "and for a label table give the folder that holds it and the images."
        )
    return path.resolve()


def _origin(path: Path, hints: Hints = NO_HINTS) -> dict[str, str]:
    """A source's path, and a fingerprint that changes whenever a file that a reader may use does."""
    folders = [tree.Folder(path, others=[str(path)])] if path.is_file() else tree.scan(path).walk()
    fingerprint = hashlib.sha256()
    if hints.labels and (table := Path(hints.labels).expanduser()).is_file():  # it may lie elsewhere
        fingerprint.update(table.read_bytes())
    for folder in folders:
        watched = [file for file in folder.others if Path(file).suffix.lower() in WATCHED]
        for file in (*folder.images, *watched):
            with suppress(FileNotFoundError):  # a broken link, which the reader reports
                stat = os.stat(file)  # noqa: PTH116 (a Path for each image is slow)
                fingerprint.update(f"{file!r} {stat.st_size} {stat.st_mtime_ns}".encode())
    return {"path": str(path), "fingerprint": fingerprint.hexdigest()[:16]}


def _write(source: Source, name: str, size: int, origin: dict[str, str], work: Path) -> None:
    """A failure leaves nothing."""
    try:
        if select := known.about(name).select:
            select(source)
        imageset.write(source, name, size, origin, work)
    except BaseException:
        shutil.rmtree(work)
        raise


def _put_in_place(source: Source, name: str, size: int, origin: dict[str, str], target: Path) -> None:
    work = target.with_name(f"{target.name}.partial")
    work.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        work.mkdir(exist_ok=True)
        if not {path.name for path in work.iterdir() if path.suffix != ".tmp"} <= imageset.FILES:
            raise InputError(f"{work} is in the way. Move it, or name another folder.")
        _write(source, name, size, origin, work)
        _set_aside_if_damaged(target)
        try:
            store.publish(work, target)
        except PermissionError as error:  # Windows keeps a folder in place while a file of it is memory-mapped
            is_same = _is_prepared(target) and filecmp.cmp(work / "images.npy", target / "images.npy", shallow=False)
            if is_same:
                for file in ("labels.npz", "set.json"):
                    (work / file).replace(target / file)
            shutil.rmtree(work)
            if not is_same:
                raise InputError(
                    f"Can't replace {target}, which seems to be in use, so it stays as it was. "
                    "Restart the notebooks that have loaded it, or choose another --name or --out."
                ) from error


def _set_aside_if_damaged(folder: Path) -> None:
    try:
        if _is_prepared(folder):
            imageset.read(folder)
    except InputError:
        notice(f"The set in {folder} could not be opened, and is set aside.")
        store.set_aside(folder)
