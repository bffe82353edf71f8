"""Each claim of the papers beside its measurement. A claim rests on one group of rows: the fullest."""

from collections.abc import Iterator, Sequence

import pandas as pd

from fslib.report import scuttle
from fslib.report.markup import Table
from fslib.report.tables import VARIES, labelled, published
from fslib.report.verdicts import NOT_RUN, Part, overall
from fslib.results import Estimate, Results, pairing
from fslib.results.rows import identity
from fslib.results.table import matching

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
PEERS = ("matching", "prototype", "gnn", "tpn")
EXTENSIONS = "The rows use our extensions: word noise, centring, and under recipe=fast a pretrained backbone."


def subject(results: Results) -> str:
    """The data set that the few-shot claims are tested on: the paper's, or else the latest."""
    datasets = list(results.table.query("n_labels.isna()")["dataset"])
    return "mini-imagenet" if "mini-imagenet" in datasets or not datasets else datasets[-1]


def _fullest(rows: pd.DataFrame, varies: Sequence[str]) -> pd.DataFrame:
    """Of the groups that have `hybrid`, the fullest, then that with most seeds. Test classes go before all else."""

    def rank(group: pd.DataFrame) -> tuple[bool, int, int]:
        cells = group.drop_duplicates([name for name in varies if name in group])
        return group["split"].iloc[0] == "test", len(cells), group["seed"].nunique()

    found = [group.rows for group in pairing.groups(rows, varies) if "hybrid" in set(group.rows["method"])]
    return max(found, key=rank, default=rows[:0])


def _compared(results: Results, dataset: str, backbone: str = "conv4") -> pd.DataFrame:
    """The paper's model and its peers, with no departure from their usual settings."""
    where = {"backbone": backbone, "recipe": "fast", "pretraining": "base-classes", "protocol": "balanced"}
    rows = labelled(results.select("comparison", dataset, **where))
    is_usual = [all(identity(row)[name] == "" for name in ("transfer", "edited")) for _, row in rows.iterrows()]
    rows = rows[rows["label"].isin(["hybrid", "feat", *PEERS]) & pd.Series(is_usual, rows.index, bool)]
    return _fullest(rows.sort_index(), ["method", "n_shot"])


def swept(results: Results, experiment: str, dataset: str) -> pd.DataFrame:
    """The rows of an ablation or a layer count that its verdicts rest on."""
    return _fullest(results.select(experiment, dataset, method="hybrid", protocol="balanced"), VARIES[experiment])


def _gap(results: Results, first: pd.DataFrame, second: pd.DataFrame) -> Estimate | None:
    return results.difference((1, first), (-1, second))


def _against_quoted(
    results: Results, rows: pd.DataFrame, dataset: str, claim: str, name: str, shots: int, expected: str
) -> Part:
    ours, table = results.estimate(matching(rows, method="hybrid", n_shot=shots, n_way=5)), published(dataset)
    figure = next(iter(table[table["method"] == name][f"{shots}-shot"]), "")
    difference = Estimate(ours.mean - float(figure), ours.ci95, ()) if ours and figure else None
    text = f"hybrid - {name} ({f'quoted {figure}' if figure else 'no quoted figure'}), {shots}-shot"
    return Part(claim, f"{shots}-shot", text, expected, difference, quoted=True)


def _against_peer(results: Results, rows: pd.DataFrame, claim: str, peer: str, shots: int, expected: str) -> Part:
    ours, theirs = (matching(rows, method=method, n_shot=shots) for method in ("hybrid", peer))
    return Part(claim, f"{shots}-shot", f"hybrid - {peer}, {shots}-shot", expected, _gap(results, ours, theirs))


def _against_peers(results: Results, dataset: str, claim: str) -> Iterator[Part]:
    rows = _compared(results, dataset)
    for shots in (1, 5):
        for peer in PEERS:
            expected = "below" if (claim, peer, shots) == ("c", "tpn", 1) else "above"
            yield _against_peer(results, rows, claim, peer, shots, expected)
        for name in ("MAML", "RelationNet"):
            yield _against_quoted(results, rows, dataset, claim, name, shots, "above")


def _comparison_parts(results: Results, dataset: str) -> Iterator[Part]:
    conv4, resnet = _compared(results, dataset), _compared(results, dataset, "resnet12")
    yield from _against_peers(results, dataset, "a")
    for shots, expected in ((1, "above"), (5, "below")):
        yield _against_peer(results, conv4, "b", "feat", shots, expected)
        for name, rows in {"FEAT": conv4, "MELR": conv4, "TriNet": resnet}.items():  # TriNet has a ResNet-18
            yield _against_quoted(results, rows, dataset, "b", name, shots, expected)
    yield from _against_peers(results, "tiered-imagenet", "c")

    ours = {shots: matching(conv4, method="hybrid", n_shot=shots) for shots in (1, 5)}
    yield Part("d", "shots", "5-shot - 1-shot, conv4", "above", _gap(results, ours[5], ours[1]))
    for shots in (1, 5):
        gap = _gap(results, matching(resnet, method="hybrid", n_shot=shots), ours[shots])
        yield Part("d", "backbones", f"resnet12 - conv4, {shots}-shot", "above", gap, once=True)


def _layer_parts(results: Results, dataset: str) -> Iterator[Part]:
    rows = matching(swept(results, "layers", dataset), n_shot=1)
    for more, fewer, expected in ((2, 1, "above"), (3, 2, "above"), (4, 3, "flat"), (5, 3, "flat")):
        gap = _gap(results, matching(rows, layers=more), matching(rows, layers=fewer))
        yield Part("e", "the plateau" if expected == "flat" else "the rise", f"{more} layers - {fewer}", expected, gap)


