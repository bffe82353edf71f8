"""The papers' own tables and figures. Each is drawn from the rows of the study of its name."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from fslib.bench.report import names, plots
from fslib.bench.report.markup import Table, best_cells
from fslib.bench.report.style import COLOURS, panels
from fslib.bench.report.tables import measurement_note, seed_counts
from fslib.bench.report.verdicts import INTERVALS, with_intervals
from fslib.bench.results import Estimate, Results
from fslib.bench.results.rows import evaluations, identity
from fslib.bench.results.table import matching
from fslib.models import HEADS

SHOTS = (1, 5)
# The methods of the paper's Tables 1 and 2 and five more, each with the head that implements it, if one does.
BASELINES = {
    "MatchingNet": "matching",
    "MAML": "maml",
    "ProtoNet": "prototype",
    "RelationNet": "relation",
    "GNN": "gnn",
    "TPN": "tpn",
    "TriNet": None,
    "FEAT": "feat",
    "MELR": None,
    "DN4": "dn4",
    "Fine-tuning": "finetune",
    "AM3": "am3",
    "PT-MAP": "pt-map",
    "alpha-TIM": "alpha-tim",
}
MODEL = "Hybrid-semantic GNN"
LIKE_FOR_LIKE = f"{MODEL}, end to end (like for like)"


def heads_on(rows: pd.DataFrame, backbone: str, dataset: str = "mini-imagenet") -> pd.DataFrame:
    """Those of a study's rows that are heads on one pretrained backbone."""
    return matching(rows, dataset=dataset, backbone=backbone, recipe="fast", protocol="balanced")


def gap(results: Results, first: pd.DataFrame, second: pd.DataFrame) -> Estimate | None:
    return results.difference((1, first), (-1, second))


def lead(results: Results, first: pd.DataFrame, second: pd.DataFrame) -> Estimate | None:
    """The gap between two methods of a study, which may give each its own budget."""
    return results.difference((1, first), (-1, second), varies=["method", "head_steps", "val_episodes", "episodes"])


def _short(estimate: Estimate | None) -> str:
    return f"{estimate.mean:.1f} ± {estimate.ci95:.1f}" if estimate else ""


def setups(rows: pd.DataFrame) -> str:
    return " and ".join(dict.fromkeys(names.setup(row) or row["backbone"] for _, row in rows.iterrows()))


def setups_and_seeds(rows: pd.DataFrame) -> str:
    """The setup and the seeds of some rows. A head with nothing to train has one seed, so the most are given."""
    seeds = rows["seed"].nunique()
    return f"{setups(rows)}, {seeds} seed{'s' if seeds > 1 else ''}"


@dataclass(frozen=True)
class Column:
    """One backbone's part of Table 1 or 2."""

    heading: str
    rows: pd.DataFrame  # of both recipes
    quoted: pd.DataFrame
    quoted_heading: str

    def ours(self, method: str) -> pd.DataFrame:
        recipe, head = "paper" if method == LIKE_FOR_LIKE else "fast", BASELINES.get(method, "hybrid")
        return matching(self.rows, recipe=recipe, method=head or "")

    def figures(self, method: str) -> list[str]:
        """The published 1-shot and 5-shot accuracy. The paper's own stand beside both of our rows for its model."""
        found = self.quoted[self.quoted["method"] == (MODEL if method == LIKE_FOR_LIKE else method)]
        return [next(iter(found[f"{shots}-shot"]), "") for shots in SHOTS]


def _column(rows: pd.DataFrame, dataset: str, backbone: str, quoted_for: str, heading: str) -> Column:
    quoted = names.published(quoted_for)
    kinds = ["conv4"] if backbone == "conv4" else ["resnet12", "resnet18"]
    own = matching(rows, dataset=dataset, backbone=backbone, protocol="balanced")
    where = heading if dataset == quoted_for else names.title("dataset", quoted_for)
    return Column(heading, own, quoted[quoted["backbone"].isin(kinds)], f"{where}, published")


