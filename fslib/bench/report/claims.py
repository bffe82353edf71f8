"""Each claim of the papers beside its measurement. A claim rests on the rows of one study, and on no others."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from fslib.bench.report import names, papers
from fslib.bench.report.markup import Table
from fslib.bench.report.tables import accuracy, caveat
from fslib.bench.report.verdicts import HOLDS, INTERVALS, NOT_RUN, QUOTED, overall, verdict, with_intervals
from fslib.bench.results import Estimate, Results
from fslib.bench.results.rows import settings_of
from fslib.bench.results.table import matching

CLAIMS = {  # each with its study
    "a": ("table1", "The hybrid GNN beats MatchingNet, MAML, ProtoNet, RelationNet, GNN and TPN"),
    "b": ("table1", "It beats FEAT, MELR and TriNet at 1-shot, and trails them at 5-shot"),
    "c": ("table2", "On tiered-ImageNet it does as in (a), but trails TPN at 1-shot"),
    "d": ("table1", "5-shot beats 1-shot, and ResNet-12 beats Conv4"),
    "e": ("figure3", "At 1-shot, accuracy rises from 1 to 3 layers, then stays flat to 5"),
    "f": ("table3", "Class names help"),
    "g": ("table3", "Names help more at 1-shot than at 5-shot"),
    "h": ("scuttle", "SCUTTLE beats the 3-layer CNN by 5 points or more, at the label counts that we ran"),
    "i": ("scuttle", "SCUTTLE's fusion also helps deeper CNNs"),
}
MARGIN = 5  # of claim (h)
PEERS = ("matching", "maml", "prototype", "relation", "gnn", "tpn-published")
NO_STUDY = "No claim is judged, since none of these rows belongs to a study of the papers. fslib reproduce runs those."


@dataclass(frozen=True)
class Part:
    """One comparison that a claim rests on. `scope` names the part of the claim."""

    claim: str
    scope: str
    comparison: str
    expected: str
    difference: Estimate | None
    quoted: bool = False
    margin: float = 0
    once: bool = False
    counts: bool = True  # towards the claim's verdict

    @property
    def verdict(self) -> str:
        if self.quoted and self.difference:
            return QUOTED
        return verdict(self.difference, self.expected, self.margin, self.once)


def _gap(results: Results, first: pd.DataFrame, second: pd.DataFrame) -> Estimate | None:
    return results.difference((1, first), (-1, second))


def _against(results: Results, rows: pd.DataFrame, claim: str, rival: str, shots: int, expected: str) -> Part:
    """The paper's model against our run of a rival, or against its published accuracy if the rows have no such run."""
    ours, theirs = (matching(rows, method=method, n_shot=shots) for method in ("hybrid", rival))
    name = names.title("method", rival)
    if len(theirs):  # a study may give each method its own budget
        gain = results.difference((1, ours), (-1, theirs), varies=["method", "head_steps", "val_episodes", "episodes"])
        return Part(claim, f"{shots}-shot", f"the paper's model - {name}, {shots}-shot", expected, gain)
    quoted = matching(names.published("tiered-imagenet" if claim == "c" else "mini-imagenet"), method=name)
    figure, own = next(iter(quoted[f"{shots}-shot"]), ""), accuracy(results, ours)
    gain = Estimate(own.mean - float(figure), own.ci95, ()) if own and figure else None
    text = f"the paper's model - {name} ({f'quoted {figure}' if figure else 'no quoted figure'}), {shots}-shot"
    return Part(claim, f"{shots}-shot", text, expected, gain, quoted=True)


def _comparisons(results: Results, rows: pd.DataFrame) -> Iterator[Part]:
    heads = matching(rows, recipe="fast", protocol="balanced")
    conv4, resnet = (
        matching(heads, study="table1", dataset="mini-imagenet", backbone=x) for x in ("conv4", "resnet12")
    )
    tiered = matching(heads, study="table2", dataset="tiered-imagenet", backbone="conv4")
    for shots, expected in ((1, "above"), (5, "below")):
        for rival in PEERS:
            yield _against(results, conv4, "a", rival, shots, "above")
            yield _against(
                results, tiered, "c", rival, shots, "below" if (rival, shots) == ("tpn-published", 1) else "above"
            )
        if len(matching(conv4, method="tpn", n_shot=shots)):
            yield replace(_against(results, conv4, "a", "tpn", shots, "above"), counts=False)
        # A title is no stored method, so it stands for the published figure. TriNet's is on a ResNet-18.
        for rival, own in {"feat": conv4, "MELR": conv4, "TriNet": resnet, "FEAT": conv4}.items():
            yield _against(results, own, "b", rival, shots, expected)

    ours = {shots: matching(conv4, method="hybrid", n_shot=shots) for shots in (1, 5)}
    yield Part("d", "shots", "5-shot - 1-shot", "above", _gap(results, ours[5], ours[1]))
    sides = f"{names.setups(resnet) or 'ResNet-12'} - {names.setups(conv4) or 'Conv4'}"
    for shots in (1, 5):
        deeper = _gap(results, matching(resnet, method="hybrid", n_shot=shots), ours[shots])
        yield Part("d", "backbones", f"{sides}, {shots}-shot", "above", deeper, once=True)


