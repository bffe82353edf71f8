import numpy as np
import pandas as pd
import pytest
from nbconvert.filters import markdown2html
from PIL import Image

from fslib import InputError, Results, cli, report
from fslib.report import claims, tables
from fslib.report.markup import Table
from fslib.report.verdicts import HOLDS, NOT_RUN, NOT_SEEN, OPEN, QUOTED
from fslib.results import Estimate


@pytest.mark.parametrize(
    ("mean", "ci95", "seeds", "expected", "verdict"),
    [
        (2, 1, (1.9, 2, 2.1), "above", HOLDS),
        (2, 1, (1, 2, 3), "above", OPEN),  # the seeds alone give ±2.5
        (0.5, 1, (0.5, 0.5, 0.5), "above", OPEN),
        (-2, 1, (-2, -2), "above", NOT_SEEN),
        (-2, 1, (-2, -2), "below", HOLDS),
        (1.9, 0.1, (1.9,), "above", OPEN),
        (2.1, 0.1, (2.1,), "above", HOLDS),
        (0.2, 0.2, (0.2, 0.2), "flat", HOLDS),
        (0.2, 0.2, (0.2,), "flat", OPEN),
        (0.4, 0.2, (0.4, 0.4), "flat", OPEN),
        (-0.8, 0.2, (-0.8, -0.8), "flat", NOT_SEEN),
    ],
)
def test_the_rule_for_verdicts(mean, ci95, seeds, expected, verdict):
    assert report.verdict(Estimate(mean, ci95, seeds), expected) == verdict


@pytest.fixture
def twice(score):
    """An evaluation with two seeds that agree."""
    return lambda scores, **changes: [score(scores, seed=seed, **changes) for seed in (0, 1)]


def test_a_row_of_another_protocol_changes_no_verdict(tmp_path, twice):
    results, base = Results(tmp_path), np.array([40.0, 60, 50, 45])
    results.add(
        "comparison", twice(base + 2, settings={"epochs": 2}) + twice(base, method="tpn", settings={"epochs": 2})
    )
    results.add("comparison", twice(base + 17, settings={"epochs": 8}))
    (part,) = (
        part
        for part in claims.parts(results, "mini-imagenet")
        if part.comparison == "hybrid - tpn, 1-shot" and part.claim == "a"
    )
    assert part.difference.mean == 2
    first, second, _ = tables.comparison(results, "mini-imagenet")
    assert "epochs=2" in first.caption and list(first.cells["method"]) == ["tpn", "hybrid"]
    assert "epochs=8" in second.caption and list(second.cells["method"]) == ["hybrid"]


@pytest.mark.parametrize(("later_seeds", "gain"), [(1, 2), (2, 7), (3, 7)])
def test_of_two_setups_as_full_a_verdict_takes_more_seeds_then_the_newer(tmp_path, score, later_seeds, gain):
    results, base = Results(tmp_path), np.array([40.0, 60, 50, 45])
    for epochs, seeds, lead in [(2, 2, 2), (8, later_seeds, 7)]:
        for seed in range(seeds):
            setup = {"seed": seed, "settings": {"epochs": epochs}}
            results.add("comparison", [score(base + lead, **setup), score(base, method="tpn", **setup)])
    parts = claims.parts(results, "mini-imagenet")
    assert next(part for part in parts if part.comparison == "hybrid - tpn, 1-shot").difference.mean == gain


def test_the_comparison_draws_the_fullest_setups_in_the_order_of_its_tables(tmp_path, score):
    results, methods = Results(tmp_path), ["hybrid", "tpn", "gnn", "feat"]
    for size, count in {32: 3, 48: 2, 56: 3, 64: 3, 84: 4}.items():
        results.add("comparison", [score([40, 60], image_size=size, method=method) for method in methods[:count]])
    titles = [axes.get_title() for axes in report.plots.comparison(results, "mini-imagenet").axes]
    assert [title.split(", ")[2] for title in titles] == ["32 px", "56 px", "64 px", "84 px"]


def test_a_curve_is_of_one_model(tmp_path, twice):
    results, base = Results(tmp_path), np.array([40.0, 60])
    for count in range(6):
        results.add("layers", twice(base + count, layers=count, settings={"width": 64}))
    for count in range(3):
        results.add("layers", twice(base + 30 + 2 * count, layers=count, settings={"width": 16}))
    found = [part.difference.mean for part in claims.parts(results, "mini-imagenet") if part.claim == "e"]
    assert found == [1, 1, 1, 2]
    assert [(len(table.cells), "width=16" in table.caption) for table in tables.layers(results, "mini-imagenet")] == [
        (6, False),
        (3, True),
    ]
    curves = [axes.lines[0].get_ydata().tolist() for axes in report.plots.layers(results, "mini-imagenet").axes]
    assert curves == [[50, 51, 52, 53, 54, 55], [80, 82, 84]]


