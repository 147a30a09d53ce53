"""Scaling: from values in the source's units to points, and back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.dataset import DatasetColumns
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.metrics import Metric
from duckdb_cluster.distances.quantiles import QUARTILES, SortedColumn
from duckdb_cluster.kernels.rows import scale_columns
from duckdb_cluster.preprocessing.column_maps import resolve_column_map
from duckdb_cluster.preprocessing.deduplication import ColumnStatistics
from duckdb_cluster.preprocessing.features import Feature, expand_features
from duckdb_cluster.preprocessing.matrix import is_varying
from duckdb_cluster.preprocessing.missing_values import has_enough_values
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.transforms import ROW_SCALED_KINDS, ValueTransform
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks, parallel_map

# Scaled ranges between the inverse of this bound and the bound need no `Scaling.unit`.
_MAX_SAFE_RANGE = 2.0**30


class ColumnLayout(NamedTuple):
    """How each column of a feature matrix is scaled and compared."""

    is_category: BoolArray
    is_unscaled: BoolArray
    # An ordinal's number of levels minus 1, which is its range, or 0 for other kinds.
    ordinal_ranges: FloatArray
    # The values of `column_weights`, or None if all are 1.
    weights: FloatArray | None = None

    @classmethod
    def from_features(cls, features: Sequence[Feature], metric: Metric, scale: str) -> ColumnLayout:
        columns = expand_features(features)
        category_kinds = ("category", "boolean", "checkbox") if metric.name == "mixed" else ("category",)
        unscaled_kinds = category_kinds if scales_embeddings(metric, scale) else (*category_kinds, "embedding")
        return cls(
            np.array([column.kind in category_kinds for column in columns]),
            np.array([column.kind in unscaled_kinds for column in columns]),
            np.array([len(column.levels) - 1.0 if column.kind == "ordinal" else 0.0 for column in columns]),
        )

    @classmethod
    def from_options(cls, features: Sequence[Feature], metric: Metric, options: PreprocessingOptions) -> ColumnLayout:
        layout = cls.from_features(features, metric, options.scale)
        if options.row_scale not in (None, "none"):  # row-scaled ordinals are no longer level indices
            layout = layout._replace(ordinal_ranges=np.zeros(len(layout.ordinal_ranges)))
        if not options.column_weights:
            return layout
        weights = resolve_column_map(options.column_weights, features, "column_weights")
        return layout._replace(weights=np.array([weights.get(item.name, 1.0) for item in expand_features(features)]))

    def select(self, indices: IntArray) -> ColumnLayout:
        weights = None if self.weights is None else self.weights[indices]
        return ColumnLayout(self.is_category[indices], self.is_unscaled[indices], self.ordinal_ranges[indices], weights)

    def apply_weights(self, spread: FloatArray, metric: Metric) -> FloatArray:
        """Return the spreads under which a column's term in the metric's sum is multiplied by its weight."""
        if self.weights is None or metric.weighted_form:
            return spread
        return spread / np.where(self.is_category, 1, self.weights) ** (1 / (metric.p or min(metric.norm_order, 2)))


def scales_embeddings(metric: Metric, scale: str) -> bool:
    return scale != "auto" or metric.default_scale == "range"


class Scaling(NamedTuple):
    """A point is (value - origin) / spread / unit over `column_indices`, then the metric's projection, if any."""

    metric: Metric
    # The matrix columns that the fit uses. The arrays below have one element for each.
    column_indices: IntArray
    origin: FloatArray
    spread: FloatArray
    # A power of two that keeps squares of huge or tiny values in range. Distances are multiplied by it again.
    unit: float
    # The values that replace missing ones, or None if the fit imputed none.
    fill_values: FloatArray | None
    # True under missing := 'impute'. Under 'auto', a row with fewer than half of the columns stays incomplete.
    fills_sparse_rows: bool = True
    # Precedes all of the above, so `origin`, `spread` and `fill_values` are in transformed units.
    value_transform: ValueTransform | None = None
    # Under the mixed metric, the distance between two categories: the square root of gamma.
    mismatch_distance: float = 0.0

    def apply_value_transform(self, values: FloatArray) -> FloatArray:
        return self.value_transform.apply(values) if self.value_transform else values

    def invert_value_transform(self, selected: FloatArray) -> FloatArray:
        return self.value_transform.invert(selected, self.column_indices) if self.value_transform else selected

    def transform(self, values: FloatArray) -> FloatArray:
        """Return the points of rows that have all matrix columns. Missing values that are not imputed stay NaN."""
        selected = self.apply_value_transform(values).take(self.column_indices, axis=1)
        if self.fill_values is not None:
            is_filled = np.isnan(selected)
            if not self.fills_sparse_rows:
                is_filled &= has_enough_values(is_filled.sum(axis=1), selected.shape[1])[:, None]
            selected = np.where(is_filled, self.fill_values, selected)
        return self.transform_in_place(selected)

    def transform_in_place(self, selected: FloatArray) -> FloatArray:
        """Return the points of transformed, imputed rows that have only `column_indices`. May overwrite them."""
        origin, divisors, project_points = self.origin, self.spread * self.unit, self.metric.project_points
        if not project_points or origin.any() or (divisors != 1).any():
            map_blocks(
                lambda start, stop: scale_columns(selected, start, stop, origin, divisors),
                len(selected),
                MEMORY_COST * len(origin),
            )
        return project_points(selected) if project_points else selected

    def inverse_transform(self, points: FloatArray) -> FloatArray:
        """Return unprojected points, or unit vectors, in the source's units."""
        return self.invert_value_transform(points * (self.spread * self.unit) + self.origin)

    def describe_columns(self, features: Sequence[Feature]) -> DatasetColumns:
        columns = expand_features(features)
        used = [columns[index] for index in self.column_indices.tolist()]
        names, kinds = tuple(column.name for column in used), tuple(column.kind for column in used)
        if self.value_transform and self.value_transform.rows:
            kinds = tuple("number" if kind in ROW_SCALED_KINDS else kind for kind in kinds)
        feature_names = tuple(feature.name for feature in features)
        return DatasetColumns(names, kinds, self.origin, self.spread * self.unit, feature_names)