def _ablations(results: Results, rows: pd.DataFrame) -> Iterator[Part]:
    depths = matching(rows, study="figure3", n_shot=1)
    for more, fewer, expected in ((2, 1, "above"), (3, 2, "above"), (4, 3, "flat"), (5, 3, "flat")):
        gain = _gap(results, matching(depths, layers=more), matching(depths, layers=fewer))
        yield Part("e", "the plateau" if expected == "flat" else "the rise", f"{more} layers - {fewer}", expected, gain)

    def pick(variant: str, shots: int) -> pd.DataFrame:
        return matching(rows, study="table3", variant=variant, n_shot=shots)

    for shots in (1, 5):
        for control, text in {"image": "images only", "wrong-names": "wrong names"}.items():
            gain = _gap(results, pick("full", shots), pick(control, shots))
            yield Part("f", f"{shots}-shot", f"full module - {text}, {shots}-shot", "above", gain)
    terms = (1, pick("full", 1)), (-1, pick("image", 1)), (-1, pick("full", 5)), (1, pick("image", 5))
    yield Part("g", "", "the gain over images only, 1-shot - 5-shot", "above", results.difference(*terms))


def _network(row: pd.Series) -> str:
    stem = {"imagenet": ", ImageNet stem", "small": ", small stem"}.get(settings_of(row).get("stem", ""), "")
    plain = ", no augmentation, plain Adam" if settings_of(row).get("optimiser") == "adam" else ""
    return names.title("backbone", row["backbone"]) + stem + plain


def _scuttle(results: Results, rows: pd.DataFrame) -> Iterator[Part]:
    rows = matching(rows, study="scuttle", experiment="scuttle", variant="", protocol="shuffled")
    rows = rows[rows["layers"] <= 1]
    rows = rows.assign(network=[_network(row) for _, row in rows.iterrows()])
    missing = ["cifar10", "cifar100", "svhn"]
    for (dataset, network, count), block in rows.groupby(["dataset", "network", "n_labels"]):
        fused, cnn = matching(block, method="scuttle"), matching(block, method="cnn")
        if len(fused) and len(cnn):
            data, missing = names.title("dataset", dataset), [each for each in missing if each != dataset]
            claim, scope, margin = ("h", data, MARGIN) if cnn["backbone"].iloc[0] == "cnn3" else ("i", str(network), 0)
            text = f"SCUTTLE - {network}, {data}, {count} labels"
            yield Part(claim, scope, text, "above", _gap(results, fused, cnn), margin=margin)
    for data in (names.title("dataset", each) for each in missing):
        yield Part("h", data, f"SCUTTLE - 3-layer CNN, {data}", "above", None, margin=MARGIN)


def _summary(claim: str, parts: list[Part]) -> dict[str, str]:
    (study, text), own = CLAIMS[claim], [part for part in parts if part.claim == claim and part.counts]
    scopes = {part.scope: overall([each.verdict for each in own if each.scope == part.scope]) for part in own}
    remarks = [f"{scope}: {word}" for scope, word in scopes.items()] if len(set(scopes.values())) > 1 else []
    for part in own:
        if part.verdict == HOLDS and part.expected != "flat" and part.difference:
            gain = part.difference.with_seeds()
            if abs(gain.mean - part.margin) - gain.ci95 < 0.05:
                remarks.append(f"only just, at {gain.mean:+.3f} ± {gain.ci95:.3f}")
    word = overall([part.verdict for part in own])
    return {"claim": f"({claim}) {text}", "study": study, "verdict": word, "by part": "; ".join(remarks)}


def _detail(part: Part) -> dict[str, str]:
    return {
        "claim": f"({part.claim})",
        "comparison": part.comparison,
        "claimed": f"{part.expected} {part.margin or ''}",
        "difference": with_intervals(part.difference),
        "each seed": ", ".join(f"{seed:+z.2f}" for seed in part.difference.seeds) if part.difference else "",
        "verdict": part.verdict if part.counts else f"not counted ({part.verdict})",
    }


def tables(results: Results) -> list[Table]:
    """The verdicts, then every comparison behind them. They use the papers' own models, never our extensions."""
    caption, notes, name = "The claims, judged on the committed results.", [], results.folder.resolve().name
    if name != "figures":
        caption = f"The claims, judged on the results in {name} alone."
        notes.append("With fewer seeds or studies, verdicts differ from fslib's findings in figures/claims.md.")
    rows = matching(results.table, split="test")
    rows = rows[rows["study"].isin(papers.STUDIES)]
    if rows.empty:
        return [Table(caption, pd.DataFrame(), NO_STUDY)]
    rows = rows[[not caveat(row) for _, row in rows.iterrows()]]
    parts = [*_comparisons(results, rows), *_ablations(results, rows), *_scuttle(results, rows)]
    ran = {part.claim for part in parts if part.verdict != NOT_RUN}
    details = [_detail(part) for part in sorted(parts, key=lambda part: part.claim) if part.claim in ran]

    for study, own in matching(rows, recipe="fast").groupby("study"):
        seeds = own["seed"].nunique()
        notes.append(f"{study}: {names.setups(own) or 'no setup'}, {seeds} seed{'s' * (seeds > 1)}.")
    notes.append("The few-shot rows use our extensions: a pretrained backbone, word noise and centring.")
    notes.append("(a) goes by TPN as published, not by our normalised one. That was decided after seeing the figures.")
    rule = f"{INTERVALS} A verdict rests on the first. With one training a side, 2 points decide nothing."
    return [
        Table(caption, pd.DataFrame([_summary(claim, parts) for claim in CLAIMS]), " ".join(notes)),
        Table("The comparisons behind them, as paired differences in points.", pd.DataFrame(details), rule),
    ]
