"""Labelling photos with no training, over one graph of a whole folder.

Axes: S examples, Q photos, N = S + Q, n classes, D features. The constants were chosen on half of the classes of
five photo sets, and benchmarks/predict.py measures the other half.
"""

import torch
import torch.nn.functional as F
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from fslib.models.layers import unit

NEIGHBOURS, SPREAD, HOPS = 4, 0.7, 10  # of the smoothing
ROUNDS, SHARPNESS, VOTE = 4, 30, 0.35  # of the soft k-means. A photo's vote counts this much of an example
MOST_VOTERS = 20  # a class, or a large folder would outvote the examples
PRIOR = 0.6  # the lead of a class that draws more of the other photos
RIDGE, RIDGE_SHARE = 0.5, 0.8
SLOPE = 8  # of the log-odds of an outsider
REACH, MOST_CANDIDATES = 2.0, 5000  # of the choice of photos to label
NEAR_COPY = 0.1  # of the usual distance between examples of two classes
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
    return scores * (12 - 6.4 / counts.mean() if transductive else 12.5 - 2.5 / counts.mean())


def likeness(examples: Tensor, labels: Tensor, photos: Tensor, transductive: bool) -> tuple[Tensor, ...]:
    """Each photo's cosine to its nearest class, the mean cosine between two classes, a familiarity, and a lead.

    Familiarity is 0 as near as another class and 1 for the same picture, and if `transductive` the folder's mean. A
    photo's lead over the others is in cosines centred on the folder, which rank the photos better.
    """
    onehot, nodes = F.one_hot(labels).float(), torch.cat([examples, photos])
    averaging, classes = (onehot / onehot.sum(0)).T, onehot.shape[1]

    def class_cosines(nodes: Tensor) -> tuple[Tensor, Tensor]:
        nodes = smoothed(nodes, min(NEIGHBOURS, len(nodes) // classes)) if transductive else nodes
        means = unit(averaging @ nodes[: len(labels)])
        return (nodes[len(labels) :] @ means.T).amax(1), ((means @ means.T).sum() - classes) / (classes * (classes - 1))

    (cosines, between), (centred, _) = class_cosines(nodes), class_cosines(unit(nodes - nodes.mean(0)))
    familiarity = ((cosines.mean() if transductive else cosines) - between) / (1 - between).clamp(min=1e-3)
    return cosines, between, familiarity, (centred - centred.mean()) * transductive


def outlier_score(
    examples: Tensor, labels: Tensor, photos: Tensor, transductive: bool = True, is_dinov2: bool = False
) -> Tensor:
    """(Q,) the log-odds that a photo is of none of the classes. Only of DINOv2 do we know what a cosine means."""
    transductive, shots = transductive and len(photos) > 1, len(labels) / len(labels.unique())
    cosines, between, familiarity, lead = likeness(examples, labels, photos, transductive)
    if is_dinov2 and transductive:
        return 1 - 3.5 * cosines - 4.5 * cosines.mean() + 4.1 * between - 4.75 * lead
    usual = 0.155 - 0.11 / shots if transductive else 0.035 - 0.06 / shots
    return SLOPE * (usual - lead - familiarity)


def scenes(examples: Tensor, labels: Tensor) -> list[int]:
    """A number for each example, which its near copies in its class share, such as the frames of a burst."""
    if not len(labels):
        return []
    distances, is_same = 1 - examples @ examples.T, labels[:, None] == labels
    is_near = is_same & (distances <= NEAR_COPY * distances[~is_same].nanmedian())
    return connected_components(is_near.numpy())[1].tolist()


def cover(nodes: Tensor, labelled: int, count: int, doubts: Tensor) -> list[int]:
    """The places of `count` photos that best cover the others, each in turn. The first `labelled` nodes are examples.

    It is the greedy cover of MaxHerding (Bae et al., 2024), with a Gaussian kernel on the smoothed vectors. Each
    photo counts as much as its `doubts`.
    """
    places = doubts.argsort(descending=True, stable=True)[:MOST_CANDIDATES]  # ties go by digest, which is a sample
    nodes, weights = torch.cat([nodes[:labelled], nodes[labelled + places]]), doubts[places, None]
    nodes = unit(nodes - nodes.mean(0))
    nodes = smoothed(nodes, min(NEIGHBOURS, len(nodes) - 1)) if len(nodes) > 1 else nodes
    kernel = (REACH * (nodes[labelled:] @ nodes.T - 1)).exp_().mul_(weights)
    covered = F.pad(kernel[:, :labelled], (1, 0)).amax(1)
    kernel, chosen = kernel[:, labelled:], list[int]()
    gains = (kernel - covered[:, None]).clamp(min=0).sum(0)
    for _ in range(min(count, len(kernel))):
        chosen.append(best := int(gains.argmax()))
        nearer = kernel[:, best] > covered
        before, covered = covered[nearer, None], covered.maximum(kernel[:, best])
        gains -= kernel[nearer].clamp(before, covered[nearer, None]).sum(0) - before.sum()
        gains[best] = -torch.inf
    return places[chosen].tolist()
