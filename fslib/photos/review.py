"""One offline HTML page on which a user confirms and corrects labels, the least certain first."""

import base64
import io
import json
import os
import shlex
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from string import Template

import pandas as pd

from fslib.bench import store
from fslib.bench.datasets import images
from fslib.bench.progress import progress
from fslib.errors import notice
from fslib.photos.inputs import Inputs
from fslib.photos.outputs import write_text

PAGE = Path(__file__).with_name("page")
MOST_PHOTOS = 10_000
MANY = 2000  # photos, past which thumbnails are smaller


def _thumbnail(path: str, side: int) -> str:
    picture, buffer = images.upright(path, side), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(buffer, "WEBP", quality=45, method=2)
    return base64.b64encode(buffer.getvalue()).decode()


def write_review(
    table: pd.DataFrame, inputs: Inputs, classes: Sequence[object], path: Path, command: Sequence[str] = ()
) -> None:
    """Write a review page of what `label_photos` or `suggest_photos` gave.

    `command` is the one that labels the photos, to which the page adds its CSV. Without it, it speaks of notebook 08.
    """
    table = table.reindex(columns=["path", "label", "probability", "second_label", "given"], fill_value=0)
    table = table.sort_values(["given", "probability"], kind="stable")
    if len(table) > MOST_PHOTOS:
        notice(f"{path} shows the {MOST_PHOTOS} least certain of the {len(table)} photos.")
    side, root = 96 if len(table) > MANY else 192, os.path.abspath(inputs.query)
    photos = [
        {
            "path": os.path.abspath(row["path"]),
            "name": os.path.relpath(row["path"], root),
            "label": str(row["label"]),
            "probability": row["probability"],
            "second": str(row["second_label"]) if row["probability"] else "",
            "given": bool(row["given"]),
        }
        for row in table.head(MOST_PHOTOS).to_dict("records")
    ]
    names = (f"corrections-{number}.csv" if number > 1 else "corrections.csv" for number in count(1))
    name = next(name for name in names if name not in [support.name for support in inputs.support_paths])
    data = {
        "folder": root,
        "round": store.digest(photos),
        "total": len(table),
        "classes": sorted({*map(str, classes), *(photo["label"] for photo in photos)} - {""}),
        "file": name,
        "command": shlex.join([*command, "--support", name]) if command else "",
        "photos": photos,
        "thumbnails": [_thumbnail(photo["path"], side) for photo in progress(photos, "thumbnails")],
    }
    parts = {kind: (PAGE / f"review.{kind}").read_text(encoding="utf-8") for kind in ("html", "css", "js")}
    write_text(Template(parts.pop("html")).substitute(parts, data=json.dumps(data).replace("<", "\\u003c")), path)
