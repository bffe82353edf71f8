"""Confirming and correcting labels, the least certain first: on one offline page, or in a notebook's widget."""

import base64
import io
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from string import Template

import ipywidgets as ui
import pandas as pd

from fslib.bench import store
from fslib.bench.datasets import images
from fslib.bench.datasets.files import checksum, from_cell, read_csv, tidy
from fslib.bench.progress import notice, progress
from fslib.errors import InputError, listed
from fslib.photos.classifier import UNKNOWN, Classifier
from fslib.photos.folders import label_photos, quality, suggest_photos
from fslib.photos.inputs import Inputs
from fslib.photos.outputs import as_csv, check_file, keep_copy, relative, write_predictions, write_text

PAGE = Path(__file__).with_name("page")
MOST_PHOTOS = 10_000
MANY = 2000  # photos, past which thumbnails are smaller


def _thumbnail(path: str, side: int, table: pd.DataFrame) -> bytes:
    picture = images.upright(path, side, images.Reading.of(dict(table.attrs)))  # type: ignore[arg-type]
    buffer = io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(buffer, "WEBP", quality=45, method=2)
    return buffer.getvalue()


def _by_doubt(table: pd.DataFrame) -> pd.DataFrame:
    """What `label_photos` or `suggest_photos` gave, the least certain first and the user's own labels last."""
    columns = ["path", "checksum", "label", "probability", "second_label", "outsider_probability", "given"]
    return table.reindex(columns=columns, fill_value=0).sort_values(["given", "probability"], kind="stable")


def _caption(row: dict) -> str:
    if not row["label"]:
        return "no label yet"
    other = "none of the classes" if row["outsider_probability"] > 0.5 and row["label"] != UNKNOWN else None
    return f"{row['probability']:.0%} {row['label']}, or {other or row['second_label']}"


def _shell_line(words: Sequence[str]) -> str:
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(x if re.fullmatch(r"[\w./:=-]+", x) else '"' + x.replace('"', '""') + '"' for x in words)


def write_review(
    table: pd.DataFrame, inputs: Inputs, classes: Sequence[object], path: Path, command: Sequence[str] = ()
) -> None:
    """Write a review page of what `label_photos` or `suggest_photos` gave. Another file of that name is refused.

    `command` is the one that labels the photos, to which the page adds its CSV. Without it, it speaks of notebook 08.
    """
    check_file(path, "--review")
    if len(table) > MOST_PHOTOS:
        notice(f"{path} shows the {MOST_PHOTOS} least certain of the {len(table)} photos.")
    rows, query = _by_doubt(table).head(MOST_PHOTOS).to_dict("records"), Path(os.path.abspath(inputs.query))
    base = Path.cwd() if query.is_relative_to(Path.cwd()) else query.parent  # so no path tells where the folder lies
    photos = [
        {
            "path": relative(row["path"], base),
            "name": relative(row["path"], query if query.is_dir() else query.parent),
            "checksum": row["checksum"] or checksum(row["path"]),
            "label": str(row["label"]),
            "probability": row["probability"],
            "caption": _caption(row),
            "given": bool(row["given"]),
        }
        for row in rows
    ]
    known = sorted({*map(str, classes), *(photo["label"] for photo in photos)} - {""})
    file = f"corrections-{store.digest([photos, known, list(command)])[:6]}.csv"  # no other page saves under this name
    pictures = [
        _thumbnail(row["path"], 96 if len(table) > MANY else 192, table) for row in progress(rows, "thumbnails")
    ]
    data = {
        **{"folder": query.name, "total": len(table), "classes": known, "file": file, "photos": photos},
        "command": _shell_line([*command, "--support", file]) if command else "",
        "thumbnails": [base64.b64encode(picture).decode() for picture in pictures],
    }
    parts = {kind: (PAGE / f"review.{kind}").read_text(encoding="utf-8") for kind in ("html", "css", "js")}
    write_text(Template(parts.pop("html")).substitute(parts, data=json.dumps(data).replace("<", "\\u003c")), path)


