"""Each claim of the papers beside its measurement. A claim rests on the rows of one study, and on no others."""

from collections.abc import Iterator

import pandas as pd

from fslib.bench.report import names, papers
from fslib.bench.report.markup import Table
from fslib.bench.report.papers import gap, heads_on
from fslib.bench.report.tables import caveat
from fslib.bench.report.verdicts import INTERVALS, NOT_RUN, Part, overall, with_intervals
from fslib.bench.results import Estimate, Results
from fslib.bench.results.rows import identity
from fslib.bench.results.table import matching

CLAIMS = {  # each with its study
    "a": ("table1", "Above MatchingNet, MAML, ProtoNet, RelationNet, GNN and TPN"),
    "b": ("table1", "Above FEAT, MELR and TriNet at 1-shot, below them at 5-shot"),
    "c": ("table2", "tiered-ImageNet: as (a), but below TPN at 1-shot"),
    "d": ("table1", "5-shot beats 1-shot, and ResNet-12 beats Conv4"),
    "e": ("figure3", "At 1-shot, accuracy rises from 1 to 3 layers, then stays flat to 5"),
    "f": ("table3", "Class names help"),
    "g": ("table3", "Names help more at 1-shot than at 5-shot"),
    "h": ("scuttle", "SCUTTLE beats the 3-layer CNN by 5 points or more, at the label counts that we ran"),
    "i": ("scuttle", "SCUTTLE's fusion also helps deeper CNNs"),
}
MARGIN = 5  # of claim (h)
PEERS = ("MatchingNet", "MAML", "ProtoNet", "RelationNet", "GNN", "TPN")
SCUTTLE_DATASETS = ("cifar10", "cifar100", "svhn")
NO_STUDY = "No claim is judged, since none of these rows belongs to a study of the papers. fslib reproduce runs those."


def _evidence(results: Results, claim: str) -> pd.DataFrame:
    """The rows of a claim's study, less any whose backbone saw outside images."""
    rows = matching(results.table, study=CLAIMS[claim][0], split="test")
    return rows.loc[[index for index, row in rows.iterrows() if not caveat(row)]]


def _against_quoted(results: Results, rows: pd.DataFrame, claim: str, name: str, shots: int, expected: str) -> Part:
    ours = results.estimate(matching(rows, method="hybrid", n_shot=shots))
    quoted = names.published("tiered-imagenet" if claim == "c" else "mini-imagenet")
    figure = next(iter(quoted[quoted["method"] == name][f"{shots}-shot"]), "")
    difference = Estimate(ours.mean - float(figure), ours.ci95, ()) if ours and figure else None
    text = f"the paper's model - {name} ({f'quoted {figure}' if figure else 'no quoted figure'}), {shots}-shot"
    return Part(claim, f"{shots}-shot", text, expected, difference, quoted=True)


def _against(results: Results, rows: pd.DataFrame, claim: str, name: str, shots: int, expected: str) -> Part:
    """Against our run of a method, or against its published figure if these rows have no such run."""
    ours, theirs = (matching(rows, method=method, n_shot=shots) for method in ("hybrid", papers.BASELINES[name] or ""))
    if theirs.empty:
        return _against_quoted(results, rows, claim, name, shots, expected)
    text = f"the paper's model - {name}, {shots}-shot"
    return Part(claim, f"{shots}-shot", text, expected, papers.lead(results, ours, theirs))


def _comparison_parts(results: Results) -> Iterator[Part]:
    table1 = _evidence(results, "a")
    conv4, resnet = heads_on(table1, "conv4"), heads_on(table1, "resnet12")
    for shots in (1, 5):
        for name in PEERS:
            yield _against(results, conv4, "a", name, shots, "above")
    for shots, expected in ((1, "above"), (5, "below")):
        for name, rows in {"FEAT": conv4, "MELR": conv4, "TriNet": resnet}.items():  # TriNet has a ResNet-18
            yield _against(results, rows, "b", name, shots, expected)
        yield _against_quoted(results, conv4, "b", "FEAT", shots, expected)
    tiered = heads_on(_evidence(results, "c"), "conv4", "tiered-imagenet")
    for shots in (1, 5):
        for name in PEERS:
            yield _against(results, tiered, "c", name, shots, "below" if (name, shots) == ("TPN", 1) else "above")

    ours = {shots: matching(conv4, method="hybrid", n_shot=shots) for shots in (1, 5)}
    yield Part("d", "shots", "5-shot - 1-shot", "above", gap(results, ours[5], ours[1]))
    sides = " - ".join(papers.setups(rows) or name for name, rows in {"ResNet-12": resnet, "Conv4": conv4}.items())
    for shots in (1, 5):
        deeper = gap(results, matching(resnet, method="hybrid", n_shot=shots), ours[shots])
        yield Part("d", "backbones", f"{sides}, {shots}-shot", "above", deeper, once=True)


