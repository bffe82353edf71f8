"""Labelling photos with no training, over one graph of a whole folder.

Axes: S examples, Q photos, N = S + Q, n classes, D features. The constants were chosen on half of the classes of
five photo sets, and benchmarks/predict.py measures the other half.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fslib.models.layers import unit

NEIGHBOURS, SPREAD, HOPS = 4, 0.7, 10  # of the smoothing
ROUNDS, SHARPNESS, VOTE = 4, 30, 0.35  # of the soft k-means. A photo's vote counts this much of an example
MOST_VOTERS = 20  # a class, or a large folder would outvote the examples
PRIOR = 0.6  # the lead of a class that draws more of the other photos
RIDGE, RIDGE_SHARE = 0.5, 0.8
SLOPE = 8  # of the log-odds of an outsider
REACH, MOST_CANDIDATES = 2.0, 5000  # of the choice of photos to label
CHUNK = 1024  # rows of a similarity matrix at a time, which bounds the memory


def nearest(points: Tensor, others: Tensor, count: int, handicap: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
    """For each point, the `count` largest of its cosines less a handicap, and their indices."""
    found = [(chunk @ others.T - handicap).topk(count) for chunk in points.split(CHUNK)]
    return torch.cat([each.values for each in found]), torch.cat([each.indices for each in found])


def smoothed(nodes: Tensor, count: int) -> Tensor:
    """Each node moved towards the nodes that are among its nearest, and that have it among theirs."""
    crowding = nearest(nodes, nodes, count + 1)[0][:, 1:].mean(1)  # a node that is near to all is a poor neighbour
    cosines, neighbours = nearest(nodes, nodes, count + 1, crowding / 2)
    itself = torch.arange(len(nodes))[:, None]
    is_mutual = (neighbours[neighbours] == itself[..., None]).any(-1) & (neighbours != itself)
    weights = is_mutual * (cosines + crowding[neighbours] / 2).clamp(min=0) ** 2  # (N, count + 1)
    degree = (weights.sum(1) + 0.1).rsqrt()
    weights = SPREAD * degree[:, None] * weights * degree[neighbours]
    spread = nodes
    for _ in range(HOPS):
        spread = nodes + F.embedding_bag(neighbours, spread, per_sample_weights=weights, mode="sum")
    return unit(spread)


def evenness(scores: Tensor) -> float:
    """0 if the photos lean to one class, and 1 if they spread evenly over all."""
    shares = F.one_hot(scores.argmax(1), scores.shape[1]).float().mean(0)
    return float((1 / shares.square().sum() - 1) / (len(shares) - 1))


def logits(examples: Tensor, labels: Tensor, photos: Tensor, transductive: bool = True) -> Tensor:
    """(Q, n), scaled so that confidence matches accuracy. Unless `transductive`, no photo has a say in another's."""
    onehot = F.one_hot(labels).float()
    counts, classes = onehot.sum(0), onehot.shape[1]
    means = (onehot / counts).T @ examples
    transductive = transductive and len(photos) > 1

    # Centre on the classes, and on the photos as far as they are many and spread over the classes.
    centre = means.mean(0)
    if transductive:
        spread = min(1, 2 * evenness((photos - centre) @ unit(means - centre).T) ** 2)
        centre = centre.lerp(photos.mean(0), spread * 0.6 * len(photos) / (len(photos) + 2 * classes))
    nodes = unit(torch.cat([examples, photos]) - centre)
    if transductive:
        nodes = smoothed(nodes, min(NEIGHBOURS, len(nodes) // classes))
    examples, photos = nodes.split([len(examples), len(photos)])

    # Soft k-means: photos vote, and each class moves from its examples towards its voters.
    anchors = onehot.T @ examples
    scores = photos @ unit(anchors).T
    if transductive:
        vote = VOTE * min(1, MOST_VOTERS * classes / len(photos))
        for _ in range(ROUNDS):
            scores = photos @ unit(anchors + vote * (SHARPNESS * scores).softmax(1).T @ photos).T
        belief = (SHARPNESS * scores).softmax(1)
        scores = scores + PRIOR / SHARPNESS * (vote / VOTE * (belief.sum(0) - belief) + 1).log()

    # With several examples a class, a regression learns which directions tell the classes apart.
    penalty = RIDGE * torch.diag(onehot @ counts / counts.mean())  # each class weighs the same
    weights = examples.T @ torch.linalg.solve(examples @ examples.T + penalty, onehot)
    scores = scores.lerp(photos @ weights, RIDGE_SHARE * (1 - 1 / counts.mean()))
    return scores * (8.75 - 4 / counts.mean() if transductive else 12.5 - 2.5 / counts.mean())


def outlier_score(examples: Tensor, labels: Tensor, photos: Tensor, transductive: bool = True) -> Tensor:
    """(Q,) the log-odds that a photo is of none of the classes."""
    onehot = F.one_hot(labels).float()
    averaging, sizes = (onehot / onehot.sum(0)).T, [len(examples), len(photos)]
    classes, shots = len(averaging), len(examples) / len(averaging)
    transductive = transductive and len(photos) > 1
    nodes = torch.cat([examples, photos])
    count = min(NEIGHBOURS, len(nodes) // classes)

    def class_cosines(nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Each photo's cosine to its nearest class, and the mean cosine between two classes."""
        known, others = (smoothed(nodes, count) if transductive else nodes).split(sizes)
        means = unit(averaging @ known)
        return (others @ means.T).amax(1), ((means @ means.T).sum() - classes) / (classes * (classes - 1))

    # 0 is as near as another class, and 1 the same picture.
    cosines, between = class_cosines(nodes)
    familiarity = (cosines - between) / (1 - between).clamp(min=1e-3)
    if not transductive:
        return SLOPE * (0.16 - 0.06 / shots - familiarity)
    # Centred on the folder, cosines rank the photos better, but no longer say how familiar they all are.
    centred, _ = class_cosines(unit(nodes - nodes.mean(0)))
    return SLOPE * (0.28 - 0.11 / shots - (centred - centred.mean() + familiarity.mean()))


def cover(nodes: Tensor, labelled: int, count: int) -> list[int]:
    """The places of `count` photos that best cover the others, each in turn. The first `labelled` nodes are examples.

    It is the greedy cover of MaxHerding (Bae et al., 2024), with a Gaussian kernel on the smoothed vectors.
    """
    nodes = nodes[: labelled + MOST_CANDIDATES]  # photos come in the order of their digests, so this is a sample
    nodes = unit(nodes - nodes.mean(0))
    if len(nodes) > 1:
        nodes = smoothed(nodes, min(NEIGHBOURS, len(nodes) - 1))
    kernel = (REACH * (nodes[labelled:] @ nodes.T - 1)).exp()
    covered = F.pad(kernel[:, :labelled], (1, 0)).amax(1)
    kernel, chosen = kernel[:, labelled:], list[int]()
    gains = (kernel - covered[:, None]).clamp(min=0).sum(0)
    for _ in range(min(count, len(kernel))):
        chosen.append(best := int(gains.argmax()))
        nearer = kernel[:, best] > covered
        before, covered = covered[nearer, None], covered.maximum(kernel[:, best])
        gains -= kernel[nearer].clamp(before, covered[nearer, None]).sum(0) - before.sum()
        gains[best] = -torch.inf
    return chosen
