"""cluster_summary: each cluster's size, distances and silhouettes."""

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.evaluation.summation import sum_by_label
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.functions.membership import Membership, read_membership
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Source


def _summarize_values(membership: Membership, values: FloatArray | None, extreme: np.ufunc) -> tuple[FloatArray, ...]:
    """Return each group's weighted mean, its `extreme` value, and the weighted share of its negative values."""
    group_count = len(membership.groups.first_rows)
    extremes = np.full(group_count, np.nan)
    if values is None:
        return extremes, extremes, extremes
    rows = np.flatnonzero(membership.is_labeled & np.isfinite(values))
    values, weights, groups = values[rows], membership.weights[rows], membership.groups.group_indices[rows]
    extreme.at(extremes, groups, values)
    totals, is_negative = sum_by_label(weights, groups, group_count), values < 0
    negative_totals = sum_by_label(weights[is_negative], groups[is_negative], group_count)
    return sum_by_label(weights * values, groups, group_count) / totals, extremes, negative_totals / totals


def summarize_clusters(source: Source, options: PreprocessingOptions) -> ResultColumns:
    if (membership := read_membership(source, options)) is None:
        return {}
    group_indices, partition_indices, first_rows = membership.groups
    totals = sum_by_label(membership.weights, group_indices, len(first_rows))
    avg_distance, max_distance, _ = _summarize_values(membership, membership.fit.distances, np.fmax)
    avg_silhouette, min_silhouette, negative_share = _summarize_values(membership, membership.fit.silhouettes, np.fmin)
    return membership.get_label_columns() | {
        "medoid_row": membership.find_medoid_rows(),
        "size": np.bincount(group_indices),
        "share": totals / sum_by_label(totals, partition_indices, partition_indices[-1] + 1)[partition_indices],
        "avg_distance": avg_distance,
        "max_distance": max_distance,
        "avg_silhouette": avg_silhouette,
        "min_silhouette": min_silhouette,
        "negative_share": negative_share,
    }
