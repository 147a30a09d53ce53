"""cluster_crosstab: each cluster's means and shares, with indices, effect sizes and significance tests."""

import math
from typing import Any, NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.moments import gather_with_moments
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.evaluation.significance import SampleSums, adjust_p_values, compare_means, compare_shares
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.functions.labeled_variables import LabeledPartition, LabeledVariables, read_labeled_variables
from duckdb_cluster.functions.membership import Membership, read_membership
from duckdb_cluster.functions.profile import select_variables
from duckdb_cluster.preprocessing.features import Feature
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.runtime.execution import parallel_map, raise_if_cancelled

# The false discovery rate of the pairwise tests behind `higher_than`.
SIGNIFICANCE_LEVEL = 0.05
# The limit on variables and levels, times the squared number of clusters, summed over the partitions.
MAX_COMPARISONS = 5_000_000
CROSSTAB_COLUMNS = {
    "variable": "VARCHAR",
    "level": "VARCHAR",
    **dict.fromkeys(("value", "overall", "index", "effect_size", "association"), "DOUBLE"),
    "rows": "BIGINT",
    **dict.fromkeys(("effective_rows", "p_value", "p_adjusted"), "DOUBLE"),
    "is_basis": "BOOLEAN",
    # Positions, from 1, among the rows with the same item_index. The macro replaces them by their labels.
    "higher_than": "BIGINT[]",
    "item_index": "BIGINT",
}
_BINARY_KINDS = ("boolean", "checkbox")


class _Items(NamedTuple):
    """The m rows of one partition's crosstab: one for each variable, or for each level of a category."""

    variable_indices: IntArray
    levels: list[str | None]
    # (7, k, m) The fields of `SampleSums`, for (value - origin) * scale.
    sums: FloatArray
    origin: FloatArray
    scale: FloatArray


def _sum_numbers(data: LabeledVariables, partition: LabeledPartition, origin: FloatArray, scale: FloatArray) -> Any:
    """Return the (7, k, variables) fields of `SampleSums`."""

    def sum_cluster(members: slice) -> list[FloatArray]:
        def sum_powers(weights: FloatArray) -> list[FloatArray]:
            moments = gather_with_moments(data.values, partition.rows[members], weights, origin, scale)[1]
            total = moments.weight * moments.scaled_mean
            return [moments.weight, total, moments.scaled_sum_of_squares + total * moments.scaled_mean]

        weights = partition.weights[members]
        unweighted = sum_powers(np.ones(len(weights)))
        if (weights == 1).all():
            return [unweighted[0], *unweighted, *unweighted]
        return [unweighted[0], *sum_powers(weights), *sum_powers(weights**2)]

    return np.stack(parallel_map(sum_cluster, partition.get_cluster_slices(), "tabulating"), axis=1)


def _sum_levels(codes: FloatArray, level_count: int, partition: LabeledPartition) -> FloatArray:
    """Return the (7, k, levels) fields of `SampleSums` for each level's indicator, but with the level's own count."""
    k, is_present = len(partition.group_indices), ~np.isnan(codes)
    cells, weights = (partition.labels * level_count + codes)[is_present].astype(np.intp), partition.weights[is_present]
    count, w, ww = (np.bincount(cells, terms, k * level_count).reshape(k, -1) for terms in (None, weights, weights**2))
    w_total, ww_total = (np.broadcast_to(sums.sum(axis=1, keepdims=True), sums.shape) for sums in (w, ww))
    return np.array([count, w_total, w, w, ww_total, ww, ww], float)


