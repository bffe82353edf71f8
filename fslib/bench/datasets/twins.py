"""Twins: images that are exact, re-saved or resized copies of each other.

Candidates are neighbours in the order of a perceptual hash, so the time grows in step with the images. Their
thumbnails then decide.
"""

from collections.abc import Iterable
from hashlib import sha256
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SIDE = 16  # of a thumbnail
HASHES, NEIGHBOURS, BITS_APART = 12, 3, 14  # hashes of 64 bits; the next images in each order; the most that differ
EDGES, GREY, COLOUR = 0.22, 16, 14  # how far twins differ at most: as a share of their edges, and in levels of 255
LIKE_IMAGES = 0.4  # and as a share of the usual distance within a class, which is small under a fixed camera
CHUNK = 20_000


def thumbnails_of(images: np.ndarray) -> np.ndarray:
    """Of uint8 (N, H, W, 3) images: 16x16 grey levels, then 4x4 colours."""
    small = F.interpolate(torch.from_numpy(images).permute(0, 3, 1, 2), SIDE, mode="bilinear", antialias=True).float()
    grey = torch.tensor([[0.3, 0.59, 0.11]]) @ small.flatten(2)
    return torch.cat([grey.flatten(1), F.avg_pool2d(small, 4).flatten(1)], 1).round().byte().numpy()


def find(images: Iterable[np.ndarray], labels: np.ndarray) -> np.ndarray:
    """For each image, the row of the first of its twins, which may be itself. The first images have `labels`.

    Ready features are twins where they are equal.
    """
    firsts: dict[bytes, int] = {}
    remaining, is_image, rows = iter(images), False, list[int]()
    while batch := list(islice(remaining, 64)):
        is_image = batch[0].ndim == 3
        keys = map(bytes, thumbnails_of(np.stack(batch))) if is_image else (sha256(x.data).digest() for x in batch)
        rows += [firsts.setdefault(key, len(firsts)) for key in keys]
    groups = np.array(rows, np.int64)
    if is_image:
        thumbnails = np.frombuffer(b"".join(firsts), np.uint8).reshape(len(firsts), -1)
        firsts.clear()
        groups = _alike(thumbnails, _usual_distance(thumbnails, groups, labels))[groups]
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return first[group]


def _edges(thumbnails: np.ndarray) -> np.ndarray:
    grey = thumbnails[:, : SIDE**2].reshape(-1, SIDE, SIDE).astype(np.float32)
    return np.hstack([np.diff(grey, axis=axis).reshape(len(grey), SIDE * (SIDE - 1)) for axis in (1, 2)])


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    a, b = _edges(first), _edges(second)
    return 2 * np.linalg.norm(a - b, axis=1) / (np.linalg.norm(a, axis=1) + np.linalg.norm(b, axis=1) + 1e-6)


def _usual_distance(thumbnails: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> float:
    """Between two images of one class. Classes of a few images don't tell, since those may all be twins."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[labels[order].argsort(kind="stable")]
    is_pair = (labels[order[1:]] == labels[order[:-1]]) & (np.bincount(labels)[labels[order[1:]]] > 4)
    pairs = np.column_stack([rows[order[1:]], rows[order[:-1]]])[is_pair]
    pairs = pairs[:: len(pairs) // CHUNK + 1]
    return float(np.quantile(_distances(*thumbnails[pairs.T]), 0.75)) if len(pairs) else np.inf


def _alike(thumbnails: np.ndarray, usual_distance: float) -> np.ndarray:
    """A number for each thumbnail, which twins share."""
    count, limit = len(thumbnails), min(EDGES, LIKE_IMAGES * usual_distance)
    centre = _edges(thumbnails[:: count // CHUNK + 1]).mean(0) / 2  # what all images have in common tells none apart
    directions = np.random.default_rng(0).standard_normal((len(centre), 64 * HASHES), np.float32)
    signs = [np.packbits((_edges(each) - centre) @ directions > 0, 1) for each in _chunks(thumbnails)]
    candidates = []
    for hashes in np.concatenate(signs).view(">u8").astype(np.uint64).T:
        order = hashes.argsort(kind="stable")
        for step in range(1, NEIGHBOURS + 1):
            a, b = np.sort([order[:-step], order[step:]], 0)
            candidates.append((a * count + b)[np.bitwise_count(hashes[a] ^ hashes[b]) <= BITS_APART])

    found = []
    for pairs in _chunks(np.unique(np.concatenate(candidates))):
        first, second = thumbnails[pairs // count], thumbnails[pairs % count]
        apart = np.abs(first.astype(np.int16) - second)
        is_close = (apart[:, : SIDE**2].max(1) <= GREY) & (apart[:, SIDE**2 :].max(1) <= COLOUR)
        found.append(pairs[is_close][_distances(first[is_close], second[is_close]) <= limit])
    pairs = np.concatenate(found)
    links = coo_array((np.ones(len(pairs), bool), np.divmod(pairs, count)), (count, count))
    return connected_components(links, directed=False)[1]


def _chunks(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, len(values) // CHUNK + 1)
