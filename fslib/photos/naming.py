"""Class names in the graph, for a model that reads text.

`names` is (n, D): times a photo's vector, it gives the model's zero-shot logits. The other axes are as in `graph`, and
the constants were chosen in the same way, with SigLIP.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fslib.models.layers import unit
from fslib.photos import graph

BIAS, NEIGHBOURS_SHARE = 0.8, 0.15  # how much of a name's mean logit is taken off, and the say of a photo's neighbours
NAME_WEIGHT, IMAGE_WEIGHT = 0.8, 9  # of the zero-shot logits, and of the cosines to a class's centre
EXAMPLE, VOTE, SHRINK = 0.67, 0.25, 0.75  # in a centre. One that few photos vote for stays short
SHARPNESS = 8  # of the votes
EVEN, FEW = 6, 3  # how soon photos count as spread over the classes, and as many for each
RIVALS = ["something", "an object", "a scene"]  # a photo that these describe as well as any class is an outsider
MARGIN, SLOPE = 3.5, 0.5  # of the log-odds of an outsider


def trust(examples: Tensor, labels: Tensor, names: Tensor) -> Tensor:
    """(n,) from 0 to 1: how far the examples bear out each name, and the names as a whole.

    While many classes have no example, names are hardly doubted: the examples are then likely to be corrections.
    """
    if not len(labels):
        return torch.ones(len(names))
    onehot = F.one_hot(labels, len(names)).float()
    counts = onehot.sum(0)
    above_chance = (len(names) * (examples @ names.T / 3).softmax(1)).log().clamp(min=-3)
    evidence, bare = (onehot * above_chance).sum(0) / counts.clamp(min=1), (counts == 0).float().mean()
    whole, own = (6 * evidence.sum() + 18 * bare).sigmoid(), (2.25 * evidence + 2.3 + 10 * bare).sigmoid()
    return torch.where(counts > 0, whole * own, 1.0)


def _among_neighbours(scores: Tensor, photos: Tensor, classes: int) -> Tensor:
    """Each photo's scores, moved towards those of its nearest photos."""
    nearest = graph.nearest(photos, photos, 1 + min(graph.NEIGHBOURS, len(photos) // classes))[1]
    return scores.lerp(scores[nearest].mean(1), NEIGHBOURS_SHARE)


def logits(examples: Tensor, labels: Tensor, names: Tensor, photos: Tensor, transductive: bool = True) -> Tensor:
    """(Q, n). Where every class has examples and the names are not trusted, they are those of `graph.logits`."""
    trusted = trust(examples, labels, names)
    if len(labels.unique()) < len(names):
        return _with_names(examples, labels, names, trusted, photos, transductive)
    share = float(trusted.mean()) ** 6 / (len(labels) / len(names)) ** 0.17
    plain = graph.logits(examples, labels, photos, transductive)
    if share < 0.01:
        return plain
    return plain.lerp(1.2 * _with_names(examples, labels, names, trusted, photos, transductive), share)


def _with_names(
    examples: Tensor, labels: Tensor, names: Tensor, trusted: Tensor, photos: Tensor, transductive: bool
) -> Tensor:
    classes, transductive = len(names), transductive and len(photos) > 1
    onehot = F.one_hot(labels, classes).float() if len(labels) else torch.zeros(0, classes)
    counts, examples = onehot.sum(0), examples.view(-1, photos.shape[1])

    # As far as the photos are many and spread over the classes, a name that all of them like is biased.
    prior, spread = photos @ (names - names.mean(0)).T, 0.0
    if transductive:
        spread = min(1, EVEN * graph.evenness(prior) ** 2) * len(photos) / (len(photos) + FEW * classes)
        prior = _among_neighbours(prior - BIAS * spread * prior.mean(0), photos, classes)
    prior = NAME_WEIGHT * trusted * prior

    # The images have a say as far as the photos are spread, or the classes have examples.
    say = max(spread, float((counts > 0).float().mean()) ** 0.5)
    centre = (onehot / counts)[:, counts > 0].mean(1) @ examples if len(labels) else photos.mean(0)
    nodes = unit(torch.cat([examples, photos]) - centre.lerp(photos.mean(0), spread))
    if transductive:
        nodes = graph.smoothed(nodes, min(graph.NEIGHBOURS, max(1, len(nodes) // classes)))
    examples, photos = nodes.split([len(examples), len(photos)])

    def scores_by(centres: Tensor) -> Tensor:
        return prior + IMAGE_WEIGHT * say * photos @ (centres / (centres.norm(dim=1, keepdim=True) + SHRINK)).T

    # Soft k-means, which starts from the names and the examples.
    anchors = EXAMPLE * onehot.T @ examples
    scores = scores_by(anchors)
    if transductive:
        voters = min(1, graph.MOST_VOTERS * classes / len(photos))
        for _ in range(graph.ROUNDS):
            scores = scores_by(anchors + VOTE * voters * (SHARPNESS * scores).softmax(1).T @ photos)
        belief = (SHARPNESS * scores).softmax(1)
        scores = scores + (voters * (belief.sum(0) - belief) + 1).log()
    return (0.55 if transductive else 0.8) * scores


def outlier_score(
    examples: Tensor, labels: Tensor, names: Tensor, rivals: Tensor, photos: Tensor, transductive: bool = True
) -> Tensor:
    """(Q,) the log-odds that a photo fits no name better than the `rivals`, and is like no class's examples."""
    margin = (photos @ names.T).amax(1) - (photos @ rivals.T).mean(1)
    if transductive and len(photos) > 1:
        margin = _among_neighbours(margin, photos, len(names))
    labelled, numbers = labels.unique(return_inverse=True)
    if len(labelled) < 2:
        return SLOPE * (MARGIN - margin)
    return graph.outlier_score(examples, numbers, photos, transductive).minimum(SLOPE * (MARGIN - margin))
