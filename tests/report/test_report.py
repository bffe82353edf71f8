import re
import shutil
import subprocess
from itertools import product

import numpy as np
import pandas as pd
import pytest
from nbconvert.filters import markdown2html
from PIL import Image

from fslib import InputError, Results
from fslib.bench import cli, notebook, report
from fslib.bench.report import tables
from fslib.bench.report.markup import Table


def test_every_row_is_drawn_with_the_settings_in_which_it_differs(tmp_path, score):
    results = Results(tmp_path)
    for rate, steps in product([0.1, 0.2], [5, 50]):
        results.add(
            "comparison", [score([steps, 100 * rate], settings={"options": {"rate": rate}, "head_steps": steps})]
        )
    (table,) = tables.tables(results, results.table)
    assert table.cells[["options", "head_steps"]].to_numpy().tolist() == [
        ["rate=0.1", "5"],
        ["rate=0.1", "50"],
        ["rate=0.2", "5"],
        ["rate=0.2", "50"],
    ]


def test_a_row_never_mixes_options_without_saying_which_protocol_has_which(tmp_path, score):
    results = Results(tmp_path)

    def lines_with(protocol, alpha):
        added = score([50, 60], method="tpn", protocol=protocol, settings={"options": {"alpha": alpha}})
        results.add("comparison", [added])
        (table,) = tables.tables(results, results.table)
        return table.cells

    lines_with("unbalanced", 0.9)
    assert list(lines_with("balanced", 0.5)["options"]) == ["unbalanced: alpha=0.9; balanced: alpha=0.5"]
    assert lines_with("balanced", 0.9)[["options", "1-shot unbalanced"]].to_numpy().tolist() == [
        ["alpha=0.9", "55.00 ± 9.80"],
        ["alpha=0.5", "not run"],
    ]


def test_a_curve_is_of_one_model(tmp_path, score):
    results, base = Results(tmp_path), np.array([40.0, 60])
    results.add("layers", [score(base + count, layers=count, settings={"width": 64}) for count in range(6)])
    results.add("layers", [score(base + 30 + 2 * count, layers=count, settings={"width": 16}) for count in range(3)])
    (axes,) = report.plots.by_layers(results, results.table).axes
    curves = {bars.get_label(): list(bars.lines[0].get_ydata()) for bars in axes.containers}
    assert curves == {"width=64": [50, 51, 52, 53, 54, 55], "width=16": [80, 82, 84]}


def test_the_ablation_has_the_differences_that_its_notebook_points_to(tmp_path, score):
    results, gains = Results(tmp_path), {"image": 0, "label": 3, "full": 2}
    results.add("ablation", [score([40 + gain, 60 + gain], variant=name) for name, gain in gains.items()])
    label = tables.tables(results, results.table)[0].cells.set_index("variant").loc["label"]
    assert label["minus image"].startswith("+3.00") and label["full minus this"].startswith("-1.00")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_paper_style_goes_into_a_manuscript_as_it_is(tmp_path):
    paths = [
        path
        for name in ("claims", "table1", "table2", "table3", "figure3", "scuttle", "protocols")
        for path in report.draw(notebook.measured(), name, "", tmp_path, "paper")
    ]
    sources = [path for path in paths if path.suffix == ".tex"]
    body = [rf"\input{{{path.relative_to(tmp_path).as_posix()}}}\clearpage" for path in sources]
    body += [
        rf"\noindent\includegraphics[width=\linewidth]{{{path.name}}}\par" for path in paths if path.suffix == ".pdf"
    ]
    opening = [r"\documentclass[twocolumn]{article}", r"\usepackage{booktabs,graphicx}", r"\begin{document}"]
    (tmp_path / "main.tex").write_text("\n".join([*opening, *body, r"\end{document}"]))
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "main"], cwd=tmp_path, check=True, input=b"")
    assert not re.findall(r"Overfull .hbox|Float too large", (tmp_path / "main.log").read_text("latin-1"))

    assert not any(re.search(r"caption\{(Table|Figure)|set aside", path.read_text()) for path in sources)
    table1 = (tmp_path / "table1.tex").read_text()
    assert r"\textbf{" in table1 and "ProtoNet &" in table1 and "prototype" not in table1


def test_names_stay_text_in_tables_and_plots(tmp_path):
    name = "<b>$x_{1$ & 100% | \\input *a*"
    table = Table("caption", pd.DataFrame({"class": [name]}))
    page = markdown2html(table.markdown())
    assert "<b>" not in page and "<em>" not in page and page.count("<td") == 1
    assert r"\textless{}b\textgreater{}\$x\_\{1\$ \& 100\% \textbar{} \textbackslash{}input *a*" in table.latex()
    Results(tmp_path).add_arrays("attention", "set", weights=np.eye(2), labels=[name, "b"], words=[name, "=c"])
    assert report.draw(Results(tmp_path), "attention", "set", tmp_path)[0].read_bytes().startswith(b"\x89PNG")


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no results.csv"):
        report.redraw(Results(tmp_path), tmp_path)


def test_names_that_the_font_lacks_get_one_notice_and_long_ones_are_shortened(tmp_path, capsys, recwarn):
    results, names = Results(tmp_path), ["猫", "犬と鳥", "a" * 150 + "end"]
    results.add_arrays("attention", "mine", weights=np.eye(3), labels=names, words=names)
    report.draw(results, "attention", "mine", tmp_path)
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]
    last = report.arrays.attention(results, "mine").axes[0].get_yticklabels()[-1].get_text()
    assert len(last) <= 26 and last.endswith("end")


def test_one_backbone_with_two_kinds_of_pretraining_gets_two_tables(tmp_path, score):
    results = Results(tmp_path)
    results.add("comparison", [score([50, 60]), score([80, 90], pretraining="external")])
    fair, outside = tables.tables(results, results.table)
    assert "55.00" in fair.markdown() and "85.00" in outside.markdown() and "Not comparable" in outside.markdown()


def test_the_paper_style_fits_a_column_and_drops_the_title(tmp_path, score):
    results = Results(tmp_path)
    results.add("layers", [score([50, 60, 70], layers=count) for count in (0, 1)])
    assert cli.main(["figures", "--results", str(tmp_path), "--style", "paper"]) == 0
    picture = Image.open(tmp_path / "paper/layers-mini-imagenet.png")
    assert picture.width / picture.info["dpi"][0] == pytest.approx(3.25, abs=0.01)
    assert r"\label{tab:layers-mini-imagenet-1}" in (tmp_path / "paper/layers-mini-imagenet.tex").read_text()
    with report.style.theme("paper"):
        assert not report.plots.by_layers(results, results.table).get_suptitle()


def test_figure_3_is_one_curve_though_0_layers_leave_an_option_unused():
    committed = notebook.measured()
    (axes,) = report.plots.by_layers(committed, committed.table.query("study == 'figure3'")).axes
    assert [list(curve.lines[0].get_xdata()) for curve in axes.containers] == [[0, 1, 2, 3, 4, 5]]
