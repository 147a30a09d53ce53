"""cluster_profile: each variable's distribution in each cluster, in the source's units."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray, IntArray, NullableArray
from duckdb_cluster.distances.members import group_by_cluster
from duckdb_cluster.distances.metrics import METRICS
from duckdb_cluster.distances.moments import Moments, compute_run_moments
from duckdb_cluster.distances.quantiles import QUARTILES, SortedColumn, SortedRuns, sort_unweighted_runs
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.evaluation.summation import sum_by_label
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.functions.membership import Membership, read_membership
from duckdb_cluster.functions.result_arrays import get_arrow_type, to_arrow
from duckdb_cluster.preprocessing.features import Feature, to_numpy
from duckdb_cluster.preprocessing.labels import rank_keys
from duckdb_cluster.preprocessing.matrix import read_feature_matrix
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.selection import decide_columns
from duckdb_cluster.preprocessing.source import Column, Source
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.runtime.execution import parallel_map

MAX_PROFILE_ROWS = 10_000_000
# From this mean cluster size, sorting each cluster's values is faster than one argsort of all.
_MIN_LONG_RUN_LENGTH = 1000
PROFILE_COLUMNS = {
    "variable": "VARCHAR",
    **dict.fromkeys(("medoid", "mean", "median", "sd", "q1", "q3", "overall_mean", "overall_median"), "DOUBLE"),
    **dict.fromkeys(("overall_sd", "standardized_mean", "eta_squared"), "DOUBLE"),
    "rows": "BIGINT",
    "level": "VARCHAR",
    "level_share": "DOUBLE",
    "overall_share": "DOUBLE",
    "is_medoid_level": "BOOLEAN",
    "cramers_v": "DOUBLE",
}


def select_variables(source: Source, options: PreprocessingOptions) -> dict[Column, Feature]:
    """Return what Gower would use, without lists. Text that a fit would reject is described as categories."""
    decisions = decide_columns(source, options, METRICS["gower"])
    if any(decision.is_error for decision in decisions):
        as_text = decide_columns(source, dataclasses.replace(options, levels=None), METRICS["hamming"])
        decisions = [fallback if decision.is_error else decision for decision, fallback in zip(decisions, as_text)]
    if rejected := next((decision for decision in decisions if decision.is_error), None):
        raise ClusterError(rejected.reason, column=rejected.column.name)
    return {
        item.column: item.feature for item in decisions if item.is_used and item.feature and item.kind != "embedding"
    }


def _validate_row_count(membership: Membership, features: list[Feature]) -> None:
    group_indices, partition_indices, _ = membership.groups
    partition_sizes = np.bincount(partition_indices, np.bincount(group_indices))[partition_indices]
    level_counts = [len(feature.levels) if feature.kind == "category" else 1 for feature in features]
    if (row_count := sum(int(np.minimum(partition_sizes, count).sum()) for count in level_counts)) > MAX_PROFILE_ROWS:
        raise ClusterError(
            f"{len(partition_indices):,} labels in {quote_literal(membership.options.label)} and {sum(level_counts):,} "
            f"variables and levels make up to {row_count:,} rows, and the limit is {MAX_PROFILE_ROWS:,}",
            hint="Check the label, or name fewer columns",
            parameter="label",
        )


class _Clusters(NamedTuple):
    """The label groups that are clusters, sorted by partition, and their rows of positive weight."""

    # For each cluster.
    group_indices: IntArray
    partition_indices: IntArray
    medoid_rows: IntArray
    # For each row, in the order of the labels.
    rows: IntArray
    labels: IntArray
    weights: FloatArray

    @classmethod
    def from_membership(cls, membership: Membership) -> Self:
        groups = membership.groups
        is_cluster = membership.is_labeled[groups.first_rows]
        rows = np.flatnonzero(membership.is_labeled & (membership.weights > 0))
        labels = (is_cluster.cumsum() - 1)[groups.group_indices[rows]]
        per_cluster = (
            np.flatnonzero(is_cluster),
            groups.partition_indices[is_cluster],
            membership.find_medoid_rows()[is_cluster],
        )
        order, weights, _ = members = group_by_cluster(membership.weights[rows], labels, len(per_cluster[0]))
        return cls(*per_cluster, rows[order], members.get_labels(), weights)

    def sum_by_partition(self, values: FloatArray, clusters: IntArray | slice = slice(None)) -> FloatArray:
        """For each of `clusters`, return the sum of `values` over its partition. NaN counts as 0."""
        partitions = self.partition_indices[clusters]
        return sum_by_label(np.nan_to_num(values), partitions, self.partition_indices[-1] + 1)[partitions]


def _compute_sample_sd(moments: Moments, counts: IntArray) -> FloatArray:
    variances = moments.scaled_sum_of_squares / (moments.weight - 1)
    return np.where((moments.weight > 1) & (counts > 1), np.sqrt(variances) / moments.scale, np.nan)


def _sort_values(values: FloatArray, clusters: _Clusters) -> tuple[SortedRuns, SortedRuns, IntArray]:
    """Return a run for each cluster, one for each partition, and each cluster's number of values."""
    weights = None if (clusters.weights == 1).all() else clusters.weights
    partitions = clusters.partition_indices
    if weights is None and len(values) >= _MIN_LONG_RUN_LENGTH * len(partitions):
        offsets = clusters.labels.searchsorted(np.arange(len(partitions) + 1))
        runs = sort_unweighted_runs(values, offsets)
        overall_runs = sort_unweighted_runs(values, offsets[partitions.searchsorted(np.arange(partitions[-1] + 2))])
        return runs, overall_runs, np.diff(np.append(0, runs.weights.cumsum())[runs.offsets]).astype(np.intp)
    column = SortedColumn(values, weights, sort_ties_by_weight=weights is not None)
    runs = column.split_by_cluster(clusters.labels, len(partitions))
    return runs, column.split_by_cluster(partitions[clusters.labels], partitions[-1] + 1), np.diff(runs.offsets)


