"""Executed notebooks as one HTML page that needs no network and no other file."""

import base64
import io
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

import mistune
import nbformat
from latex2mathml.converter import convert
from nbformat import NotebookNode
from PIL import Image

from fslib.core import store

DEMO = "This is a demo on small data. It shows how fslib works, and is no verdict on the papers."
HIDDEN = {"parameters", "injected-parameters", "setup"}  # cell tags
SMALLEST_SCALE = 0.75  # a narrower screen scrolls a figure, so that its labels stay readable


class _Renderer(mistune.HTMLRenderer):
    """Formulas become MathML. A link stays one if it leads to a notebook on this page, or to the web."""

    def __init__(self, notebooks: set[str]) -> None:
        super().__init__(escape=False)
        self.notebooks = notebooks

    def link(self, text: str, url: str, title: str | None = None) -> str:
        if (name := url.partition("#")[0]) in self.notebooks:
            return super().link(text, f"#{Path(name).stem}", title)
        return super().link(text, url, title) if url.startswith("https://") else text

    def inline_math(self, text: str) -> str:
        return convert(text)

    def block_math(self, text: str) -> str:
        return _scrolling(convert(text, display="block"))


def _scrolling(content: str) -> str:
    return f'<div class="scroll" tabindex="0">{content}</div>'


def _unbroken(table: str) -> str:
    return table.replace(" ± ", "&nbsp;±&nbsp;")


def _with_scrolling_tables(html: str) -> str:
    return re.sub(r"<table.*?</table>", lambda table: _scrolling(_unbroken(table[0])), html, flags=re.DOTALL)


def _output(output: NotebookNode, markdown: mistune.Markdown) -> str:
    """Progress bars and notices go to standard error, and are left out."""
    data = output.get("data", {})
    if output.get("name") == "stdout":
        return f"<pre>{escape(output.text)}</pre>"
    if "image/png" in data:
        width = Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).width // 2
        alt = escape(output.get("metadata", {}).get("image/png", {}).get("alt", "A figure"))
        size = f"width: min(100%, {width * 1.3:.0f}px); min-width: {min(width, 900) * SMALLEST_SCALE:.0f}px"
        return _scrolling(f'<img alt="{alt}" style="{size}" src="data:image/png;base64,{data["image/png"].strip()}">')
    if "text/markdown" in data:
        return _with_scrolling_tables(str(markdown(data["text/markdown"])))
    if "text/html" in data:
        return _with_scrolling_tables(data["text/html"])
    return f"<pre>{escape(data['text/plain'])}</pre>" if "text/plain" in data else ""


def _section(name: str, notebook: NotebookNode, markdown: mistune.Markdown) -> str:
    given = notebook.metadata.get("papermill", {}).get("parameters", {})
    changes = [f"{key} {value}" for key, value in given.items() if key != "out" and value is not None]
    parts = []
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            parts.append(_with_scrolling_tables(str(markdown(cell.source))))
        elif "parameters" in cell.metadata.get("tags", []):
            parts.append(f'<p class="aside">Run with {escape(", ".join(changes) or "the defaults")}.</p>')
        elif cell.cell_type == "code" and not HIDDEN & set(cell.metadata.get("tags", [])):
            parts.append(f"<details><summary>Code</summary><pre class=code>{escape(cell.source)}</pre></details>")
            outputs = "".join(_output(output, markdown) for output in cell.outputs)
            parts.append(outputs.replace("</pre><pre>", ""))  # printed lines arrive in pieces
    return f'<section id="{escape(Path(name).stem)}">\n' + "\n".join(parts) + "\n</section>"


def write(paths: Sequence[Path], target: Path) -> Path:
    """The page replaces an earlier one only once it is whole."""
    notebooks = {path.name: nbformat.read(path, 4) for path in paths}
    markdown = mistune.create_markdown(renderer=_Renderer(set(notebooks)), plugins=["table", "math"])
    profiles = [each.metadata.get("papermill", {}).get("parameters", {}).get("profile") for each in notebooks.values()]
    contents = [f'<li><a href="#{escape(path.stem)}">{escape(path.stem.replace("_", " "))}</a></li>' for path in paths]
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>fslib report</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n<link rel="icon" href="data:,">',
        f"<style>{Path(__file__).with_name('page.css').read_text(encoding='utf-8')}</style>",
        "<main>\n<h1>fslib report</h1>",
        f'<p class="warning">{DEMO}</p>' if "demo" in profiles else "",
        f"<nav><ul>{''.join(contents)}</ul></nav>",
        *(_section(name, notebook, markdown) for name, notebook in notebooks.items()),
        "</main>\n</html>\n",
    ]
    with store.atomic(target) as temporary:
        temporary.write_text("\n".join(parts), encoding="utf-8")
    return target
