"""Finding the image that a cell of a table means."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fslib.bench.datasets.files import tidy
from fslib.bench.datasets.source import Place, rank
from fslib.bench.datasets.tree import IMAGES
from fslib.errors import InputError, listed


def _steps(path: str) -> tuple[str, ...]:
    """A path as any system would type it, without the extension."""
    path = tidy(path).replace("\\", "/").lower()
    return tuple((path.rpartition(".")[0] if path.endswith(IMAGES) else path).split("/"))


class Lookup:
    """The images under `root` by each ending of their path, such as `cat/1` and `1` for `cat/1.jpg`."""

    def __init__(self, root: Path, places: dict[str, Place]) -> None:
        self.root, self.places, self._files = root, places, defaultdict[tuple[str, ...], list[str]](list)
        for file in places:
            steps = _steps(file.removeprefix(f"{root}{os.sep}"))
            for depth in range(len(steps)):
                self._files[steps[depth:]].append(file)
        self._folders = {step for steps in self._files for step in steps[:-1]} - {root.name.lower()}

    def knows(self, cell: str) -> bool:
        return _steps(cell) in self._files

    def find(self, cell: str, others: Sequence[str], part: str, table: Path) -> str | None:
        """The one file that a row means. One of its `others` cells may name the file's folder."""
        steps = _steps(cell)
        while len(steps) > 1 and steps not in self._files and steps[0] not in self._folders:
            steps = steps[1:]  # a folder that is not here, as on another computer
        files = self._files.get(steps, [])
        if len(files) > 1:
            files = next(filter(None, (self._files.get(_steps(other) + steps) for other in others)), files)
        if cell.lower().endswith(IMAGES):
            files = [file for file in files if file.lower().endswith(Path(cell).suffix.lower())]
        if len(files) > 1:
            bases = (table.parent, table.parent / "images", self.root / "images")
            exact = {os.path.normpath(base / cell.replace("\\", "/")) for base in bases}
            files = [file for file in files if exact & {file, file.rpartition(".")[0]}] or files
            files = [file for file in files if file.startswith(f"{table.parent}{os.sep}")] or files
            files = [file for file in files if rank(self.places[file].part) == rank(part)] or files
        if len(files) > 1:
            raise InputError(f"{table}: {cell} could be {listed(files, 2)}. Write its path from the table.")
        return files[0] if files else None
