"""An anchor graph (Liu, He and Chang 2010): rows are neighbours by way of the anchors they share."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamelm.backends.base import Backend, Block
from streamelm.backends.standardizer import Standardizer
from streamelm.matrices import Matrix
from streamelm.model.layers import Stage

MOST_ANCHORS = 512
ROWS_PER_ANCHOR = 8  # of the sample; with fewer, the graph of a thin cluster falls apart
NEAREST = 4  # anchors that a row is joined to
DIRECTIONS = 50  # in which distances are taken: the others cost time, and hold mostly noise
KMEANS_ROUNDS = 5


def find_anchors(
    sample: Matrix, origin: Standardizer, rng: np.random.Generator
) -> dict[str, Matrix]:
    """The sample's leading directions, as columns, and the centres of k-means in those."""
    from scipy.cluster.vq import kmeans2

    from streamelm.linalg.eigen import randomized_svd

    scores, directions = randomized_svd(sample, origin.shift, origin.unit, DIRECTIONS, rng)
    spread = np.linalg.norm(scores, axis=0)
    is_real = spread >= 1e-6 * spread[0]
    scores = np.ascontiguousarray(scores[:, is_real])
    # Equal rows would give equal anchors, between which rounding would choose.
    rounded = np.round(scores / (scores.std() or 1), 6) + 0.0
    distinct = np.sort(np.unique(rounded, axis=0, return_index=True)[1])
    count = min(MOST_ANCHORS, len(scores) // ROWS_PER_ANCHOR, len(distinct))
    start = scores[np.resize(rng.permutation(distinct), max(NEAREST + 1, count))]
    with warnings.catch_warnings():  # a centre that has lost its rows stays where it is
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        anchors, _ = kmeans2(scores, start, KMEANS_ROUNDS, minit="matrix")
    return {"directions": directions[:, is_real], "anchors": anchors}


@dataclass(frozen=True, eq=False)
class AnchorGraph:
    projection: Stage  # onto the directions
    anchors: np.ndarray

    def bind(self, backend: Backend) -> Callable[[Block], np.ndarray]:
        """Gives Z: each row's weights on its nearest anchors, which add up to 1.

        A weight falls to 0 at the distance of the next anchor (Nie, Wang and Huang 2014). So it
        needs no bandwidth, and does not jump where two anchors change places.
        """
        project = self.projection.bind(backend)
        anchors = self.anchors.astype(backend.dtype)
        half_squares = np.vecdot(anchors, anchors) / 2

        def weights_of(block: Block) -> np.ndarray:
            closeness = backend.get(project(block)) @ anchors.T
            closeness -= half_squares
            rows = np.arange(len(closeness))
            nearest = np.empty((NEAREST + 1, len(rows)), np.intp)
            found = np.empty(nearest.shape)
            for place in range(NEAREST + 1):  # several times as fast as a partition
                nearest[place] = best = closeness.argmax(1)
                found[place] = closeness[rows, best]
                closeness[rows, best] = -np.inf
            weights = found[:-1] - found[-1] + np.finfo(float).tiny
            z = np.zeros_like(closeness)
            z[rows, nearest[:-1]] = weights / weights.sum(0)
            return z

        return weights_of
