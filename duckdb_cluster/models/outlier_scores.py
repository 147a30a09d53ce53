"""Quantiles of each component's training distances, and the outlier scores that they give."""

from collections.abc import Sequence

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.predict import locate_in_quantiles
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import count_tiles
from duckdb_cluster.models.model import DistanceQuantiles

# Every percentile, and finer steps in the upper tail, where outliers must be distinguished.
_PROBABILITIES = np.concatenate([np.arange(99) / 100, 0.99 + np.arange(9) / 1e3, 0.999 + np.arange(11) / 1e4])


def _compute_quantiles(sorted_distances: FloatArray, weights: FloatArray) -> DistanceQuantiles:
    """Keep the first distance at which the cumulative share reaches each probability."""
    if not len(sorted_distances):
        return DistanceQuantiles(sorted_distances, sorted_distances)
    shares = weights.cumsum()
    shares /= shares[-1]
    distances = np.unique([*sorted_distances[shares.searchsorted(_PROBABILITIES - 1e-12)], sorted_distances[-1]])
    # Distances that differ only by rounding count as equal.
    last_indices = sorted_distances.searchsorted(distances * (1 + TIE_TOLERANCE), "right") - 1
    return DistanceQuantiles(distances, shares[last_indices])


def compute_distance_quantiles(
    labels: IntArray, distances: FloatArray, weights: FloatArray, k: int
) -> list[DistanceQuantiles]:
    """Return each component's quantiles. Rows with a negative label or zero weight are ignored."""
    order = np.lexsort((weights, distances, labels)) if (weights != weights[0]).any() else np.argsort(distances)
    order = order[(labels[order] >= 0) & (weights[order] > 0)]
    order = order[np.argsort(labels[order].astype(np.int16 if k < 2**15 else np.intp), kind="stable")]
    members = np.split(order, labels[order].searchsorted(np.arange(1, k)))[:k]
    return [_compute_quantiles(distances[rows], weights[rows]) for rows in members]


def compute_quantiles_from_histogram(
    sample_quantiles: DistanceQuantiles, histogram: FloatArray, max_distance: float
) -> DistanceQuantiles:
    """Return exact shares at the sample's distances, from a row of `QuantileTable.compute_histogram` over all rows."""
    if not histogram.any():
        return DistanceQuantiles(np.empty(0), np.empty(0))
    shares = histogram.cumsum()[: len(sample_quantiles.distances)] / histogram.cumsum()[-1]
    distances = np.append(sample_quantiles.distances[shares < 1], max_distance)
    return DistanceQuantiles(distances, np.append(shares[shares < 1], 1.0))


class QuantileTable:
    """The quantiles of all of a partition's components, as padded matrices."""

    def __init__(self, quantiles: Sequence[DistanceQuantiles]) -> None:
        width = LANE_COUNT * count_tiles(max((len(item.distances) for item in quantiles), default=0) + 1)
        shape = max(len(quantiles), 1), width
        self.distances, self.shares = np.full(shape, np.nan), np.zeros(shape)
        for distances, shares, item in zip(self.distances, self.shares, quantiles):
            distances[: len(item.distances)], shares[1 : len(item.distances) + 1] = item

    def _locate(self, labels: IntArray, distances: FloatArray) -> IntArray:
        indices = np.empty(len(labels), np.intp)
        locate_in_quantiles(labels, distances, self.distances, indices)
        return indices

    def compute_scores(self, labels: IntArray, distances: FloatArray) -> FloatArray:
        """Return the cumulative share of the greatest quantile that each distance reaches, or 0."""
        return self.shares.take(self._locate(labels, distances))

    def compute_histogram(self, labels: IntArray, distances: FloatArray, weights: FloatArray) -> FloatArray:
        """Return (k, bins): the weight of each component's rows that exceed none of its quantiles, one, and so on."""
        indices = self._locate(labels, np.nextafter(distances * (1 - 2 * TIE_TOLERANCE), -1))
        return np.bincount(indices, weights, self.distances.size).astype(float).reshape(self.distances.shape)
