"""The files that name classes: names.csv, and Tiny ImageNet's words.txt, which lists all of WordNet."""

from pathlib import Path

from fslib.bench.datasets.files import read_csv, read_rows, tidy
from fslib.bench.datasets.source import TABLE, Source
from fslib.errors import InputError, listed


def apply(source: Source, files: list[str], others: tuple[str, ...]) -> None:
    """Name the source's classes, and some `others`, by those of the `files` that can. names.csv overrules."""
    ids = {tidy(id_): id_ for id_ in {*source.ids, *others, *(path.name for path in source.empty)}}
    paths = [Path(file) for file in files if file.lower().endswith(("words.txt", "names.csv"))]
    for path in (path for path in paths if path.name.lower() == "words.txt"):
        names = {ids[row[0]]: ", ".join(row[1:]) for row in read_rows(path).values() if row[0] in ids and any(row[1:])}
        source.names |= names
        source.notes.append(f"{path.name} names {len(names)} of the classes.")
    given: dict[str, str] = {}
    for path in (path for path in paths if path.name.lower() == "names.csv"):
        strangers = []
        for line, typed, name, description in read(path):
            if (id_ := ids.get(typed)) is None:
                strangers.append(repr(typed))
                continue
            if name and given.setdefault(id_, name) != name:
                raise InputError(f"{path}, line {line}, calls {id_!r} {name!r}, but it is {given[id_]!r} elsewhere.")
            if description:
                source.descriptions[id_] = description
        if strangers:
            source.warnings.append(f"{path} has ids that match no class: {listed(strangers, 5)}.")
    source.names |= given


def read(path: Path) -> list[tuple[int, str, str, str]]:
    """The line, id, name and description of each row of a names.csv."""
    table = read_csv(path, "id")
    if table.columns.has_duplicates or not {"name", "description"} & set(table.columns):
        raise InputError(f"{path} needs the header id,name or id,name,description.")
    if "split" in table.columns:
        raise InputError(f"{path} has a column split, which is not read there. Give the split in {TABLE}.")
    return list(table.reindex(columns=["id", "name", "description"], fill_value="").map(tidy).itertuples(name=None))