def _comparison(results: Results, columns: list[Column]) -> tuple[pd.DataFrame, frozenset[tuple[int, str]]]:
    lines, measured = [], []
    for method in (*BASELINES, MODEL, LIKE_FOR_LIKE):
        line = {"method": method}
        for column in columns:
            for shots in SHOTS:
                measured.append(heading := f"{column.heading}, {shots}-shot")
                line[heading] = _short(results.estimate(matching(column.ours(method), n_shot=shots)))
            figures, mark = column.figures(method), "" if method in BASELINES else "†"
            if any(figures):
                line[column.quoted_heading] = " / ".join(x or "-" for x in figures) + mark
            line.setdefault(column.quoted_heading, "")
        if any(list(line.values())[1:]) and (method != LIKE_FOR_LIKE or any(line[name] for name in measured)):
            lines.append(line)
    cells = pd.DataFrame(lines)
    return cells, best_cells(cells, measured)


def _standing(results: Results, rows: pd.DataFrame) -> str:
    """One sentence on the paper's model beside the best of the other heads on the same features."""
    parts = []
    for shots in SHOTS:
        found = {each["method"].iloc[0]: each for each in evaluations(matching(rows, n_shot=shots))}
        if "hybrid" in found and len(found) > 1:
            ours = found.pop("hybrid")
            best = max(found, key=lambda method: found[method]["accuracy"].mean())
            if margin := lead(results, ours, found[best]):
                side = "ahead of" if margin.mean > 0 else "behind"
                parts.append(f"{abs(margin.mean):.1f} points {side} {names.title('method', best)} at {shots}-shot")
    if not parts:
        return ""
    return f"Beside the best other method on {setups(rows)}, the paper's model is {' and '.join(parts)}. "


def _sources(columns: list[Column]) -> str:
    """Which setup and how many seeds stand behind each part of the table."""
    parts = []
    for column in columns:
        if len(heads := matching(column.rows, recipe="fast")):
            parts.append(f"{column.heading}: every method is a head on {setups_and_seeds(heads)}.")
        for method, rows in heads[
            heads["method"].isin([name for name in HEADS if HEADS[name].INPUT != "vectors"])
        ].groupby("method", sort=False):
            seeds, episodes = rows["seed"].nunique(), rows["episodes"].iloc[0]
            parts.append(
                f"{names.title('method', method)} has {seeds} seed{'s' * (seeds > 1)} and {episodes} episodes."
            )
        for shots, rows in matching(column.rows, recipe="paper").groupby("n_shot"):
            parts.append(f"End to end at {shots}-shot: {setups_and_seeds(rows)}.")
    return " ".join(parts)


PUBLISHED = (
    "Published figures are 1-shot / 5-shot, quoted from other backbones and training. "
    "† Derived from the margins that the paper's text states."
)


def _table1_columns(rows: pd.DataFrame) -> list[Column]:
    backbones = ("conv4", "resnet12")
    return [_column(rows, "mini-imagenet", name, "mini-imagenet", names.title("backbone", name)) for name in backbones]


def table1(results: Results, rows: pd.DataFrame) -> list[Table]:
    columns = _table1_columns(rows)
    cells, bold = _comparison(results, columns)
    note = (
        f"{_standing(results, heads_on(rows, 'conv4'))}Only the end-to-end row is trained as in the paper: the others "
        f"use our pretraining. {_sources(columns)} {measurement_note(rows)} An empty cell was not run. {PUBLISHED} "
        "Those of TriNet and alpha-TIM are on ResNet-18, the latter with unbalanced queries. The five methods "
        "from DN4 on are our additions to the paper's table."
    )
    return [Table("Accuracy on mini-ImageNet.", cells, note, "Table 1", bold)]


