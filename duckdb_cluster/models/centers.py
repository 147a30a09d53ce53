"""Converts centers between scaled units and the source's units, in which a model table shows them."""

from collections.abc import Sequence

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_cluster_sums
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.models.model import encode_transforms
from duckdb_cluster.preprocessing.scaling import Scaling


def unscale_centers(scaling: Scaling, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the used columns of (k, d) scaled centers in the source's units, and their rounding errors.

    Values are rounded to 13 digits of their offset from the origin, so that 1 is not shown as 0.9999999999999999. The
    remainders restore those digits, and the ones that a double cannot hold: near 1.7e12 it has only three decimals.
    """
    values = scaling.inverse_transform(points.copy())
    if encode_transforms(scaling) or not len(points):
        return values, np.zeros(values.shape)
    offsets = points * (scaling.spread * scaling.unit)
    with np.errstate(all="ignore"):
        factors = 10 ** np.floor(13 - np.log10(np.abs(offsets).max(axis=0)))
        can_round = (factors < 1e22) & (abs(values * factors) < 2**53)
        values = np.where(can_round, (values * factors).round() / factors + 0, values)
    return values, np.nan_to_num(offsets - (values - scaling.origin))


def scale_centers(scaling: Scaling, centers: FloatArray, remainders: FloatArray) -> FloatArray:
    """Invert `unscale_centers` for (k, coordinates) arrays, under a scaling without transforms.

    A transform need not be invertible, so a model with transforms stores its scaled centers too.
    """
    used = scaling.column_indices
    offsets = centers.take(used, axis=1) - scaling.origin + remainders.take(used, axis=1)
    points = offsets / (scaling.spread * scaling.unit)
    return scaling.metric.project_points(points) if scaling.metric.project_points else points


def has_mean_centers(method: ClusteringMethod) -> bool:
    """Whether a fit's centers equal `compute_mean_points`, so that its model need not store both."""
    return (method.name, method.metric) == ("kmeans", "euclidean")


def compute_mean_points(
    dataset: WeightedDataset, labels: IntArray, centers: FloatArray, kinds: Sequence[str]
) -> FloatArray:
    """Return (k, d): each component's mean point, with for a category the share that has its center's level.

    `kinds` describes the points' columns. Missing values and negative labels are ignored; a mean of nothing is NaN.
    """
    k, points = len(centers), dataset.points
    is_missing = None if dataset.missing_counts is None else np.isnan(points)
    if categories := [index for index, kind in enumerate(kinds) if kind == "category"]:
        points = points.copy()
        points[:, categories] = points[:, categories] == centers[:, categories][np.maximum(labels, 0)]

    def sum_columns(values: FloatArray) -> FloatArray:
        return compute_cluster_sums(dataset._replace(points=values), np.where(labels < 0, k, labels), k + 1)[:k]

    sums = sum_columns(points if is_missing is None else np.where(is_missing, 0, points))
    with np.errstate(invalid="ignore"):
        return sums[:, :-1] / (sums[:, -1:] if is_missing is None else sum_columns(1.0 - is_missing)[:, :-1])
