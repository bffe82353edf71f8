"""Tables as Markdown and LaTeX. Whatever a cell holds stays text."""

import re
from dataclasses import dataclass

import pandas as pd

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\textquotedbl{}", "[": "{[}"}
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
    if all(re.fullmatch(r"[-+\d. ±]*|not run", str(cell)) for cell in cells):
        return "r"
    return "p{5cm}" if max(len(str(cell)) for cell in cells) > 40 else "l"


@dataclass(frozen=True)
class Table:
    caption: str
    cells: pd.DataFrame
    note: str = ""

    def _rows(self) -> list[list[object]]:
        return [list(self.cells.columns), *self.cells.fillna("").to_numpy().tolist()]

    def markdown(self) -> str:
        rows = [f"| {' | '.join(map(as_markdown, row))} |" for row in self._rows()]
        grid = "\n".join([rows[0], "|---" * self.cells.shape[1] + "|", *rows[1:]]) if len(self.cells) else ""
        return "\n\n".join(filter(None, [f"**{as_markdown(self.caption)}**", grid, as_markdown(self.note)])) + "\n"

    def _tabular(self) -> list[str]:
        header, *body = self._rows()
        lines = [" & ".join(map(as_latex, row)) + r" \\" for row in (header, *body)]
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