def test_verdicts_follow_the_rows_and_ignore_our_extensions(tmp_path, twice):
    results, base = Results(tmp_path), np.array([40.0, 60, 50, 45])
    gains = {
        ("image", 1): 0,
        ("full", 1): 3,
        ("wrong-names", 1): 0,
        ("image", 5): 20,
        ("full", 5): 19,
        ("wrong-names", 5): 18,
    }
    for (name, shots), gain in gains.items():
        results.add("ablation", twice(base + gain, variant=name, n_shot=shots))
    for count, gain in enumerate([0, 1, 2, 3, 3.1, 2.9]):
        results.add("layers", twice(base + gain, layers=count))
    results.add("comparison", twice(base) + twice(base + 1, method="tpn") + twice(base + 9, method="hybrid+"))
    assert claims.tables(results, "mini-imagenet")[0].cells["by part"][5] == f"1-shot: {HOLDS}; 5-shot: {NOT_SEEN}"
    verdicts = claims.tables(results, "mini-imagenet")[0].cells["verdict"]
    assert dict(zip("abcdefghi", verdicts, strict=True)) == {
        "a": NOT_SEEN,
        "b": QUOTED,
        "c": NOT_RUN,
        "d": NOT_RUN,
        "e": HOLDS,
        "f": NOT_SEEN,
        "g": HOLDS,
        "h": NOT_RUN,
        "i": NOT_RUN,
    }


@pytest.mark.parametrize(("gain", "verdict"), [(2, NOT_SEEN), (6, OPEN), (8, "holds where measured")])
def test_scuttle_is_held_to_five_points_on_shuffled_batches(tmp_path, score, gain, verdict):
    def row(method, gain, **changes):
        usual = {"dataset": "cifar10", "backbone": "cnn3", "variant": "", "layers": 1, "n_labels": 1000}
        usual |= {"protocol": "shuffled", "method": method, "settings": {"test_batch": 125}}
        return score(np.tile([40.0, 60, 50], 1000) + gain, **usual | changes)

    rows = [row("cnn", 0), row("scuttle", gain), row("scuttle", 9, protocol="sorted"), row("scuttle+", 9)]
    rows += [
        row("scuttle", 9, variant="k=2"),
        row("cnn", 0, backbone="resnet18"),
        row("scuttle", 3, backbone="resnet18"),
    ]
    (results := Results(tmp_path)).add("scuttle", rows)
    assert claims.tables(results, "mini-imagenet")[0].cells["verdict"].tolist()[-2:] == [verdict, HOLDS]


def test_a_table_that_was_not_run_says_so_and_gives_the_command(tmp_path, score):
    results = Results(tmp_path)
    results.add("comparison", [score([50, 60])])
    report.redraw(results, tmp_path)
    assert (
        "| hybrid | other queries, names | 1 | 55.00 ± 9.80 |" in (tmp_path / "comparison-mini-imagenet.md").read_text()
    )
    tiered = (tmp_path / "comparison-tiered-imagenet.md").read_text()
    assert "not run" in tiered and "fslib prepare tiered-imagenet" in tiered and "±" not in tiered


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
    last = report.plots.attention(results, "mine").axes[0].get_yticklabels()[-1].get_text()
    assert len(last) <= 26 and last.endswith("end")


def test_one_backbone_with_two_kinds_of_pretraining_gets_two_tables(tmp_path, score):
    results = Results(tmp_path)
    results.add("comparison", [score([50, 60]), score([80, 90], pretraining="external")])
    fair, outside, _ = report.tables.comparison(results, "mini-imagenet")
    assert "55.00" in fair.markdown() and "85.00" in outside.markdown() and "Not comparable" in outside.markdown()


def test_the_paper_style_fits_a_column_and_drops_the_title(tmp_path, score):
    results = Results(tmp_path)
    results.add("layers", [score([50, 60, 70], layers=count) for count in (0, 1)])
    assert cli.main(["figures", "--results", str(tmp_path), "--style", "paper"]) == 0
    picture = Image.open(tmp_path / "paper/layers-mini-imagenet.png")
    assert picture.width / picture.info["dpi"][0] == pytest.approx(3.25, abs=0.01)
    assert r"\label{tab:layers-mini-imagenet-1}" in (tmp_path / "paper/layers-mini-imagenet.tex").read_text()
    with report.style.theme("paper"):
        assert not report.plots.layers(results, "mini-imagenet").get_suptitle()