def _describe_numbers(values: FloatArray, clusters: _Clusters) -> ResultColumns:
    partitions = clusters.partition_indices
    runs, overall_runs, counts = _sort_values(values[clusters.rows], clusters)
    q1, median, q3 = runs.compute_quantiles(QUARTILES).T
    moments = compute_run_moments(*runs)
    overall = Moments(*(values[partitions] for values in compute_run_moments(*overall_runs)))
    overall_counts = np.bincount(partitions, counts).astype(np.intp)[partitions]
    overall_sd = _compute_sample_sd(overall, overall_counts)
    # The origins are the means as doubles, and the scaled means are their rounding errors.
    errors = moments.scaled_mean / moments.scale - overall.scaled_mean / overall.scale
    difference = moments.origin - overall.origin + errors
    within_ss = clusters.sum_by_partition(moments.scaled_sum_of_squares * (overall.scale / moments.scale) ** 2)
    between_ss = clusters.sum_by_partition(moments.weight * (difference * overall.scale) ** 2)
    return {
        "cluster_index": np.arange(len(partitions)),
        "medoid": np.where(clusters.medoid_rows >= 0, values[clusters.medoid_rows], np.nan),
        "mean": moments.origin,
        "median": median,
        "sd": _compute_sample_sd(moments, counts),
        "q1": q1,
        "q3": q3,
        "overall_mean": overall.origin,
        "overall_median": overall_runs.compute_quantiles([0.5])[partitions, 0],
        "overall_sd": overall_sd,
        "standardized_mean": difference / np.where(overall_sd > 0, overall_sd, np.nan),
        "eta_squared": between_ss / (between_ss + within_ss),
        "rows": counts,
    }


def _describe_levels(values: FloatArray, levels: tuple[str, ...], clusters: _Clusters) -> ResultColumns:
    """Return the contingency table: a cell for each cluster and each level that occurs in its partition."""
    is_present = ~np.isnan(codes := values[clusters.rows])
    labels, weights, partitions = clusters.labels[is_present], clusters.weights[is_present], clusters.partition_indices
    keys = partitions[labels] * len(levels) + codes[is_present].astype(np.intp)
    distinct_keys, level_indices = rank_keys(keys, (partitions[-1] + 1) * len(levels))
    level_offsets = (distinct_keys // len(levels)).searchsorted(np.arange(partitions[-1] + 2))
    level_counts = np.diff(level_offsets)[partitions]
    # Adding a cluster's shift to the index of a level gives the index of their cell.
    shifts = level_counts.cumsum() - level_counts - level_offsets[partitions]
    cell_clusters, cells = np.repeat(np.arange(len(partitions)), level_counts), shifts[labels] + level_indices
    cell_levels = np.arange(len(cell_clusters)) - shifts[cell_clusters]
    cell_codes = distinct_keys[cell_levels] % len(levels)

    totals = sum_by_label(weights, cells, len(cell_clusters))
    cluster_totals = sum_by_label(totals, cell_clusters, len(partitions))
    level_totals = sum_by_label(totals, cell_levels, len(distinct_keys))[cell_levels]
    shares, overall_shares = (
        totals / cluster_totals[cell_clusters],
        level_totals / clusters.sum_by_partition(totals, cell_clusters),
    )
    phi_squared = clusters.sum_by_partition(
        cluster_totals[cell_clusters] / level_totals * (shares - overall_shares) ** 2, cell_clusters
    )
    dimensions = np.minimum(level_counts, clusters.sum_by_partition(1.0 * (cluster_totals > 0)))[cell_clusters] - 1
    medoid_rows = clusters.medoid_rows[cell_clusters]
    return {
        "cluster_index": cell_clusters,
        "rows": np.bincount(cells, minlength=len(cell_clusters)),
        "level": np.array(levels, object)[cell_codes].tolist(),
        "level_share": shares,
        "overall_share": overall_shares,
        "is_medoid_level": NullableArray(values[medoid_rows] == cell_codes, medoid_rows >= 0),
        "cramers_v": np.where(dimensions > 0, np.sqrt(phi_squared / dimensions), np.nan),
    }


def profile_clusters(source: Source, options: PreprocessingOptions) -> ResultColumns:
    membership = read_membership(source, options)
    if (
        membership is None
        or not (variables := select_variables(source, membership.options))
        or not membership.is_labeled.any()
    ):
        return {}
    features, clusters = list(variables.values()), _Clusters.from_membership(membership)
    _validate_row_count(membership, features)
    source_columns = list(map(source.get_values, variables))
    source.release()

    def describe_variable(index: int) -> dict[str, pa.Array]:
        feature = features[index]
        values = read_feature_matrix([feature], [source_columns[index]], METRICS["gower"])[0][:, 0]
        if feature.kind == "category":
            columns = _describe_levels(values, feature.levels, clusters)
        else:
            columns = _describe_numbers(values + 1 if feature.kind == "ordinal" else values, clusters)
        row_count = len(columns["cluster_index"])
        columns["variable"] = [feature.name] * row_count
        return {"cluster_index": to_arrow(columns["cluster_index"], "BIGINT")} | {
            name: to_arrow(columns[name], sql_type)
            if name in columns
            else pa.nulls(row_count, get_arrow_type(sql_type))
            for name, sql_type in PROFILE_COLUMNS.items()
        }

    parts = parallel_map(describe_variable, range(len(features)), "describing")
    columns = {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}
    return columns | membership.get_label_columns(clusters.group_indices[to_numpy(columns.pop("cluster_index"))])
