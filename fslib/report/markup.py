"""Tables as Markdown and LaTeX. Whatever a cell holds stays text."""

import re
from dataclasses import dataclass

import pandas as pd

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\textquotedbl{}", "[": "{[}"}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def as_markdown(text: object) -> str:
    # The span keeps a dollar sign from opening a formula in Jupyter.
    plain = re.sub(r"[\\`*_\[\]<>|&~]", lambda match: f"&#{ord(match[0])};", " ".join(str(text).split()))
    return plain.replace("$", "<span>&#36;</span>")


def as_latex(text: object) -> str:
    return "".join(LATEX.get(character, character) for character in " ".join(str(text).split()))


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

    def latex(self) -> str:
        rows = [" & ".join(map(as_latex, row)) + r" \\" for row in self._rows()]
        opening = rf"\begin{{tabular}}{{{'l' * self.cells.shape[1]}}}"
        grid = [opening, r"\toprule", rows[0], r"\midrule", *rows[1:], r"\bottomrule", r"\end{tabular}"]
        caption = rf"\caption{{{as_latex(f'{self.caption} {self.note}')}}}"
        return "\n".join([r"\begin{table}\centering\small", caption, *grid * bool(len(self.cells)), r"\end{table}", ""])

    def _repr_markdown_(self) -> str:
        return self.markdown()
