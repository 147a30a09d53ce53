"""cluster_sweep: a fit for each k, with its cost and validity indices."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import NullableArray
from duckdb_cluster.errors import TooManyClustersError
from duckdb_cluster.evaluation.validity import find_elbow
from duckdb_cluster.functions.estimation import Estimator, create_estimator
from duckdb_cluster.functions.fitting import ResultColumns, map_partitions, rows_to_columns
from duckdb_cluster.functions.labeled_points import (
    LabeledPoints,
    compute_labeled_silhouettes,
    compute_variance_scores,
    select_clustered_points,
    summarize_silhouettes,
)
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.center_based import CenterFit, assign_to_centers
from duckdb_cluster.methods.registry import METHODS
from duckdb_cluster.methods.result import ClusteringResult
from duckdb_cluster.models.clustering import PartitionClustering, create_partition_fitter, finalize_clustering
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData
from duckdb_cluster.preprocessing.source import Source

_MIN_BEST_CLUSTER_SHARE = 0.01
# The share of a fit's budget for silhouettes that each estimated fit gets.
_SAMPLE_SILHOUETTE_EFFORT = 0.02
# The union of the methods' own scores. A method that lacks one has NULL there.
METHOD_SCORE_COLUMNS = {
    name: sql_type for method in METHODS.values() for name, sql_type in method.score_columns.items()
}


def _select_sampled_points(
    preprocessed: PreprocessedData, estimator: Estimator, result: ClusteringResult
) -> LabeledPoints:
    """Return the sample's points, each as one weighted row."""
    sample, indices = estimator.sample, estimator.indices
    present, labels = np.unique(result.assignment.labels[indices], return_inverse=True)
    rows = preprocessed.representative_rows[indices]
    return LabeledPoints(
        sample, labels, len(present), rows, np.arange(len(rows)), sample.weights, preprocessed.observation_weight
    )


def _score_fit(
    table: FeatureTable,
    preprocessed: PreprocessedData,
    method: ClusteringMethod,
    clustering: PartitionClustering,
    silhouette: str,
    estimator: Estimator | None,
) -> dict[str, Any]:
    """With an `estimator`, the silhouettes and sums of squares are those of its sample."""
    result, unit, row_labels = clustering.result, preprocessed.scaling.unit, clustering.get_row_labels(preprocessed)
    points = (
        _select_sampled_points(preprocessed, estimator, result)
        if estimator
        else select_clustered_points(preprocessed, result)
    )
    silhouettes = compute_labeled_silhouettes(
        points, silhouette, method.seed, _SAMPLE_SILHOUETTE_EFFORT if estimator else 1
    )
    cost = preprocessed.dataset.compute_weighted_sum(result.assignment.distances**method.cost_power)
    cluster_weights = np.bincount(result.assignment.labels, preprocessed.dataset.weights, result.cluster_count)
    return {
        "cost": cost * np.float64(unit) ** method.cost_power,
        "scaled_cost": cost,  # stays in range where the squares of huge or tiny values do not
        "smallest_share": cluster_weights.min() / cluster_weights.sum(),
        "height": result.height * unit,
        "smallest_cluster": np.bincount(row_labels[row_labels >= 0], minlength=result.cluster_count).min(),
        **summarize_silhouettes(points, silhouettes),
        **compute_variance_scores(table, preprocessed, points),
        **{name: result.scores[name] for name in method.score_columns},
    }


def _is_upper_bound(cluster_counts: tuple[int, ...]) -> bool:
    """A range from 1 or 2 means "up to", and ends at the largest possible k. Any other list needs each value."""
    return cluster_counts in [tuple(range(start, start + len(cluster_counts))) for start in (1, 2)]


def _add_method_scores(sweep: ResultColumns) -> ResultColumns:
    """Give the method's text scores their Arrow type, and add the other methods' scores as NULL."""
    for name, sql_type in METHOD_SCORE_COLUMNS.items() if sweep else ():
        row_count = len(sweep["k"])
        if sql_type == "VARCHAR":
            sweep[name] = pa.array(sweep[name].tolist()) if name in sweep else pa.nulls(row_count, pa.string())
        elif name not in sweep:
            sweep[name] = NullableArray(np.zeros(row_count), np.zeros(row_count, bool))
    return sweep


