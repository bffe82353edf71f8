"""Verdicts rest on the rows of their studies, and on no others."""

import numpy as np
import pytest

from fslib import Results
from fslib.bench import report
from fslib.bench.report import claims, page
from fslib.bench.report.verdicts import HOLDS, NOT_RUN, NOT_SEEN, OPEN, QUOTED
from fslib.bench.results import Estimate
from fslib.bench.results.table import copy_rows

BASE = np.array([40.0, 60, 50, 45])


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


@pytest.mark.parametrize(("mean", "word"), [(5, "better"), (-5, "worse"), (1.84, OPEN)])
def test_the_same_rule_calls_a_method_better_or_worse(mean, word):
    assert report.outcome(Estimate(mean, 0.54, (mean,))) == word


@pytest.fixture
def twice(score):
    """An evaluation with two seeds that agree."""
    return lambda scores, **changes: [score(scores, seed=seed, **changes) for seed in (0, 1)]


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path / "results")


@pytest.fixture
def add(results, tmp_path):
    """Stores rows as those of a study."""

    def add(study, experiment, scores):
        scratch = Results(tmp_path / "scratch")
        copy_rows(scratch.add(experiment, scores).assign(study=study), scratch, results)

    return add


def verdicts(results):
    return dict(zip("abcdefghi", claims.tables(results)[0].cells["verdict"], strict=True))


def test_a_trial_changes_no_claim_and_no_table_of_a_study(results, add, twice):
    add("table1", "comparison", twice(BASE + 6) + twice(BASE, method="prototype"))

    def texts():
        return [table.markdown() for name in ("claims", "table1") for table in report.study_tables(results, name)]

    before = texts()
    results.add("comparison", twice(BASE - 37, settings={"options": {"rate": 3}}) + twice(BASE - 9))
    assert texts() == before and "+6.00" in before[1] and verdicts(results)["a"] == "holds where measured"


def test_rows_of_no_study_are_drawn_but_judge_no_claim(results, twice):
    results.add("comparison", twice(BASE + 6) + twice(BASE, method="prototype"))
    report.redraw(results, results.folder)
    assert "No claim is judged" in (results.folder / "claims.md").read_text()
    assert "| prototype |" in (results.folder / "comparison-mini-imagenet.md").read_text()


def test_a_backbone_that_saw_the_test_classes_is_in_no_verdict_and_its_caption_says_why(results, add, twice):
    seen = {"settings": {"overlap": "yes"}}
    add("table3", "ablation", twice(BASE + 9, **seen) + twice(BASE, variant="image", **seen))
    (table,) = report.tables.tables(results, results.table)
    assert verdicts(results)["f"] == NOT_RUN and "in no verdict" in table.caption and "very classes" in table.caption


def test_a_claim_about_backbones_names_both_sides(results, add, twice):
    add("table1", "comparison", twice(BASE, settings={"setup": "conv4-long", "epochs": 1}))
    add("table1", "comparison", twice(BASE + 9, backbone="resnet12", settings={"setup": "resnet12-long", "epochs": 10}))
    (comparison,) = claims.tables(results)[1].cells.query("claim == '(d)' and difference != ''")["comparison"]
    deeper, conv4 = comparison.split(" - ")
    assert deeper.startswith("resnet12-long with") and "epochs=10" in deeper and "epochs=1," in conv4


