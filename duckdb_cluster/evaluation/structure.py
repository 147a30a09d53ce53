"""Tests of cluster structure: valleys and gaps between clusters, their likelihood, and dependence between columns."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.runtime.execution import raise_if_cancelled

_MAX_DIMENSIONS, _MIN_ROWS_PER_DIMENSION = 30, 5
# A rating has few values, as on a scale from 0 to 10, which many rows share.
MAX_RATING_VALUES, _MIN_ROWS_PER_RATING_VALUE, _MIN_BATTERY_COLUMNS = 11, 10, 3
# The width of a density window, as a fraction of the distance between two clusters' medians.
_WINDOW_WIDTH = 0.35
_WINDOW_EDGES = np.linspace(-0.2, 1.2, 29) + np.array([[_WINDOW_WIDTH], [-_WINDOW_WIDTH]]) / 2
_PERMUTATION_COUNT, _MAX_PERMUTED_COLUMNS = 50, 64
_NEIGHBOR_COUNT = 7

_MIN_VALLEY_DEPTH, MAX_LEAKAGE = 0.4, 0.005
# Separated groups usually make columns dependent. Without that evidence, a valley needs the second z-score.
_MIN_VALLEY_Z_SCORE, _MIN_INDEPENDENT_Z_SCORE = 2.2, 4
_MIN_DEPENDENCE_Z_SCORE = 6
# A valley is a sampling error if one Gaussian fits so much better than the clusters do.
MIN_NATURAL_GAIN = -0.1


class Valley(NamedTuple):
    """The density minimum between two clusters."""

    # 1 - (density at the minimum) / (density at the lower of the two modes).
    depth: float
    # The difference of those densities, in Poisson standard errors.
    z_score: float


class GaussianEvidence(NamedTuple):
    # The log-likelihood per row that the mixture gains over one Gaussian, less the penalty of BIC.
    gain: float
    # The share of the rows that the mixture assigns to another cluster than their own.
    error_rate: float


def encode_columns(points: FloatArray, is_category: BoolArray) -> list[FloatArray]:
    """Return an (n, width) block for each column: indicators for a category, and the mean for a missing number."""
    blocks = []
    for column, has_levels in zip(points.T, is_category):
        is_present = ~np.isnan(column)
        if has_levels:
            levels, counts = np.unique(column[is_present], return_counts=True)
            frequent = levels[np.argsort(-counts, kind="stable")[: _MAX_DIMENSIONS if len(levels) > 2 else 1]]
            blocks.append((column[:, None] == frequent).astype(float))
        elif is_present.any():
            blocks.append(np.where(is_present, column, column[is_present].mean())[:, None])
    return blocks


def _fill_valleys(densities: FloatArray) -> FloatArray:
    """Return the lowest unimodal sequence that is nowhere below `densities`."""
    return np.minimum(np.maximum.accumulate(densities), np.maximum.accumulate(densities[::-1])[::-1])


def _dither(column: FloatArray, is_in_battery: bool, rng: np.random.Generator) -> FloatArray:
    """Spread each value uniformly up to the midpoints to its neighbors, so that a scale's steps are not valleys.

    In a battery, a rating's rare middle values get narrower intervals, so that one polarizing question is no valley.
    """
    values, indices, counts = np.unique(column, return_inverse=True, return_counts=True)
    padded = np.pad(values, 1, "reflect", reflect_type="odd")
    edges = (padded[:-1] + padded[1:]) / 2
    if is_in_battery and 2 < len(values) <= min(MAX_RATING_VALUES, len(column) / _MIN_ROWS_PER_RATING_VALUE):
        edges = np.append(0, counts / _fill_valleys(counts / np.diff(edges))).cumsum()
    return edges[indices] + rng.random(len(column)) * np.diff(edges)[indices]


def create_continuous_points(blocks: list[FloatArray], rng: np.random.Generator) -> FloatArray:
    """Return dithered and centered points. Wide points are reduced to their leading principal components."""
    is_battery = len(blocks) >= _MIN_BATTERY_COLUMNS
    points = np.column_stack([_dither(column, is_battery, rng) for block in blocks for column in block.T])
    points -= points.mean(axis=0)
    dimension = min(max(len(points) // _MIN_ROWS_PER_DIMENSION, 2), _MAX_DIMENSIONS)
    if points.shape[1] > dimension:
        is_wide = points.shape[1] > len(points)
        variances, axes = np.linalg.eigh(points @ points.T if is_wide else points.T @ points)
        return (axes * np.sqrt(np.abs(variances)) if is_wide else points @ axes)[:, -dimension:]
    return points


def _add_ridge(scatters: FloatArray, row_counts: IntArray | int) -> FloatArray:
    """Regularize (..., d, d) scatter matrices, by an amount that vanishes with many rows per column."""
    dimension, traces = scatters.shape[-1], np.trace(scatters, axis1=-2, axis2=-1)
    ridges = np.where(traces > 0, traces / dimension, 1) * (dimension / row_counts) ** 2
    return scatters + ridges[..., None, None] * np.eye(dimension)


def _measure_valley(first: FloatArray, second: FloatArray) -> Valley:
    """Measure the valley between two clusters' ascending coordinates on a line."""
    start, stop = ((values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2 for values in (first, second))
    if not stop > start:
        return Valley(0, 0)
    edges = start + _WINDOW_EDGES * (stop - start)
    counts = np.subtract(*(first.searchsorted(edges) + second.searchsorted(edges)))
    modes = _fill_valleys(counts)
    z_scores = (modes - counts) / np.sqrt(np.maximum(modes + counts, 1))
    index = z_scores.argmax()
    return Valley(1 - counts[index] / modes[index] if z_scores[index] else 0, z_scores[index])


def find_shallowest_valley(points: FloatArray, labels: IntArray) -> Valley:
    """Return the lowest depth and z-score along Fisher's (1936) discriminant of each pair of clusters.

    Negative labels are ignored.
    """
    clusters = [points[labels == label] for label in np.unique(labels[labels >= 0])]
    means, sizes = np.array([cluster.mean(axis=0) for cluster in clusters]), np.array(list(map(len, clusters)))
    scatters = np.array([(residuals := cluster - mean).T @ residuals for cluster, mean in zip(clusters, means)])
    valleys = []
    for index, first in enumerate(clusters[:-1]):
        raise_if_cancelled()
        others = slice(index + 1, None)
        pooled = _add_ridge(scatters[index] + scatters[others], sizes[index] + sizes[others])
        directions = np.linalg.solve(pooled, (means[others] - means[index])[..., None])[..., 0]
        for second, direction in zip(clusters[others], directions):
            valleys.append(_measure_valley(np.sort(first @ direction), np.sort(second @ direction)))
    return Valley(*np.min(valleys, axis=0).tolist()) if valleys else Valley(0, 0)


def find_neighbors(points: FloatArray) -> IntArray:
    """Return the indices of each point's nearest neighbors, among which is the point itself."""
    distances, count = np.square(points).sum(axis=1) - 2 * points @ points.T, min(_NEIGHBOR_COUNT + 1, len(points))
    return distances.argpartition(count - 1, axis=1)[:, :count].copy()


def measure_leakage(neighbors: IntArray, labels: IntArray) -> float:
    """Return the highest share, over the clusters, of their points' `neighbors` that are in another cluster.

    Unlike a valley, this does not assume that a hyperplane separates the clusters (Handl and Knowles, 2007).
    """
    neighbor_labels, labels = labels[neighbors[labels >= 0]], labels[labels >= 0]
    is_foreign = (neighbor_labels != labels[:, None]) & (neighbor_labels >= 0)
    return float((np.bincount(labels, is_foreign.mean(axis=1)) / np.maximum(np.bincount(labels), 1)).max())


def compute_gaussian_evidence(points: FloatArray, labels: IntArray) -> GaussianEvidence:
    """Model the clusters as Gaussians with one covariance, whichever method found them. Ignore negative labels."""
    points, labels = points[labels >= 0], np.unique(labels[labels >= 0], return_inverse=True)[1]
    (row_count, dimension), sizes = points.shape, np.bincount(labels)
    points = points - points.mean(axis=0)
    means = np.eye(len(sizes))[labels].T @ points / sizes[:, None]
    total = _add_ridge(points.T @ points, row_count) / row_count
    within = total - (means.T * sizes) @ means / row_count
    coefficients = np.linalg.solve(within, means.T)
    log_odds = points @ coefficients - (means.T * coefficients).sum(axis=0) / 2 + np.log(sizes / row_count)
    log_posteriors = log_odds[np.arange(row_count), labels] - np.logaddexp.reduce(log_odds, axis=1)
    # A row's mixture likelihood is that of the row with its label, divided by that label's posterior probability.
    log_volume_ratio = (np.linalg.slogdet(total)[1] - np.linalg.slogdet(within)[1]) / 2
    gain = log_volume_ratio + np.log(sizes / row_count)[labels].mean() - log_posteriors.mean()
    penalty = (len(sizes) - 1) * (dimension + 1) * np.log(row_count) / (2 * row_count)
    return GaussianEvidence(float(gain - penalty), float((log_odds.argmax(axis=1) != labels).mean()))


def assess_separation(
    points: FloatArray, labels: IntArray, *, is_dependent: bool, is_density_based: bool
) -> tuple[bool, Valley]:
    """Return whether all clusters are separated, and their shallowest valley. Density clusters may have any shape."""
    valley = find_shallowest_valley(points, labels)
    min_z_score = _MIN_VALLEY_Z_SCORE if is_dependent else _MIN_INDEPENDENT_Z_SCORE
    if valley.depth >= _MIN_VALLEY_DEPTH and valley.z_score >= min_z_score:
        return True, valley
    points, labels = points[labels >= 0], labels[labels >= 0]
    if is_density_based and (leakage := measure_leakage(find_neighbors(points), labels)) <= MAX_LEAKAGE:
        # The z-score of an empty window beside the smallest cluster.
        return True, Valley(1 - leakage, float(np.sqrt(np.unique(labels, return_counts=True)[1].min())))
    return False, valley


def measure_dependence(blocks: list[FloatArray], rng: np.random.Generator) -> float:
    """Return the z-score of the correlations' sum of squares against independently permuted columns.

    This is the reference distribution of parallel analysis (Buja and Eyuboglu, 1992).
    """
    indices = np.sort(rng.permutation(len(blocks))[:_MAX_PERMUTED_COLUMNS])
    blocks = [blocks[index] - blocks[index].mean(axis=0) for index in indices]
    blocks = [block / np.where(block.any(axis=0), block.std(axis=0), 1) for block in blocks]

    def sum_squared_correlations(columns: list[FloatArray]) -> float:
        raise_if_cancelled()
        points = np.hstack(columns)
        return float(np.square(points.T @ points / len(points)).sum())

    reference = [sum_squared_correlations(list(map(rng.permutation, blocks))) for _ in range(_PERMUTATION_COUNT)]
    return float((sum_squared_correlations(blocks) - np.mean(reference)) / max(np.std(reference), 1e-9))


def are_columns_dependent(blocks: list[FloatArray], rng: np.random.Generator) -> bool:
    return measure_dependence(blocks, rng) >= _MIN_DEPENDENCE_Z_SCORE