def table1_figure(results: Results, rows: pd.DataFrame) -> Figure:
    """The Conv4 columns of Table 1."""
    column = _table1_columns(rows)[0]
    methods = [
        name for name in (*BASELINES, MODEL, LIKE_FOR_LIKE) if len(column.ours(name)) or any(column.figures(name))
    ]
    figure, grid = panels(1, len(SHOTS), 4.4, 3.9, "Table 1: Conv4 on mini-ImageNet, 5-way", sharey=True)
    for place, (axes, shots) in enumerate(zip(grid.flat, SHOTS, strict=True)):
        ours = {y - 0.15: matching(column.ours(name), n_shot=shots) for y, name in enumerate(methods)}
        plots.points(axes, results, ours, 0, "measured here")
        quoted = {y + 0.15: float(x) for y, name in enumerate(methods) if (x := column.figures(name)[place])}
        look = {"color": COLOURS[1], "markerfacecolor": "none", "markersize": 4, "label": "published"}
        axes.plot(list(quoted.values()), list(quoted), "s", **look)
        axes.set(title=f"{shots}-shot", xlabel=plots.ACCURACY, ylim=(len(methods) - 0.5, -0.5))
        axes.set_yticks(range(len(methods)), ["the same, end to end" if x == LIKE_FOR_LIKE else x for x in methods])
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def table2(results: Results, rows: pd.DataFrame) -> list[Table]:
    datasets = [name for name in ("tiny-tiered", "tiered-imagenet") if name in set(rows["dataset"])]
    if not datasets:
        return []
    columns = [_column(rows, name, "conv4", "tiered-imagenet", names.title("dataset", name)) for name in datasets]
    cells, bold = _comparison(results, columns)
    note = (
        f"{_standing(results, heads_on(rows, 'conv4', datasets[-1]))}tiny-tiered is a small stand-in, so its figures "
        f"are not comparable with tiered-ImageNet's. {_sources(columns)} {measurement_note(rows)} "
        f"An empty cell was not run. {PUBLISHED}"
    )
    caption = "Accuracy with Conv4 on " + " and ".join(column.heading for column in columns)
    caption += "." if "tiered-imagenet" in datasets else ". tiered-ImageNet itself was not run."
    return [Table(caption, cells, note, "Table 2", bold)]


def _sweep_note(rows: pd.DataFrame) -> str:
    return f"{MODEL} on {setups_and_seeds(rows)}. {measurement_note(rows)} {INTERVALS}"


def table3(results: Results, rows: pd.DataFrame) -> list[Table]:
    variants, sentences = names.TITLES["variant"], []
    cells = pd.DataFrame({"semantic module": variants.values()})
    for shots, block in rows.groupby("n_shot"):
        own = {name: matching(block, variant=name) for name in variants}
        cells[f"{shots}-shot"] = [_short(results.estimate(each)) for each in own.values()]
        gains = {name: gap(results, own[name], own["image"]) for name in variants if name != "image"}
        cells[f"{shots}-shot, minus images only"] = [with_intervals(gains.get(name)) for name in variants]
        if (names_add := gains["full"]) and (rest_adds := gap(results, own["full"], own["label"])):
            sentences.append(
                f"At {shots}-shot the full module differs from images only by {names_add.mean:+z.1f} points, "
                f"and from the label alone by {with_intervals(rest_adds)}."
            )
    note = f"{' '.join(sentences)} Label + supplementary and the wrong names are our controls. {_sweep_note(rows)}"
    caption = f"The semantic module on {names.title('dataset', rows['dataset'].iloc[0])}."
    return [Table(caption, cells, note, "Table 3", best_cells(cells, list(cells.columns[1::2])))]