def test_verdicts_follow_the_rows_and_ignore_our_extensions(results, add, twice):
    gains = {("image", 1): 0, ("full", 1): 3, ("wrong-names", 1): 0}
    gains |= {("image", 5): 20, ("full", 5): 19, ("wrong-names", 5): 18}
    variants, depths = [], []
    for (name, shots), gain in gains.items():
        variants += twice(BASE + gain, variant=name, n_shot=shots)
    for count, gain in enumerate([0, 1, 2, 3, 3.1, 2.9]):
        depths += twice(BASE + gain, layers=count)
    add("table3", "ablation", variants)
    add("figure3", "layers", depths)
    rivals = twice(BASE + 1, method="tpn-published") + twice(BASE + 9, method="hybrid+")
    add("table1", "comparison", twice(BASE) + rivals)
    html = page.findings(results)
    assert f"1-shot: {HOLDS}; 5-shot: {NOT_SEEN}" in html and "class names help (f, holds in part)." in html
    assert "<b>Holds:</b> three layers are enough (e); names help more at 1-shot than at 5-shot (g)." in html
    judged = {"a": NOT_SEEN, "b": QUOTED, "e": HOLDS, "f": NOT_SEEN, "g": HOLDS}
    assert verdicts(results) == dict.fromkeys("cdhi", NOT_RUN) | judged


def test_claim_a_shows_both_tpns_and_goes_by_the_published_one(results, add, twice):
    add("table1", "comparison", twice(BASE) + twice(BASE - 1, method="tpn-published") + twice(BASE + 1, method="tpn"))
    summary, details = report.study_tables(results, "claims")
    assert verdicts(results)["a"] == f"{HOLDS} where measured" and "after seeing the figures" in summary.note
    assert f"not counted ({NOT_SEEN})" in set(details.cells["verdict"])


@pytest.fixture
def semi_row(score):
    def make(method, gain, **changes):
        usual = {"dataset": "cifar10", "backbone": "cnn3", "variant": "", "layers": 1, "n_labels": 1000}
        usual |= {"protocol": "shuffled", "method": method, "settings": {"test_batch": 125}}
        return score(np.tile([40.0, 60, 50], 1000) + gain, **usual | changes)

    return make


@pytest.mark.parametrize(("gain", "verdict"), [(2, NOT_SEEN), (6, OPEN), (8, "holds where measured")])
def test_scuttle_is_held_to_five_points_on_shuffled_batches(results, add, semi_row, gain, verdict):
    rows = [semi_row("cnn", 0), semi_row("scuttle", gain), semi_row("scuttle", 9, protocol="sorted")]
    rows += [semi_row("scuttle+", 9), semi_row("scuttle", 9, variant="k=2")]
    rows += [semi_row("cnn", 0, backbone="resnet18"), semi_row("scuttle", 3, backbone="resnet18")]
    add("scuttle", "scuttle", rows)
    assert verdicts(results).items() >= {"h": verdict, "i": HOLDS}.items()


def test_scuttle_is_not_paired_with_a_cnn_that_had_other_labels(results, add, semi_row):
    add("scuttle", "scuttle", [semi_row("cnn", 0, seed=0), semi_row("scuttle", 9, seed=7)])
    assert verdicts(results)["h"] == NOT_RUN


def test_a_study_of_scuttle_without_a_pair_has_no_table(results, add, semi_row):
    add("scuttle", "scuttle", [semi_row("cnn", 0)])
    assert report.study_tables(results, "scuttle") == []


def test_a_rerun_says_that_its_verdicts_are_not_the_findings_and_has_no_note_on_rows_that_it_lacks(results, add, score):
    add("table1", "comparison", [score(BASE + 6), score(BASE, method="prototype")])
    assert "differ from fslib's findings" in claims.tables(results)[0].note
    (table,) = report.study_tables(results, "table1")
    assert not [word for word in ("end-to-end", "DN4", "ResNet", "TriNet") if word in table.markdown()]


def test_an_edit_of_notebook_07_changes_the_papers_table(results, add, twice, tmp_path, monkeypatch):
    add("figure3", "layers", twice(BASE, layers=1) + twice(BASE + 2, layers=2))
    name = "notebooks/07_report.ipynb"
    (tmp_path / "notebooks").mkdir()
    (tmp_path / name).write_text((report.papers.SHIPPED / name).read_text().replace("minus one layer fewer", "step"))
    monkeypatch.setattr(report.papers, "SHIPPED", tmp_path)
    assert list(report.study_tables(results, "figure3")[0].cells["step"]) == ["", "+2.00 ± 0.00"]