def _limit_cluster_counts(
    cluster_counts: tuple[int, ...], point_count: int, method: ClusteringMethod, is_partitioned: bool
) -> tuple[int, ...]:
    if not _is_upper_bound(cluster_counts):
        return cluster_counts
    # A small partition gets a row for each k, so that the partitions can be compared.
    sample_size = method.get_arguments().get("sample_size") or cluster_counts[-1]
    max_k = min(cluster_counts[-1] if is_partitioned else point_count, sample_size)
    return tuple(count for count in cluster_counts if count <= max_k) or cluster_counts[:1]


def sweep_cluster_counts(
    source: Source,
    method: ClusteringMethod,
    options: PreprocessingOptions,
    k: tuple[int, ...],
    silhouette: str,
    exact: bool,
) -> ResultColumns:
    is_partitioned = bool(options.partition_by)

    def sweep_partition(table: FeatureTable, preprocessed: PreprocessedData) -> ResultColumns:
        point_count = len(preprocessed.dataset.points)
        counts = _limit_cluster_counts(k, point_count, method, is_partitioned)
        counts = tuple(count for count in counts if method.is_feasible(preprocessed.dataset, count)) or counts
        fit = create_partition_fitter(preprocessed, method, allow_fewer_clusters=is_partitioned)
        if counts[-1] > point_count:
            fit(counts[-1])  # raises before any other work, except in a partition
        estimator = (
            None if exact or silhouette == "exact" else create_estimator(preprocessed.dataset, method, counts[-1])
        )

        def score_count(count: int) -> dict[str, Any]:
            clustering = None
            if estimator:
                result = assign_to_centers(preprocessed.dataset, CenterFit(estimator.estimate_centers(count)))
                # The sample may have fewer points at a distance from each other than the dataset has.
                clustering = (
                    finalize_clustering(preprocessed, method, result) if result.cluster_count == count else None
                )
            return {
                "k": count,
                **_score_fit(table, preprocessed, method, clustering or fit(count), silhouette, estimator),
            }

        rows: list[dict[str, Any]] = []
        for count in counts:
            try:
                rows.append(score_count(count))
            except TooManyClustersError:
                if not (rows and _is_upper_bound(k)):
                    raise
                break
        counts, sweep = counts[: len(rows)], rows_to_columns(rows)
        costs = sweep.pop("scaled_cost")
        r_squared_by_k = {1: 0.0} | dict(zip(counts, sweep["r_squared"]))

        def get_r_squared(count: int) -> float:
            """Another cut of a dendrogram is cheap, whereas another fit is not."""
            if count and count not in r_squared_by_k and method.is_hierarchical:
                points = select_clustered_points(preprocessed, fit(count).result)
                return compute_variance_scores(table, preprocessed, points)["r_squared"]
            return r_squared_by_k.get(count, math.nan)

        sweep["cost_reduction"] = np.append(np.nan, (costs[:-1] - costs[1:]) / costs[:-1])
        sweep["semipartial_r_squared"] = sweep["r_squared"] - [get_r_squared(count - 1) for count in counts]
        sweep["is_elbow"] = np.arange(len(counts)) == find_elbow(sweep["k"], costs)
        merits = -sweep[method.selection_score] if method.selection_score else sweep["silhouette"]
        # A silhouette rewards isolating a few outliers, so such a k is best only if every k does that.
        is_eligible = (sweep.pop("smallest_share") >= _MIN_BEST_CLUSTER_SHARE) & ~np.isnan(merits)
        if is_eligible.any() and not method.selection_score:
            merits = np.where(is_eligible, merits, np.nan)
        is_maximum = merits >= np.fmax.reduce(merits) - 1e-12
        sweep["is_best"] = is_maximum & (is_maximum.cumsum() == 1)
        return sweep

    return _add_method_scores(map_partitions(sweep_partition, source, method, options))
