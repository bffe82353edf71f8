"""report.html: the findings, then executed notebooks or a check. It needs no network and no other file."""

import base64
import io
import os
import re
from collections.abc import Collection, Mapping, Sequence
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

import mistune
import nbformat
from latex2mathml.converter import convert
from nbformat import NotebookNode
from PIL import Image

from fslib.bench import report, store
from fslib.bench.report.markup import Table
from fslib.bench.results import Results
from fslib.bench.shipped import SHIPPED

DEMO = "The notebooks below ran as a demo on small data. They show how fslib works, and are no verdict on the papers."
HIDDEN = {"parameters", "injected-parameters", "setup", "findings"}  # cell tags. The page opens with the findings
SMALLEST_SCALE = 0.75  # a narrower screen scrolls a figure, so that its labels stay readable
MANUAL = ("README.md", "docs/*.md", "data/README.md")


def _anchor(file: str, heading: str = "") -> str:
    """The id of a notebook, of a page of the manual, or of a heading in that."""
    page = Path(file).stem if file.endswith(".ipynb") else file.removesuffix(".md").replace("/", "-")
    return f"{page}-{heading}" if heading and file.endswith(".md") else page


class _Renderer(mistune.HTMLRenderer):
    """Formulas become MathML. Links stay if they lead to the `files` here, or from a notebook to the web."""

    def __init__(self, file: str, files: Collection[str]) -> None:
        super().__init__(escape=False)
        self.file, self.files = file, files

    def link(self, text: str, url: str, title: str | None = None) -> str:
        name, _, heading = url.partition("#")
        target = Path(os.path.normpath(Path(self.file).parent / name)).as_posix() if name else self.file
        if target in self.files:
            return super().link(text, f"#{_anchor(target, heading)}", title)
        return super().link(text, url, title) if url.startswith("https://") and self.file.endswith(".ipynb") else text

    def image(self, text: str, url: str, title: str | None = None) -> str:
        return ""

    def heading(self, text: str, level: int, **attrs: object) -> str:
        if not self.file.endswith(".md"):
            return super().heading(text, level)
        name = re.sub(r"<.*?>|[^\w -]", "", text.lower()).replace(" ", "-")
        return super().heading(text, level, id=_anchor(self.file, name))

    def inline_math(self, text: str) -> str:
        return convert(text)

    def block_math(self, text: str) -> str:
        return _scrolling(convert(text, display="block"))


def _html(markdown: str, file: str = "", files: Collection[str] = ()) -> str:
    plugins = ["table"] if file.endswith(".md") else ["table", "math"]
    return _with_scrolling_tables(
        str(mistune.create_markdown(renderer=_Renderer(file, files), plugins=plugins)(markdown))
    )


def _scrolling(content: str) -> str:
    return f'<div class="scroll" tabindex="0">{content}</div>'


def _unbroken(table: str) -> str:
    return table.replace(" ± ", "&nbsp;±&nbsp;")


def _with_scrolling_tables(html: str) -> str:
    return re.sub(r"<table.*?</table>", lambda table: _scrolling(_unbroken(table[0])), html, flags=re.DOTALL)


def _picture(png: bytes, alt: str) -> str:
    width = Image.open(io.BytesIO(png)).width // 2
    size = f"width: min(100%, {width * 1.3:.0f}px); min-width: {min(width, 900) * SMALLEST_SCALE:.0f}px"
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return _scrolling(f'<img alt="{escape(alt)}" style="{size}" src="{source}">')


def _output(output: NotebookNode) -> str:
    """Progress bars and notices go to standard error, and are left out."""
    data = output.get("data", {})
    if output.get("name") == "stdout":
        return f"<pre>{escape(output.text)}</pre>"
    if "image/png" in data:
        alt = output.get("metadata", {}).get("image/png", {}).get("alt", "A figure")
        return _picture(base64.b64decode(data["image/png"]), alt)
    if "text/markdown" in data:
        return _html(data["text/markdown"])
    if "text/html" in data:
        return _with_scrolling_tables(data["text/html"])
    return f"<pre>{escape(data['text/plain'])}</pre>" if "text/plain" in data else ""


def _settings_line(notebook: NotebookNode) -> str:
    """The settings as the notebook printed them, with those edited in its cell. Else those that it was given."""
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", []))
    if found := re.search(r"^Settings: .*", printed, re.MULTILINE):
        return found[0]
    given = notebook.metadata.get("papermill", {}).get("parameters", {})
    return "Run with " + (", ".join(f"{key}={value!r}" for key, value in given.items()) or "the defaults")


