"""Tables as Markdown and LaTeX. Whatever a cell holds stays text."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\textquotedbl{}", "[": "{[}"}
LATEX |= {"†": r"$^\dagger$"}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}
CHARACTERS_A_COLUMN = 55  # of a two-column page


def as_markdown(text: object) -> str:
    # The span keeps a dollar sign from opening a formula in Jupyter.
    plain = re.sub(r"[\\`*_\[\]<>|&~]", lambda match: f"&#{ord(match[0])};", " ".join(str(text).split()))
    return plain.replace("$", "<span>&#36;</span>")


def as_latex(text: object) -> str:
    escaped = "".join(LATEX.get(character, character) for character in " ".join(str(text).split()))
    return re.sub(r"(?<![^ ])-(?=[\d ])", "$-$", escaped)  # a minus, not a hyphen


def _alignment(cells: tuple[object, ...]) -> str:
    if all(re.fullmatch(r"[-+\d. ±()/†]*|not run", str(cell)) for cell in cells):
        return "r"
    return "p{7cm}" if max(len(str(cell)) for cell in cells) > 80 else "l"


@dataclass(frozen=True)
class Table:
    """A table of `cells` with a `caption` and a `note`, which a notebook displays. Whatever a cell holds stays text.

    `number`, such as "Table 1", opens the caption in Markdown. LaTeX numbers its tables by itself.
    """

    caption: str
    cells: pd.DataFrame
    note: str = ""
    number: str = ""
    bold: frozenset[tuple[int, str]] = frozenset()  # (line, column)

    def _rows(self) -> list[list[object]]:
        return [list(self.cells.columns), *self.cells.astype(object).where(self.cells.notna(), "").to_numpy().tolist()]

    def _escaped(self, escape: Callable[[object], str], bold: str) -> list[list[str]]:
        header, *body = self._rows()
        rows = [[escape(name) for name in header]]
        for line, row in zip(self.cells.index, body, strict=True):
            pairs = zip(header, map(escape, row), strict=True)
            rows.append([bold % text if (line, name) in self.bold else text for name, text in pairs])
        return rows

    def markdown(self) -> str:
        caption = f"{self.number}. {self.caption}" if self.number else self.caption
        rows = [f"| {' | '.join(row)} |" for row in self._escaped(as_markdown, "**%s**")]
        grid = "\n".join([rows[0], "|---" * self.cells.shape[1] + "|", *rows[1:]]) if len(self.cells) else ""
        return "\n\n".join(filter(None, [f"**{as_markdown(caption)}**", grid, as_markdown(self.note)])) + "\n"

    def _tabular(self) -> list[str]:
        body = self._rows()[1:]
        lines = [" & ".join(row) + r" \\" for row in self._escaped(as_latex, r"\textbf{%s}")]
        opening = rf"\begin{{tabular}}{{{''.join(map(_alignment, zip(*body, strict=True)))}}}"
        return [opening, r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule", r"\end{tabular}%"]

    def latex(self, label: str = "", manuscript: bool = False) -> str:
        """A booktabs table. For a manuscript it needs graphicx too, and fits itself to the column or the page."""
        if self.cells.empty and manuscript:
            return f"% {as_latex(self.caption)}\n"
        body, kind = [] if self.cells.empty else self._tabular(), "table"
        if manuscript:
            body = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", *body, "}"]
            characters = sum(max(len(str(cell)) for cell in column) for column in zip(*self._rows(), strict=True))
            kind = "table*" if characters > CHARACTERS_A_COLUMN else "table"
        caption = rf"\caption{{{as_latex(f'{self.caption} {self.note}')}}}"
        if label:
            caption += rf"\label{{{re.sub('[^A-Za-z0-9:]', '-', label)}}}"
        return "\n".join([rf"\begin{{{kind}}}[t]\centering\small", caption, *body, rf"\end{{{kind}}}", ""])

    def _repr_markdown_(self) -> str:
        return self.markdown()