def _name_parts(results: Results, dataset: str) -> Iterator[Part]:
    rows = swept(results, "ablation", dataset)

    def pick(variant: str, shots: int) -> pd.DataFrame:
        return matching(rows, variant=variant, n_shot=shots)

    for shots in sorted({1, 5, *rows["n_shot"]}):
        for control in ("image", "wrong-names"):
            gap = _gap(results, pick("full", shots), pick(control, shots))
            yield Part("f", f"{shots}-shot", f"full - {control}, {shots}-shot", "above", gap)
    terms = (1, pick("full", 1)), (-1, pick("image", 1)), (-1, pick("full", 5)), (1, pick("image", 5))
    yield Part("g", "", "(full - image) at 1-shot - the same at 5-shot", "above", results.difference(*terms))


def parts(results: Results, dataset: str) -> Iterator[Part]:
    """The comparisons behind claims (a) to (g). They use `hybrid` and balanced queries, never `hybrid+`."""
    yield from _comparison_parts(results, dataset)
    yield from _layer_parts(results, dataset)
    yield from _name_parts(results, dataset)


def scuttle_parts(results: Results) -> Iterator[Part]:
    """The comparisons behind (h) and (i), on shuffled batches of the paper's data sets, or else of the latest.

    Each CNN, stem and optimiser is a setting of its own, judged on its fullest group.
    """
    ran = list(results.table.query("experiment == 'scuttle'")["dataset"])
    for dataset in scuttle.DATASETS if set(ran) & set(scuttle.DATASETS) else ran[-1:]:
        judged = set()
        for group in scuttle.groups(results, dataset):
            cnn, stem, optimiser = (group.shared.get(name) for name in ("backbone", "stem", "optimiser"))
            setting = ", ".join(
                filter(None, [cnn, stem and f"{stem} stem", "plain Adam" if optimiser == "adam" else ""])
            )
            rows = matching(scuttle.labelled(group.rows), protocol="shuffled")
            if setting in judged or not {"cnn", "scuttle"} <= set(rows["label"]):
                continue
            judged.add(setting)
            claim, margin = ("h", MARGIN) if cnn == "cnn3" else ("i", 0)
            for count, block in rows.groupby("n_labels"):
                gap = scuttle.gain(results, matching(block, label="scuttle"), matching(block, label="cnn"))
                text = f"scuttle - {setting}, {dataset}, {count} labels"
                yield Part(claim, f"{dataset}, {setting}", text, "above", gap, margin=margin)
        if not judged:
            yield Part("h", dataset, f"scuttle - cnn3, {dataset}", "above", None, margin=MARGIN)


def _summary(found: list[Part]) -> pd.DataFrame:
    lines = []
    for claim, text in CLAIMS.items():
        own = [part for part in found if part.claim == claim]
        scopes = {part.scope: overall([p.verdict for p in own if p.scope == part.scope]) for part in own}
        by_part = "; ".join(f"{scope}: {word}" for scope, word in scopes.items())
        line = {"claim": f"({claim}) {text}", "verdict": overall([part.verdict for part in own])}
        lines.append(line | {"by part": by_part if len(set(scopes.values())) > 1 else ""})
    return pd.DataFrame(lines)


def _details(found: list[Part]) -> pd.DataFrame:
    ran = {part.claim for part in found if part.verdict != NOT_RUN}
    return pd.DataFrame(
        {
            "claim": f"({part.claim})",
            "comparison": part.comparison,
            "claimed": f"{part.expected} {part.margin or ''}",
            "difference": f"{part.difference.with_seeds():+}" if part.difference else "",
            "each seed": ", ".join(f"{seed:+z.2f}" for seed in part.difference.seeds) if part.difference else "",
            "verdict": part.verdict,
        }
        for part in found
        if part.claim in ran
    )


def _sources(results: Results, dataset: str) -> str:
    """Which rows the few-shot verdicts rest on."""
    used = {"(a) to (d)": _compared(results, dataset), "(e)": swept(results, "layers", dataset)}
    used["(f) and (g)"] = swept(results, "ablation", dataset)
    lines = []
    for claims, rows in used.items():
        if len(rows):
            found = identity(matching(rows, method="hybrid").iloc[-1])
            names = ("split", "episodes", "n_way", "backbone", "recipe", "image_size", "width", "epochs", "weights")
            lines.append(f"{claims}: {', '.join(f'{name}={found[name]}' for name in names if found.get(name))}.")
    return " ".join(lines)


def tables(results: Results, dataset: str) -> list[Table]:
    """The verdicts, then every comparison behind them."""
    few_shot, semi = list(parts(results, dataset)), list(scuttle_parts(results))
    table = results.table
    rows, semi_rows = table.query("n_labels.isna() and dataset == @dataset"), matching(table, experiment="scuttle")
    is_theirs = dataset == "mini-imagenet" and (semi_rows.empty or semi_rows["dataset"].isin(scuttle.DATASETS).any())
    caveat = "" if is_theirs else "On other data than the papers', this is no verdict on them."
    found = [Table("The claims.", _summary(few_shot + semi), caveat)]
    rule = "Intervals of 95% cover episodes or images, and seeds. With one training a side, 2 points decide nothing."
    if len(rows):
        note = f"{rule} {EXTENSIONS} Rows with other settings are set aside. {_sources(results, dataset)}"
        found.append(Table(f"Few-shot, {dataset}: paired differences in points.", _details(few_shot), note))
    if len(semi_rows):
        found.append(Table("Semi-supervised, shuffled batches: paired differences in points.", _details(semi), rule))
    return found