def figure3_numbers(results: Results, rows: pd.DataFrame) -> list[Table]:
    own = {count: matching(rows, layers=count) for count in sorted(set(rows["layers"]))}
    gains = {count: gap(results, own[count], own.get(count - 1, rows[:0])) for count in own}
    cells = pd.DataFrame(
        {
            "layers": list(own),
            "accuracy": [_short(results.estimate(each)) for each in own.values()],
            "minus one layer fewer": [with_intervals(gain) for gain in gains.values()],
        }
    )
    rise, plateau = (gap(results, matching(rows, layers=a), matching(rows, layers=b)) for a, b in ((3, 1), (5, 3)))
    sentence = ""
    if rise and plateau:
        sentence = f"From 1 layer to 3, accuracy changes by {rise.mean:+z.1f} points, "
        sentence += f"and from 3 to 5 by {plateau.mean:+z.1f}. "
    row = rows.iloc[0]
    caption = f"Accuracy by propagation layers on {names.title('dataset', row['dataset'])}, {row['n_shot']}-shot."
    return [Table(caption, cells, sentence + _sweep_note(rows), "Figure 3", best_cells(cells, ["accuracy"]))]


@dataclass(frozen=True)
class Fusion:
    """SCUTTLE as its paper has it, beside the same CNN alone."""

    dataset: str
    network: str
    n_labels: int
    cnn: pd.DataFrame  # the rows of both orders of the test images
    scuttle: pd.DataFrame

    def gain(self, results: Results, protocol: str = "shuffled") -> Estimate | None:
        return gap(results, matching(self.scuttle, protocol=protocol), matching(self.cnn, protocol=protocol))


def fusions(rows: pd.DataFrame) -> list[Fusion]:
    """The pairs among the rows of the study `scuttle`. Its sweeps, controls and extensions are in none."""
    rows = matching(rows, experiment="scuttle", variant="")
    rows = rows[rows["method"].isin(["cnn", "scuttle"]) & (rows["layers"] <= 1)]
    networks = []
    for _, row in rows.iterrows():
        found = identity(row)
        stem = {"imagenet": ", ImageNet stem", "small": ", small stem"}.get(found.get("stem", ""), "")
        plain = ", no augmentation, plain Adam" if found.get("optimiser") == "adam" else ""
        networks.append(names.title("backbone", row["backbone"]) + stem + plain)
    return [
        Fusion(dataset, network, count, matching(block, method="cnn"), matching(block, method="scuttle"))
        for (dataset, network, count), block in rows.assign(network=networks).groupby(
            ["dataset", "network", "n_labels"]
        )
        if block["method"].nunique() == 2
    ]


def scuttle(results: Results, rows: pd.DataFrame) -> list[Table]:
    lines, gains = [], []
    for pair in fusions(rows):
        cnn, fused = (matching(each, protocol="shuffled") for each in (pair.cnn, pair.scuttle))
        gains.append(gain := pair.gain(results))
        lines.append(
            {
                "data": names.title("dataset", pair.dataset),
                "network": pair.network,
                "labels": pair.n_labels,
                "seeds": seed_counts([cnn, fused]),
                "CNN": _short(results.estimate(cnn)),
                "SCUTTLE": _short(results.estimate(fused)),
                "difference": with_intervals(gain),
                "the same, sorted by class": with_intervals(pair.gain(results, "sorted")),
            }
        )
    if not (means := [gain.mean for gain in gains if gain]):
        return []
    note = (
        f"On shuffled test batches SCUTTLE differs from its CNN by {min(means):+z.1f} to {max(means):+z.1f} points, "
        "where its paper claims 5 to 6. Batches sorted by class leak labels through the graph, and no verdict rests "
        f"on them. {measurement_note(rows)} The interval of a difference covers the seeds too."
    )
    return [Table("SCUTTLE beside its CNN alone.", pd.DataFrame(lines), note)]


TABLES = {"table1": table1, "table2": table2, "table3": table3, "figure3": figure3_numbers, "scuttle": scuttle}
FIGURES = {
    "table1": table1_figure,
    "table3": lambda results, rows: plots.accuracies(results, rows, of_study=True),
    "figure3": lambda results, rows: plots.by_layers(results, rows, of_study=True),
}
