"""report.html: the findings, then executed notebooks or a check. It needs no network and no other file."""

import base64
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from html import escape
from pathlib import Path

import mistune
import nbformat
from latex2mathml.converter import convert
from nbconvert import TemplateExporter

from fslib.bench import report, store
from fslib.bench.report.markup import Table
from fslib.bench.results import Results
from fslib.bench.shipped import SHIPPED

HERE = Path(__file__).parent
MANUAL = ("README.md", "docs/*.md", "data/README.md", "CHANGELOG.md")
DEMO = "The notebooks below ran as a demo on small data. They show how fslib works, and are no verdict on the papers."
RERUN = (
    "This run trained and evaluated anew, and compared each accuracy with <i>the reference</i>: results measured "
    "earlier with fslib, not the papers' own figures. The findings rest on the reference."
)
TOPICS = {  # each claim in a few words
    "a": "the hybrid GNN beats six baselines",
    "b": "the hybrid GNN leads three later methods at 1-shot only",
    "c": "the comparison on tiered-ImageNet",
    "d": "more shots and a deeper backbone help",
    "e": "three layers are enough",
    "f": "class names help",
    "g": "names help more at 1-shot than at 5-shot",
    "h": "SCUTTLE gains 5 points over its CNN",
    "i": "SCUTTLE helps deeper CNNs too",
}


def _anchor(file: str) -> str:
    """The id of a section, from its heading or from the file that it shows."""
    return re.sub(r"[/ ]", "-", re.sub(r"^notebooks/|\.(md|ipynb)$", "", file)).lower()


class _Renderer(mistune.HTMLRenderer):
    """nbconvert's own Markdown needs MathJax from the network. Here links stay only if they lead to the `files`."""

    def __init__(self, file: str, files: Collection[str]) -> None:
        super().__init__(escape=False)
        self.file, self.files = file, files

    def link(self, text: str, url: str, title: str | None = None) -> str:
        name, _, heading = url.partition("#")
        target = posixpath.normpath(posixpath.join(self.file, "..", name)) if name else self.file
        if target in self.files:
            url = f"#{_anchor(target)}-{heading}" if heading and target.endswith(".md") else f"#{_anchor(target)}"
        elif not (url.startswith("https://") and self.file.endswith(".ipynb")):
            return text
        return super().link(text, url, title)

    def heading(self, text: str, level: int, **attrs: object) -> str:
        name = re.sub(r"<.*?>|[^\w -]", "", text.lower()).replace(" ", "-")
        return super().heading(text, level, id=f"{_anchor(self.file)}-{name}")

    def image(self, text: str, url: str, title: str | None = None) -> str:
        return ""

    def inline_math(self, text: str) -> str:
        return _formula(text, "inline")

    def block_math(self, text: str) -> str:
        return _scrolling(_formula(text, "block"))


def _formula(latex: str, display: str) -> str:
    try:
        return convert(latex, display=display)
    except Exception:  # the library's errors have no common type
        return f"<code>{escape(latex)}</code>"


def _scrolling(content: str) -> str:
    return f'<div class="scroll" tabindex="0">{content}</div>'


def _html(markdown: str, file: str = "", files: Collection[str] = ()) -> str:
    plugins = ["table", "math"] if file.endswith(".ipynb") else ["table"]
    html = str(mistune.create_markdown(renderer=_Renderer(file, files), plugins=plugins)(markdown))
    html = html.replace(" ± ", "&nbsp;±&nbsp;").replace("(± ", "(±&nbsp;")
    return re.sub(r"<table.*?</table>", lambda table: _scrolling(table[0]), html, flags=re.DOTALL)


def _picture(png: str, alt: str) -> str:
    """`png` is in base64."""
    return _scrolling(f'<img alt="{escape(alt)}" src="data:image/png;base64,{png}">')


def of_tables(tables: Sequence[Table]) -> str:
    return "\n".join(_html(table.markdown()) for table in tables)


