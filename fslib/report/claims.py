"""Each claim of the papers beside its measurement, and the rule that gives its verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fslib.report import scuttle
from fslib.report.markup import Table
from fslib.report.tables import episode_note, latest_setup, published
from fslib.results import Estimate, Results

HOLDS, NOT_SEEN, OPEN = "holds", "not seen in our reconstruction", "inconclusive"
QUOTED, NOT_RUN = "against quoted figures only", "not run"
FLAT = 0.5
CLAIMS = {
    "a": "Above MatchingNet, MAML, ProtoNet, RelationNet, GNN and TPN",
    "b": "Above FEAT, MELR and TriNet at 1-shot, below them at 5-shot",
    "c": "tiered-ImageNet: as (a), but below TPN at 1-shot",
    "d": "5-shot beats 1-shot, and ResNet-12 beats Conv4",
    "e": "At 1-shot, accuracy rises from 1 to 3 layers, then stays flat to 5",
    "f": "Class names help",
    "g": "Names help more at 1-shot than at 5-shot",
    "h": "SCUTTLE beats the 3-layer CNN by 5 points or more, at the label counts that we ran",
    "i": "SCUTTLE's fusion also helps deeper CNNs",
}
MARGIN = 5  # of claim (h)


def verdict(difference: Estimate | None, expected: str, margin: float = 0) -> str:
    """Judge a paired difference that a claim expects to be `above` a margin, `below` it or `flat`."""
    if difference is None:
        return NOT_RUN
    difference = Estimate(difference.mean - margin, difference.ci95, tuple(seed - margin for seed in difference.seeds))
    sign = -1 if expected == "below" else 1
    low, high = sign * difference.mean - difference.ci95, sign * difference.mean + difference.ci95
    if expected == "flat":
        return HOLDS if low >= -FLAT and high <= FLAT else NOT_SEEN if low > FLAT or high < -FLAT else OPEN
    if low > 0 and all(sign * seed > 0 for seed in difference.seeds):
        return HOLDS
    return NOT_SEEN if high <= 0 else OPEN


def overall(verdicts: list[str]) -> str:
    """A claim is as weak as its weakest measured part."""
    measured = set(verdicts) - {QUOTED, NOT_RUN}
    if not measured:
        return QUOTED if QUOTED in verdicts else NOT_RUN
    weakest = next(word for word in (NOT_SEEN, OPEN, HOLDS) if word in measured)
    return f"{HOLDS} where measured" if weakest == HOLDS and measured != set(verdicts) else weakest


@dataclass(frozen=True)
class Part:
    """One comparison that a claim rests on."""

    claim: str
    comparison: str
    expected: str
    difference: Estimate | None
    quoted: bool = False
    margin: float = 0

    @property
    def verdict(self) -> str:
        return QUOTED if self.quoted and self.difference else verdict(self.difference, self.expected, self.margin)


def subject(results: Results) -> str:
    """The data set that the few-shot claims are tested on: the paper's, or else the latest."""
    datasets = list(results.table.query("n_labels.isna()")["dataset"])
    return "mini-imagenet" if "mini-imagenet" in datasets or not datasets else datasets[-1]


def _compared(
    results: Results, dataset: str, shots: int, method: str = "hybrid", backbone: str = "conv4"
) -> pd.DataFrame:
    where: dict[str, Any] = {"variant": "full", "layers": 3} if method == "hybrid" else {}
    where |= {"method": method, "backbone": backbone, "recipe": "fast", "protocol": "balanced", "n_shot": shots}
    return results.select("comparison", dataset, **where)


def _against_quoted(results: Results, dataset: str, claim: str, name: str, shots: int, expected: str) -> Part:
    backbone = "resnet12" if name == "TriNet" else "conv4"  # TriNet has a ResNet-18
    ours, table = results.estimate(_compared(results, dataset, shots, backbone=backbone)), published(dataset)
    figure = next(iter(table[table["method"] == name][f"{shots}-shot"]), "")
    difference = Estimate(ours.mean - float(figure), ours.ci95, ()) if ours and figure else None
    text = f"hybrid ({backbone}) - {name} ({f'quoted {figure}' if figure else 'no quoted figure'}), {shots}-shot"
    return Part(claim, text, expected, difference, quoted=True)


def _against_peers(results: Results, dataset: str, claim: str) -> Iterator[Part]:
    for shots in (1, 5):
        ours = _compared(results, dataset, shots)
        for peer in ("matching", "prototype", "gnn", "tpn"):
            expected = "below" if (claim, peer, shots) == ("c", "tpn", 1) else "above"
            difference = results.difference((1, ours), (-1, _compared(results, dataset, shots, peer)))
            yield Part(claim, f"hybrid - {peer}, {shots}-shot", expected, difference)
        for name in ("MAML", "RelationNet"):
            yield _against_quoted(results, dataset, claim, name, shots, "above")