def _tabulate(data: LabeledVariables, partition: LabeledPartition) -> _Items:
    minima, maxima = data.summary.minima, data.summary.maxima
    # A typical value as the origin avoids cancellation.
    origin = np.nan_to_num(np.fmax(data.values[partition.rows[len(partition.rows) // 2]], minima), posinf=0)
    scale = 2.0 ** -np.frexp(np.clip(maxima - minima, 1e-300, 1e300))[1]
    number_sums = _sum_numbers(data, partition, origin, scale)

    def tabulate_variable(index: int) -> _Items:
        feature = data.features[index]
        if feature.kind not in ("category", *_BINARY_KINDS):
            shifted_origin = origin[[index]] + (feature.kind == "ordinal")  # answers count from 1
            return _Items(np.array([index]), [None], number_sums[:, :, [index]], shifted_origin, scale[[index]])
        levels = feature.levels if feature.kind == "category" else ("false", "true")
        sums = _sum_levels(data.values[partition.rows, index], len(levels), partition)
        kept = np.flatnonzero(sums[0].any(axis=0)) if feature.kind == "category" else np.array([1])
        ones = np.ones(len(kept))
        return _Items(np.full(len(kept), index), [levels[code] for code in kept], sums[:, :, kept], 0 * ones, ones)

    parts = parallel_map(tabulate_variable, range(len(data.features)))
    indices, levels, sums, origins, scales = zip(*parts)
    return _Items(
        np.concatenate(indices),
        [level for part in levels for level in part],
        np.concatenate(sums, axis=2),
        np.concatenate(origins),
        np.concatenate(scales),
    )


def _compare_samples(first: FloatArray, second: FloatArray, is_share: BoolArray, is_tested: BoolArray) -> FloatArray:
    """Return (samples, m) p-values for (7, samples, m) sums."""
    first, second = np.broadcast_arrays(first, second)
    p_values = np.full(first.shape[1:], np.nan)
    for compare, is_selected in (compare_shares, is_share & is_tested), (compare_means, ~is_share & is_tested):
        if is_selected.any():
            p_values[:, is_selected] = compare(*(SampleSums(*sums[:, :, is_selected]) for sums in (first, second)))
    return p_values


def _find_lower_clusters(sums: FloatArray, is_share: BoolArray, is_tested: BoolArray) -> FloatArray:
    """Return (k, m, k): the positions, from 1, of the clusters with a significantly lower value, and NaN for others."""
    k, means = sums.shape[1], SampleSums(*sums).mean
    p_values = np.full((k, k, sums.shape[2]), np.nan)
    for cluster in range(1, k):
        raise_if_cancelled()
        p_values[cluster, :cluster] = _compare_samples(sums[:, [cluster]], sums[:, :cluster], is_share, is_tested)
    is_different = adjust_p_values(p_values) < SIGNIFICANCE_LEVEL
    is_higher = (is_different | is_different.swapaxes(0, 1)) & (means[:, None] > means)
    return np.where(is_higher.swapaxes(1, 2), np.arange(1, k + 1), np.nan)


def _compute_association(items: _Items, is_category: BoolArray, clusters: SampleSums, overall: SampleSums) -> Any:
    """Return each item's variable's correlation ratio or Cramér's V, less the part that is expected by chance.

    Both are root mean squares of the canonical correlations with the clusters, so they are on one scale. For a number,
    the correction gives Kelley's (1935) epsilon.
    """
    between_ss = np.nansum(clusters.w * (clusters.mean - overall.mean) ** 2, axis=0)
    terms = between_ss / np.where(is_category, overall.wx, overall.sum_of_squares)
    variables = items.variable_indices
    dimensions, cluster_dimensions = np.bincount(variables)[variables] - is_category, (clusters.w > 0).sum(axis=0) - 1
    rank = np.minimum(dimensions, cluster_dimensions)
    chance = dimensions * cluster_dimensions / (overall.effective_count - 1) / rank
    corrected = (np.bincount(variables, terms)[variables] / rank - chance) / (1 - chance)
    return np.sqrt(np.clip(np.where(chance >= 1, 0, corrected), 0, 1))


@np.errstate(divide="ignore", invalid="ignore")
def _describe_partition(data: LabeledVariables, partition: LabeledPartition, is_basis: BoolArray) -> dict[str, Any]:
    """Return (k, m) arrays, or arrays that broadcast to that shape."""
    items = _tabulate(data, partition)
    variables, totals = items.variable_indices, items.sums.sum(axis=1, keepdims=True)
    # Summed anew, since a difference from the total would lose a small remainder.
    others = np.stack([np.delete(items.sums, index, 1).sum(axis=1) for index in range(items.sums.shape[1])], axis=1)
    clusters, rest, overall = SampleSums(*items.sums), SampleSums(*others), SampleSums(*totals[:, 0])
    kinds = np.array([feature.kind for feature in data.features])[variables]
    is_share, is_tested = np.isin(kinds, ("category", *_BINARY_KINDS)), ~is_basis[variables]
    value, overall_value = (items.origin + sums.mean / items.scale for sums in (clusters, overall))
    has_ratio_scale = (kinds != "date") & (data.summary.minima[variables] >= 0)
    p_values = _compare_samples(items.sums, others, is_share, is_tested)
    correlation = (clusters.mean - rest.mean) * np.sqrt(clusters.w * rest.w / overall.w / overall.sum_of_squares)
    return {
        "group_index": partition.group_indices[:, None],
        "variable_index": variables,
        "level": np.array(items.levels, object),
        "value": value,
        "overall": overall_value,
        "index": np.where(has_ratio_scale, 100 * value / overall_value, np.nan),
        "effect_size": np.where(overall.sum_of_squares > 0, np.clip(correlation, -1, 1), np.nan),
        "association": _compute_association(items, kinds == "category", clusters, overall),
        "rows": clusters.count,
        "effective_rows": np.nan_to_num(clusters.effective_count),
        "p_value": p_values,
        "p_adjusted": adjust_p_values(p_values),
        "is_basis": ~is_tested,
        "item_index": np.arange(len(variables)),
        "higher_than": _find_lower_clusters(items.sums, is_share, is_tested),
    }


def _validate_comparison_count(membership: Membership, features: list[Feature]) -> None:
    item_count = sum(len(feature.levels) if feature.kind == "category" else 1 for feature in features)
    groups = membership.groups
    cluster_counts = np.bincount(groups.partition_indices[membership.is_labeled[groups.first_rows]])
    if (count := item_count * int((cluster_counts**2).sum())) > MAX_COMPARISONS:
        raise ClusterError(
            f"{cluster_counts.sum():,} labels and {item_count:,} variables and levels make {count:,} comparisons, "
            f"and the limit is {MAX_COMPARISONS:,}",
            hint=t"Check the {Argument('label')}, or name fewer {Argument('columns')}",
            parameter="label",
        )


def tabulate_clusters(source: Source, options: PreprocessingOptions, basis: tuple[str, ...] | None) -> ResultColumns:
    basis_columns = source.find_columns(basis or (), "basis")
    membership = read_membership(source, options)
    if membership is None or not (variables := select_variables(source, membership.options)):
        return {}
    if basis is None and (membership.fit.distances is not None or membership.fit.is_medoid is not None):
        raise ClusterError(
            "the table holds a fit's result, and a test on a column that made the clusters would be circular",
            hint=t"Name those columns in {Argument('basis', [...])}, or pass {Argument('basis', '*')} for no tests, "
            t"or the fit's {Argument('model')}",
            parameter="basis",
        )
    _validate_comparison_count(membership, list(variables.values()))
    data = read_labeled_variables(source, membership, variables, membership.is_labeled)
    source.release()
    if not data.partitions:
        return {}
    is_basis = np.array([column in basis_columns for column in data.columns])
    parts = [_describe_partition(data, partition, is_basis) for partition in data.partitions]

    width = max(len(partition.group_indices) for partition in data.partitions)
    lower_clusters = [part.pop("higher_than") for part in parts]
    columns = {
        name: np.concatenate([np.broadcast_to(part[name], part["value"].shape).ravel() for part in parts])
        for name in parts[0]
    }
    columns["higher_than"] = np.concatenate(
        [
            np.pad(lists.reshape(-1, len(lists)), ((0, 0), (0, width - len(lists))), constant_values=math.nan)
            for lists in lower_clusters
        ]
    )
    positions = np.array(list(map(list(variables).index, data.columns)))
    order = np.argsort(positions[columns["variable_index"]], kind="stable")  # the source's column order
    columns = {name: values[order] for name, values in columns.items()}
    columns["variable"] = np.array([feature.name for feature in data.features], object)[columns.pop("variable_index")]
    return columns | membership.get_label_columns(columns.pop("group_index"))