def _layer_parts(results: Results) -> Iterator[Part]:
    rows = matching(_evidence(results, "e"), n_shot=1)
    for more, fewer, expected in ((2, 1, "above"), (3, 2, "above"), (4, 3, "flat"), (5, 3, "flat")):
        gain = gap(results, matching(rows, layers=more), matching(rows, layers=fewer))
        yield Part("e", "the plateau" if expected == "flat" else "the rise", f"{more} layers - {fewer}", expected, gain)


def _name_parts(results: Results) -> Iterator[Part]:
    rows = _evidence(results, "f")

    def pick(variant: str, shots: int) -> pd.DataFrame:
        return matching(rows, variant=variant, n_shot=shots)

    for shots in (1, 5):
        for control, text in {"image": "images only", "wrong-names": "wrong names"}.items():
            gain = gap(results, pick("full", shots), pick(control, shots))
            yield Part("f", f"{shots}-shot", f"full module - {text}, {shots}-shot", "above", gain)
    terms = (1, pick("full", 1)), (-1, pick("image", 1)), (-1, pick("full", 5)), (1, pick("image", 5))
    yield Part("g", "", "the gain over images only, 1-shot - 5-shot", "above", results.difference(*terms))


def _scuttle_parts(results: Results) -> Iterator[Part]:
    pairs = papers.fusions(_evidence(results, "h"))
    for pair in pairs:
        claim, margin = ("h", MARGIN) if pair.cnn["backbone"].iloc[0] == "cnn3" else ("i", 0)
        data = names.title("dataset", pair.dataset)
        text = f"SCUTTLE - {pair.network}, {data}, {pair.n_labels} labels"
        yield Part(claim, data if claim == "h" else pair.network, text, "above", pair.gain(results), margin=margin)
    for dataset in SCUTTLE_DATASETS:
        if all(pair.dataset != dataset for pair in pairs):
            data = names.title("dataset", dataset)
            yield Part("h", data, f"SCUTTLE - 3-layer CNN, {data}", "above", None, margin=MARGIN)


def parts(results: Results) -> list[Part]:
    """The comparisons behind the claims. They use the papers' own models, never our extensions of them."""
    found = [*_comparison_parts(results), *_layer_parts(results), *_name_parts(results), *_scuttle_parts(results)]
    return sorted(found, key=lambda part: part.claim)


def _summary(found: list[Part]) -> pd.DataFrame:
    lines = []
    for claim, (study, text) in CLAIMS.items():
        own = [part for part in found if part.claim == claim]
        scopes = {part.scope: overall([p.verdict for p in own if p.scope == part.scope]) for part in own}
        by_part = "; ".join(f"{scope}: {word}" for scope, word in scopes.items())
        line = {"claim": f"({claim}) {text}", "study": study, "verdict": overall([part.verdict for part in own])}
        lines.append(line | {"by part": by_part if len(set(scopes.values())) > 1 else ""})
    return pd.DataFrame(lines)


def _details(found: list[Part]) -> pd.DataFrame:
    ran = {part.claim for part in found if part.verdict != NOT_RUN}
    return pd.DataFrame(
        {
            "claim": f"({part.claim})",
            "comparison": part.comparison,
            "claimed": f"{part.expected} {part.margin or ''}",
            "difference": with_intervals(part.difference),
            "each seed": ", ".join(f"{seed:+z.2f}" for seed in part.difference.seeds) if part.difference else "",
            "verdict": part.verdict,
        }
        for part in found
        if part.claim in ran
    )


def tables(results: Results) -> list[Table]:
    """The verdicts, then every comparison behind them."""
    name = results.folder.resolve().name
    caption = f"The claims, judged on {'the committed results' if name == 'figures' else f'the results in {name}'}."
    if not results.table["study"].isin(papers.TABLES).any():
        return [Table(caption, pd.DataFrame(), NO_STUDY)]
    found = parts(results)
    conv4, resnet = (heads_on(_evidence(results, "a"), name) for name in ("conv4", "resnet12"))
    used = {"Behind (a), (b) and (d)": conv4, "ResNet-12 in (b) and (d)": resnet}
    used |= {"Behind (e)": _evidence(results, "e"), "Behind (f) and (g)": _evidence(results, "f")}
    sources = [f"{what}: {papers.setups_and_seeds(rows)}." for what, rows in used.items() if len(rows)]
    epochs = [identity(rows.iloc[0]).get("epochs") for rows in (resnet, conv4) if len(rows)]
    if len(set(epochs)) > 1:
        sources.append("The ResNet-12 had {} epochs and the Conv4 {}, so (d) is no fair test of depth.".format(*epochs))
    extensions = "The few-shot rows use our extensions: a pretrained backbone, word noise and centring."
    rule = "A verdict rests on the first. With one training a side, 2 points decide nothing."
    return [
        Table(caption, _summary(found), " ".join([*sources, extensions])),
        Table("The comparisons behind them, as paired differences in points.", _details(found), f"{INTERVALS} {rule}"),
    ]