def _notebook(file: str, notebook: NotebookNode, files: Collection[str]) -> str:
    parts = []
    for cell in notebook.cells:
        tags = set(cell.metadata.get("tags", []))
        if "parameters" in tags:
            parts.append(f'<p class="aside">{escape(_settings_line(notebook))}.</p>')
        elif HIDDEN & tags:
            continue
        elif cell.cell_type == "markdown":
            parts.append(_html(cell.source, file, files))
        elif cell.cell_type == "code":
            parts.append(f"<details><summary>Code</summary><pre class=code>{escape(cell.source)}</pre></details>")
            outputs = "".join(map(_output, cell.outputs))
            parts.append(outputs.replace("</pre><pre>", ""))  # printed lines arrive in pieces
    return "\n".join(parts)


def of_tables(tables: Sequence[Table]) -> str:
    return "\n".join(_html(table.markdown()) for table in tables)


def findings(results: Results) -> str:
    """The verdicts and Table 1 of some results."""
    return of_tables(report.study_tables(results, "claims")[:1] + report.study_tables(results, "table1"))


def of_studies(results: Results, studies: Sequence[str]) -> str:
    """The tables and figures of some studies."""
    parts = []
    with TemporaryDirectory() as scratch:
        for study in studies:
            for path in report.draw(results, study, "", scratch):
                if path.suffix == ".md":
                    parts.append(_html(path.read_text(encoding="utf-8")))
                elif path.suffix == ".png":
                    parts.append(_picture(path.read_bytes(), f"The figure of {study}"))
    return "\n".join(parts)


def _section(anchor: str, content: str) -> str:
    return f'<section id="{escape(anchor)}">\n{content}\n</section>'


def _nav(titles: Mapping[str, str]) -> str:
    items = [f'<li><a href="#{escape(anchor)}">{escape(title)}</a></li>' for anchor, title in titles.items()]
    return f"<nav><ul>{''.join(items)}</ul></nav>"


def _write(parts: Sequence[str], target: Path) -> Path:
    """The page replaces an earlier one only once it is whole."""
    opening = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>fslib report</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n<link rel="icon" href="data:,">',
        f"<style>{Path(__file__).with_name('page.css').read_text(encoding='utf-8')}</style>",
        "<main>\n<h1>fslib report</h1>",
    ]
    with store.atomic(target) as temporary:
        temporary.write_text("\n".join([*opening, *parts, "</main>\n</html>\n"]), encoding="utf-8")
    return target


def write_sections(sections: Mapping[str, str], lead: str, target: Path) -> Path:
    """A page of HTML sections by their headings, under one line of text."""
    filled = {heading.lower().replace(" ", "-"): heading for heading, content in sections.items() if content}
    parts = [_section(anchor, f"<h2>{heading}</h2>\n{sections[heading]}") for anchor, heading in filled.items()]
    return _write([f'<p class="warning">{escape(lead)}</p>', _nav(filled), *parts], target)


def write(paths: Sequence[Path], target: Path) -> Path:
    """A page of executed notebooks, after the committed findings and before the manual that they link to."""
    notebooks = {f"notebooks/{path.name}": nbformat.read(path, 4) for path in paths}
    manual = {path.relative_to(SHIPPED).as_posix(): path for each in MANUAL for path in sorted(SHIPPED.glob(each))}
    files = {*notebooks, *manual}
    profiles = [each.metadata.get("papermill", {}).get("parameters", {}).get("profile") for each in notebooks.values()]
    titles = {_anchor(file): Path(file).stem.replace("_", " ") for file in notebooks}
    introduction = "<h2>Findings</h2>\n<p>These were measured on the real benchmarks, and come with fslib.</p>\n"
    parts = [
        _nav({"findings": "Findings"} | titles | ({"README": "The manual"} if "README.md" in manual else {})),
        _section("findings", introduction + findings(Results(SHIPPED / "figures"))),
        f'<p class="warning">{DEMO}</p>' if "demo" in profiles else "",
        *(_section(_anchor(file), _notebook(file, notebook, files)) for file, notebook in notebooks.items()),
        *(_section(_anchor(file), _html(path.read_text("utf-8"), file, files)) for file, path in manual.items()),
    ]
    return _write(parts, target)