def findings(results: Results) -> str:
    """The verdicts in a sentence and in a table, and Table 1."""
    summary, topics = report.study_tables(results, "claims")[0], defaultdict(list)
    for claim, _, word, remark in summary.cells.itertuples(index=False):
        extent = ", holds in part" if ": holds" in remark else ", only just" if "only just" in remark else ""
        topics[word].append(f"{TOPICS[claim[1]]} ({claim[1]}{extent})")
    parts = [f"<li><b>{word.capitalize()}:</b> {'; '.join(topics[word])}.</li>" for word in sorted(topics)]
    verdicts = f'<ul class="tally">{"".join(parts)}</ul>\n<div class="claims">{of_tables([summary])}</div>\n'
    return verdicts + of_tables(report.study_tables(results, "table1"))


def of_studies(results: Results, studies: Sequence[str]) -> str:
    """The tables and figures of some studies, as `redraw` has written them beside the results."""
    parts = []
    for study in studies:
        for path in (results.folder / f"{study}.md", results.folder / report.EXTRA / f"{study}.md"):
            parts += [_html(path.read_text(encoding="utf-8"))] if path.exists() else []
            if (path := path.with_suffix(".png")).exists():
                parts.append(_picture(base64.b64encode(path.read_bytes()).decode(), f"The figure of {study}"))
    return "\n".join(parts)


def _write(lead: str, sections: Mapping[str, str], target: Path) -> Path:
    """The page replaces an earlier one only once it is whole."""
    anchors = {title: escape(_anchor(title)) for title in sections}
    template, style = ((HERE / name).read_text(encoding="utf-8") for name in ("page.html", "page.css"))
    contents = "".join(f'<li><a href="#{anchors[title]}">{escape(title)}</a></li>' for title in sections)
    body = "\n".join(f'<section id="{anchors[title]}">\n{html}\n</section>' for title, html in sections.items())
    with store.atomic(target) as temporary:
        temporary.write_text(
            template.format(style=style, lead=lead, contents=contents, sections=body), encoding="utf-8"
        )
    return target


def write_sections(sections: Mapping[str, str], lead: str, target: Path) -> Path:
    """The page of a rerun: its outcome as one line of text, then HTML sections by their headings."""
    filled = {heading: f"<h2>{escape(heading)}</h2>\n{content}" for heading, content in sections.items() if content}
    return _write(f'<p class="notice">{RERUN} <b>{escape(lead)}</b></p>', filled, target)


def write(paths: Sequence[Path], target: Path) -> Path:
    """A page of executed notebooks, after the committed findings and before the manual that they link to."""
    exporter = TemplateExporter(
        template_name="base",
        raw_template=(HERE / "notebook.j2").read_text(encoding="utf-8"),
        filters={"markdown": _html, "picture": _picture, "scrolling": _scrolling},
        preprocessors=["nbconvert.preprocessors.CoalesceStreamsPreprocessor"],
    )
    notebooks = {f"notebooks/{path.name}": nbformat.read(path, 4) for path in paths}
    manual = {path.relative_to(SHIPPED).as_posix(): path for each in MANUAL for path in sorted(SHIPPED.glob(each))}
    files = {*notebooks, *manual}
    profiles = [each.metadata.get("papermill", {}).get("parameters", {}).get("profile") for each in notebooks.values()]
    demo = f'<p class="notice">{DEMO}</p>' if "demo" in profiles else ""
    sections = {"Findings": f"<h2>Findings</h2>\n{findings(Results(SHIPPED / 'figures'))}{demo}"}
    for file, notebook in notebooks.items():
        sections[file] = exporter.from_notebook_node(notebook, {"file": file, "files": files})[0]
    sections |= {file: _html(path.read_text(encoding="utf-8"), file, files) for file, path in manual.items()}
    lead = "<p>The findings come with fslib, and were measured on the real benchmarks. This run's notebooks follow.</p>"
    return _write(lead, sections, target)
