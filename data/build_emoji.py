"""Build the bundled emoji set: one class for each Unicode name, one image for each set that draws it.

pip install resvg-py
npm pack @iconify/json@2.2.562 && tar xzf iconify-json-2.2.562.tgz
python data/build_emoji.py package/json
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import resvg_py

from fslib.bench.datasets.classes import BUNDLED
from fslib.bench.datasets.images import decode

SETS = [
    "noto",
    "twemoji",
    "fluent-emoji-flat",
    "fluent-emoji",
    "noto-v1",
    "emojione",
    "fxemoji",
    "streamline-emojis",
    "fluent-emoji-high-contrast",
    "emojione-monotone",
]
CATEGORIES = ["Animals & Nature", "Food & Drink", "Travel & Places", "Objects", "Activities"]
DRAWINGS, SIZE = 8, 32
LEFT_OUT = ("oclock", "thirty", "label", "pushpin")  # two dozen clock faces, and names that resolve to no word


def drawing(icons: dict[str, Any], name: str, code: str | None) -> str | None:
    """One set's SVG of an emoji, found by code point or else by name."""
    name = icons["chars"].get(code, name)
    icon = icons["icons"].get(icons.get("aliases", {}).get(name, {}).get("parent", name))
    if icon is None:
        return None
    usual = {"left": 0, "top": 0, "width": 16, "height": 16}
    box = " ".join(str(icon.get(side, icons.get(side, usual[side]))) for side in usual)
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}">{icon["body"]}</svg>'


def main(folder: Path) -> None:
    sets = [{"chars": {}} | json.loads((folder / f"{name}.json").read_text(encoding="utf-8")) for name in SETS]
    codes = {name: code for code, name in sets[0]["chars"].items()}
    images, ids = [], []
    for name in sorted(name for category in CATEGORIES for name in sets[0]["categories"][category]):
        drawings = [svg for icons in sets if (svg := drawing(icons, name, codes.get(name)))]
        if len(drawings) >= DRAWINGS and not name.endswith(LEFT_OUT):
            pngs = [resvg_py.svg_to_bytes(svg, width=4 * SIZE, skip_system_fonts=True) for svg in drawings[:DRAWINGS]]
            images += [decode(bytes(png), SIZE) for png in pngs]
            ids += [name.replace("-", " ")] * DRAWINGS
    # Five bits a channel look the same at this size, and pack much smaller.
    np.savez_compressed(BUNDLED / "emoji.npz", images=np.stack(images) | 7, ids=ids, parts=["train"] * len(ids))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