class Review(ui.VBox):
    """A widget with the `count` least certain photos. Until it can label, it has those to label first.

    Each answer goes at once into the file `corrections` in the folder `out`. That file belongs to this query and
    these classes, and is read again next time. `predictions` is what `label_photos` last gave, or None.
    """

    def __init__(self, classifier: Classifier, inputs: Inputs, out: str | Path, count: int = 12) -> None:
        super().__init__()
        self.classifier, self.inputs, self.out, self.count = classifier, inputs, Path(out).expanduser(), count
        key = store.digest([inputs.classes, relative(inputs.query, self.out)])
        self.corrections, self._classes = self.out / f"corrections-{key[:6]}.csv", set(inputs.classes)
        if others := listed(sorted(set(self.out.glob("corrections-??????.csv")) - {self.corrections}), 3):
            notice(f"Your answers for other photos or classes are in {others}. To use them here, add them to support.")
        self._messages, typed = ui.Output(), ui.Text(placeholder="A new class, then Enter", continuous_update=False)
        typed.observe(lambda _: self._add_class(typed), "value")
        actions = {"Label again": self.label_again, "Clear my answers": self._clear}
        self._controls = ui.HBox([*(self._button(*each) for each in actions.items()), typed])
        self.label_again()

    def __repr__(self) -> str:
        return "A widget for correcting labels. Run this notebook in JupyterLab to use it."

    def answer(self, path: str, label: str) -> None:
        """Give a photo its label, as its menu does. An empty label takes the answer back."""
        self._answer({"path": path, "checksum": checksum(path)}, label)

    def label_again(self) -> None:
        """Label the folder with the answers so far, write predictions.csv, and show the next photos."""
        inputs = self.inputs.with_support(self.corrections) if len(self._answers()) else self.inputs
        self._classes |= set(inputs.classes)
        try:
            self.predictions = table = label_photos(self.classifier, inputs)
        except InputError as error:
            self.predictions, table = None, suggest_photos(self.classifier, inputs, self.count)
            print(f"There are no labels yet, so the widget shows the photos to label first. {error}")
        else:
            columns = ["path", "label", "probability", "given", "checksum"]
            write_predictions(table[columns], self.out / "predictions.csv")
            print(quality(self.classifier, table))
        rows = _by_doubt(table).head(self.count).to_dict("records")
        self._rows = [row | {"picture": _thumbnail(row["path"], 160, table)} for row in rows]
        self._draw()

    def _answers(self) -> pd.DataFrame:
        if not self.corrections.exists():
            return pd.DataFrame(columns=["path", "label", "checksum"])
        return read_csv(self.corrections, "path", "label", "checksum").map(from_cell)

    def _answer(self, row: dict, label: str) -> None:
        table, new = self._answers(), pd.DataFrame([row]).filter(["path", "checksum"]).assign(label=label)
        table = pd.concat([table[table["checksum"] != row["checksum"]], new[new["label"] != ""]])
        write_text(as_csv(table, self.out), self.corrections)
        self._draw()

    def _clear(self) -> None:
        if self.corrections.exists():
            notice(f"Your answers are cleared. A copy is {keep_copy(self.corrections, '.cleared.csv')}")
            self.corrections.unlink()
        self.label_again()

    def _add_class(self, box: ui.Text) -> None:
        if name := tidy(box.value):
            self._classes.add(next((each for each in self._classes if each.casefold() == name.casefold()), name))
            box.value = ""
            self._draw()

    def _button(self, text: str, action: Callable[[], None]) -> ui.Button:
        button = ui.Button(description=text)
        button.on_click(self._messages.capture(clear_output=True)(lambda _: action()))  # or errors would go unseen
        return button

    def _card(self, row: dict, answer: str) -> ui.VBox:
        guess, classes = str(row["label"]), sorted({"", *self._classes, answer, str(row["label"])})
        menu = ui.Dropdown(options=classes, value=answer or guess, layout={"width": "auto"})
        menu.observe(self._messages.capture()(lambda change: self._answer(row, change.new)), "value")
        status = "✓ saved" if answer else _caption(row)
        text = ui.HTML(f"{escape(Path(row['path']).name)}<br>{escape(status)}", layout={"min_height": "90px"})
        image = ui.Image(value=row["picture"], format="webp", layout={"height": "148px", "object_fit": "contain"})
        confirm = self._button("Confirm", lambda: self._answer(row, menu.value))
        return ui.VBox([image, text, menu, confirm], layout={"width": "160px", "margin": "4px"})

    def _draw(self) -> None:
        answers = dict(self._answers()[["checksum", "label"]].to_numpy())
        cards = [self._card(row, answers.get(row["checksum"], "")) for row in self._rows]
        self.children = [ui.Box(cards, layout={"flex_flow": "row wrap"}), self._controls, self._messages]