def parts(results: Results, dataset: str) -> Iterator[Part]:
    """The comparisons behind claims (a) to (g). They use `hybrid` and balanced queries, never our extensions."""

    def gap(first: pd.DataFrame, second: pd.DataFrame) -> Estimate | None:
        return results.difference((1, first), (-1, second))

    def pick(experiment: str, column: str, value: object, shots: int) -> pd.DataFrame:
        rows = latest_setup(results, experiment, dataset).query("method == 'hybrid' and protocol == 'balanced'")
        return rows[(rows[column] == value) & (rows["n_shot"] == shots)]

    yield from _against_peers(results, dataset, "a")
    for shots, expected in ((1, "above"), (5, "below")):
        yield from (
            _against_quoted(results, dataset, "b", name, shots, expected) for name in ("FEAT", "MELR", "TriNet")
        )
    yield from _against_peers(results, "tiered-imagenet", "c")

    conv4 = {shots: _compared(results, dataset, shots) for shots in (1, 5)}
    yield Part("d", "5-shot - 1-shot, conv4", "above", gap(conv4[5], conv4[1]))
    for shots in (1, 5):
        resnet = _compared(results, dataset, shots, backbone="resnet12")
        yield Part("d", f"resnet12 - conv4, {shots}-shot", "above", gap(resnet, conv4[shots]))

    for more, fewer, expected in ((2, 1, "above"), (3, 2, "above"), (4, 3, "flat"), (5, 3, "flat")):
        difference = gap(pick("layers", "layers", more, 1), pick("layers", "layers", fewer, 1))
        yield Part("e", f"{more} layers - {fewer}", expected, difference)

    rows = {
        (name, k): pick("ablation", "variant", name, k) for name in ("full", "image", "wrong-names") for k in (1, 5)
    }
    for shots in (1, 5):
        for control in ("image", "wrong-names"):
            yield Part("f", f"full - {control}, {shots}-shot", "above", gap(rows["full", shots], rows[control, shots]))
    terms = (1, rows["full", 1]), (-1, rows["image", 1]), (-1, rows["full", 5]), (1, rows["image", 5])
    yield Part("g", "(full - image) at 1-shot - the same at 5-shot", "above", results.difference(*terms))


def scuttle_parts(results: Results) -> Iterator[Part]:
    """The comparisons behind (h) and (i), on shuffled batches of the paper's data sets, or else of the latest."""
    ran = list(results.table.query("experiment == 'scuttle'")["dataset"])
    for dataset in scuttle.DATASETS if set(ran) & set(scuttle.DATASETS) else ran[-1:]:
        rows = scuttle.usual(results, dataset, protocol="shuffled")
        if rows.empty:
            yield Part("h", f"scuttle - cnn3, {dataset}", "above", None, margin=MARGIN)
        for (backbone, count), block in rows.groupby(["backbone", "n_labels"]):
            claim, margin = ("h", MARGIN) if backbone == "cnn3" else ("i", 0)
            text = f"scuttle - {backbone}, {dataset}, {count} labels"
            yield Part(claim, text, "above", scuttle.gain(results, block, "scuttle", "cnn"), margin=margin)


def _details(found: list[Part]) -> pd.DataFrame:
    ran = {part.claim for part in found if part.difference}
    return pd.DataFrame(
        {
            "claim": f"({part.claim})",
            "comparison": part.comparison,
            "claimed": f"{part.expected} {part.margin or ''}",
            "difference": f"{part.difference:+}" if part.difference else "",
            "each seed": ", ".join(f"{seed:+.2f}" for seed in part.difference.seeds) if part.difference else "",
            "verdict": part.verdict,
        }
        for part in found
        if part.claim in ran
    )


def tables(results: Results, dataset: str) -> list[Table]:
    """The verdicts, then every comparison behind them."""
    few_shot, semi = list(parts(results, dataset)), list(scuttle_parts(results))
    summary = pd.DataFrame(
        {"claim": f"({claim}) {text}", "verdict": overall([p.verdict for p in few_shot + semi if p.claim == claim])}
        for claim, text in CLAIMS.items()
    )
    rows = results.table.query("n_labels.isna() and dataset == @dataset")
    semi_rows = results.table.query("experiment == 'scuttle'")
    own = dataset == "mini-imagenet" and (semi_rows.empty or semi_rows["dataset"].isin(scuttle.DATASETS).any())
    found = [
        Table("The claims.", summary, "" if own else "On other data than the papers', this is no verdict on them.")
    ]
    if len(rows):
        found.append(
            Table(f"Few-shot, {dataset}: paired differences in points.", _details(few_shot), episode_note(rows))
        )
    if len(semi_rows):
        found.append(Table("Semi-supervised: paired differences in points.", _details(semi), scuttle.note(semi_rows)))
    return found