def create_distance_function(scaling: Scaling, layout: ColumnLayout) -> DistanceFunction:
    """Return the distance between points that `scaling` has transformed. `layout` has all matrix columns."""
    metric, (is_category, *_, weights) = scaling.metric, layout.select(scaling.column_indices)
    if metric.name == "mixed":
        mismatch_costs = is_category * (scaling.mismatch_distance / scaling.unit) ** 2
        return DistanceFunction(metric, mismatch_costs if weights is None else mismatch_costs * weights, weights)
    if weights is not None and metric.weighted_form:
        signs = np.where(is_category & metric.accepts_missing, -1, 1)
        # `finalize_mean` requires that no weight is below 1.
        return DistanceFunction(metric.with_weight_parameters(), signs * weights / weights.min(), weights)
    if metric.accepts_missing:
        return DistanceFunction(metric, np.where(is_category, 1, np.inf))
    dimension = 3 if metric.name == "haversine" else len(is_category)
    return DistanceFunction(metric, np.full(dimension, metric.p or 1.0), weights)


def estimate_mismatch_distance(
    scaling: Scaling, layout: ColumnLayout, statistics: ColumnStatistics, weights: FloatArray
) -> float:
    """Return the square root of gamma, or 0 without categories. `layout` has only the columns that `scaling` uses.

    The default gamma is the mean variance of the scaled numeric columns over the mean Gini impurity of the categorical
    ones (Szepannek, 2018), so that a column of either kind adds as much to the distance between two random rows.
    """
    is_category = layout.is_category
    if not is_category.any():
        return 0.0
    if scaling.metric.gamma is not None or is_category.all():
        return math.sqrt(scaling.metric.gamma or 1)
    spread = scaling.spread / layout.apply_weights(np.ones(len(is_category)), scaling.metric)
    deviations = (statistics.standard_deviations / spread)[~is_category]
    shares = (np.bincount(codes.astype(np.intp), weights) / weights.sum() for codes in statistics.points.T[is_category])
    impurity = math.fsum(1 - math.fsum((column_shares**2).tolist()) for column_shares in shares) / is_category.sum()
    return math.hypot(*deviations) / math.sqrt(len(deviations) * max(impurity, 1e-12)) or 1.0


def fit_scale(
    scale: str,
    metric: Metric,
    layout: ColumnLayout,
    statistics: ColumnStatistics,
    weights: FloatArray,
    minima: FloatArray,
    maxima: FloatArray,
) -> tuple[FloatArray, FloatArray, float]:
    """Return the origin, spread and unit of a `Scaling`."""
    # Unscaled columns are still centered where the metric allows it, to preserve their precision.
    unscaled_origin = statistics.reference_values if metric.is_homogeneous else np.zeros(len(minima))
    if scale == "zscore":
        origin, spread = statistics.means, statistics.standard_deviations
    elif scale == "range":
        is_ordinal = layout.ordinal_ranges > 0
        origin, spread = np.where(is_ordinal, 0, minima), np.where(is_ordinal, layout.ordinal_ranges, maxima - minima)
    elif scale == "robust":
        quartiles = parallel_map(
            lambda column: SortedColumn(column, weights).single_run.compute_quantiles(QUARTILES),
            list(statistics.points.T),
        )
        lower, origin, upper = np.concatenate(quartiles).T
        spread = np.where(is_varying(lower, upper), upper - lower, statistics.standard_deviations)
    else:
        origin, spread = unscaled_origin, np.ones(len(minima))
    origin = np.where(layout.is_unscaled, unscaled_origin, origin)
    spread = layout.apply_weights(np.where(layout.is_unscaled | ~is_varying(minima, maxima), 1, spread), metric)
    max_range = ((maxima - minima) / spread).max()
    is_safe = not metric.is_homogeneous or max_range == 0 or 1 / _MAX_SAFE_RANGE < max_range < _MAX_SAFE_RANGE
    return origin, spread, 1.0 if is_safe else 2.0 ** math.frexp(max_range)[1]
