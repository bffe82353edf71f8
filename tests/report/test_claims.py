"""Verdicts rest on the rows of their studies, and on no others."""

import numpy as np
import pytest

from fslib import Results
from fslib.bench import notebook, report
from fslib.bench.report import claims, papers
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
        return [
            path.read_text()
            for name in ("claims", "table1")
            for path in report.draw(results, name, "", results.folder)[:2]
        ]

    before = texts()
    results.add("comparison", twice(BASE - 37, settings={"options": {"rate": 3}}) + twice(BASE - 9))
    assert texts() == before and "+6.00" in before[0] and verdicts(results)["a"] == "holds where measured"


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
    (part,) = (part for part in claims.parts(results) if part.scope == "backbones" and part.difference)
    deeper, conv4 = part.comparison.split(" - ")
    assert deeper.startswith("resnet12-long with") and "epochs=10" in deeper and "epochs=1," in conv4


def test_verdicts_follow_the_rows_and_ignore_our_extensions(results, add, twice):
    gains = {("image", 1): 0, ("full", 1): 3, ("wrong-names", 1): 0}
    gains |= {("image", 5): 20, ("full", 5): 19, ("wrong-names", 5): 18}
    for (name, shots), gain in gains.items():
        add("table3", "ablation", twice(BASE + gain, variant=name, n_shot=shots))
    for count, gain in enumerate([0, 1, 2, 3, 3.1, 2.9]):
        add("figure3", "layers", twice(BASE + gain, layers=count))
    add("table1", "comparison", twice(BASE) + twice(BASE + 1, method="tpn") + twice(BASE + 9, method="hybrid+"))
    assert claims.tables(results)[0].cells["by part"][5] == f"1-shot: {HOLDS}; 5-shot: {NOT_SEEN}"
    judged = {"a": NOT_SEEN, "b": QUOTED, "e": HOLDS, "f": NOT_SEEN, "g": HOLDS}
    assert verdicts(results) == dict.fromkeys("cdhi", NOT_RUN) | judged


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
    assert (verdicts(results)["h"], verdicts(results)["i"]) == (verdict, HOLDS)


def test_scuttle_is_not_paired_with_a_cnn_that_had_other_labels(results, add, semi_row):
    add("scuttle", "scuttle", [semi_row("cnn", 0, seed=0), semi_row("scuttle", 9, seed=7)])
    assert verdicts(results)["h"] == NOT_RUN


def test_the_few_shot_claims_rest_on_five_seeds_of_the_long_conv4():
    table = notebook.measured().table
    for study in ("table1", "table3", "figure3"):
        rows = papers.heads_on(table[table["study"] == study], "conv4")
        assert papers.setups_and_seeds(rows) == "conv4-long, 5 seeds"


def test_the_committed_tables_are_those_of_the_committed_rows(tmp_path):
    committed = notebook.measured()
    for name in ("claims", "table1", "table2", "table3", "figure3"):
        drawn = report.draw(committed, name, "", tmp_path)[0]
        assert drawn.read_text() == (committed.folder / drawn.name).read_text(), "fslib figures"
