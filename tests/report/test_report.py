import numpy as np
import pandas as pd
import pytest
from nbconvert.filters import markdown2html

from fslib import InputError, Results, report
from fslib.report import claims
from fslib.report.markup import Table
from fslib.results import Estimate


@pytest.mark.parametrize(
    ("mean", "ci95", "seeds", "expected", "verdict"),
    [
        (2, 1, (1, 2, 3), "above", claims.HOLDS),
        (2, 1, (-1, 3, 4), "above", claims.OPEN),
        (0.5, 1, (1, 1, 1), "above", claims.OPEN),
        (-2, 1, (-2,), "above", claims.NOT_SEEN),
        (-2, 1, (-2,), "below", claims.HOLDS),
        (0.2, 0.2, (0.2,), "flat", claims.HOLDS),
        (0.4, 0.2, (0.4,), "flat", claims.OPEN),
        (-0.8, 0.2, (-0.8,), "flat", claims.NOT_SEEN),
    ],
)
def test_the_rule_for_verdicts(mean, ci95, seeds, expected, verdict):
    assert claims.verdict(Estimate(mean, ci95, seeds), expected) == verdict


def test_verdicts_follow_the_rows_and_ignore_our_extensions(tmp_path, score):
    results, base = Results(tmp_path), np.array([40.0, 60, 50, 45])
    gains = {
        ("image", 1): 0,
        ("full", 1): 3,
        ("wrong-names", 1): 0,
        ("image", 5): 20,
        ("full", 5): 19,
        ("wrong-names", 5): 18,
    }
    results.add("ablation", [score(base + gain, variant=name, n_shot=k) for (name, k), gain in gains.items()])
    results.add("layers", [score(base + gain, layers=count) for count, gain in enumerate([0, 1, 2, 3, 3.1, 2.9])])
    results.add("comparison", [score(base), score(base + 1, method="tpn"), score(base + 9, method="hybrid+")])
    verdicts = claims.tables(results, "mini-imagenet")[0].cells["verdict"]
    assert dict(zip("abcdefghi", verdicts, strict=True)) == {
        "a": claims.NOT_SEEN,
        "b": claims.QUOTED,
        "c": claims.NOT_RUN,
        "d": claims.NOT_RUN,
        "e": claims.HOLDS,
        "f": claims.NOT_SEEN,
        "g": claims.HOLDS,
        "h": claims.NOT_RUN,
        "i": claims.NOT_RUN,
    }


@pytest.mark.parametrize(("gain", "verdict"), [(3, claims.NOT_SEEN), (6, "holds where measured")])
def test_scuttle_is_held_to_five_points_on_shuffled_batches(tmp_path, score, gain, verdict):
    def row(method, gain, **changes):
        usual = {"dataset": "cifar10", "backbone": "cnn3", "variant": "", "layers": 1, "n_labels": 1000}
        usual |= {"protocol": "shuffled", "method": method, "settings": {"test_batch": 125}}
        return score(np.array([40.0, 60, 50]) + gain, **usual | changes)

    rows = [row("cnn", 0), row("scuttle", gain), row("scuttle", 9, protocol="sorted"), row("scuttle+", 9)]
    rows += [
        row("scuttle", 9, variant="k=2"),
        row("cnn", 0, backbone="resnet18"),
        row("scuttle", 1, backbone="resnet18"),
    ]
    (results := Results(tmp_path)).add("scuttle", rows)
    assert claims.tables(results, "mini-imagenet")[0].cells["verdict"].tolist()[-2:] == [verdict, claims.HOLDS]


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
