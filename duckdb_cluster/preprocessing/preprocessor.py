"""Preprocessor: one partition's rows as a dataset of scaled, distinct points, with the mapping back to the rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import take_rows
from duckdb_cluster.distances.precomputed import DistanceGraph, PrecomputedDistance
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.preprocessing.deduplication import (
    DistinctRows,
    find_distinct_rows,
    gather_points,
    match_near_duplicates,
)
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.features import expand_features
from duckdb_cluster.preprocessing.matrix import MatrixSummary, is_varying, summarize_matrix
from duckdb_cluster.preprocessing.missing_values import compute_fill_values, has_enough_values, supports_auto_imputation
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.scaling import (
    ColumnLayout,
    Scaling,
    create_distance_function,
    estimate_mismatch_distance,
    fit_scale,
)
from duckdb_cluster.preprocessing.transforms import TransformFitter, ValueTransform
from duckdb_cluster.preprocessing.weights import find_observation_weight, normalize_weights
from duckdb_cluster.runtime.execution import get_context, interleaved_map, parallel_map, raise_if_cancelled

_NO_INDICES = np.empty(0, np.intp)
# A smaller partition spends its time in the interpreter, where threads contend for the GIL.
_MIN_PARALLEL_PARTITION_SIZE = 1000


class PreprocessedData(NamedTuple):
    dataset: WeightedDataset
    scaling: Scaling
    # The source indices of the rows that take part in the fit, and each one's point and normalized weight.
    rows: IntArray
    point_indices: IntArray
    row_weights: FloatArray | None
    # For each point, the source index of the row that represents it.
    representative_rows: IntArray
    # Rows that are only assigned to a cluster after the fit: incomplete ones, and those of weight 0.
    assignment_only_rows: IntArray
    assignment_only_points: FloatArray
    assignment_only_weights: FloatArray | None
    # The normalized weight of one observation if the weights are counts, and else None.
    observation_weight: float | None


class _Submatrix(NamedTuple):
    """The rows and columns of the feature matrix that remain after a preprocessing step."""

    row_indices: IntArray
    column_indices: IntArray
    values: FloatArray
    summary: MatrixSummary
    assignment_only_rows: IntArray = _NO_INDICES
    fill_values: FloatArray | None = None
    value_transform: ValueTransform | None = None

    def with_values(self, values: FloatArray) -> _Submatrix:
        return self._replace(values=values, summary=summarize_matrix(values))

    def select_rows(self, selection: IntArray | BoolArray) -> _Submatrix:
        return self._replace(row_indices=self.row_indices[selection]).with_values(self.values[selection])

    def defer_rows(self, is_deferred: BoolArray) -> _Submatrix:
        """Move rows out of the fit and into `assignment_only_rows`."""
        if not is_deferred.any():
            return self
        deferred = np.concatenate([self.assignment_only_rows, self.row_indices[is_deferred]])
        return self._replace(assignment_only_rows=deferred).select_rows(np.flatnonzero(~is_deferred))

    def select_columns(self, indices: IntArray) -> _Submatrix:
        fill_values = None if self.fill_values is None else self.fill_values[indices]
        selected = self._replace(column_indices=self.column_indices[indices], fill_values=fill_values)
        return selected.with_values(self.values.take(indices, axis=1))


def _select_partition_graph(data: PreprocessedData, graph: DistanceGraph) -> PreprocessedData:
    """Restrict precomputed distances to a partition's keys, so that only its own pairs need to be listed."""
    keys = np.union1d(data.dataset.points, data.assignment_only_points)
    dataset = data.dataset._replace(
        points=keys.searchsorted(data.dataset.points).astype(float),
        distance=PrecomputedDistance(graph.select_keys(keys.astype(np.intp))),
    )
    assignment_only_points = keys.searchsorted(data.assignment_only_points).astype(float)
    return data._replace(dataset=dataset, assignment_only_points=assignment_only_points)


class Preprocessor:
    """Preprocesses each partition of one table independently."""

    def __init__(self, table: FeatureTable, options: PreprocessingOptions) -> None:
        self._table, self._options, self._metric = table, options, table.metric
        self._scale = options.resolve_scale(table.metric)
        self._layout = ColumnLayout.from_options(table.features, table.metric, options)
        self._all_column_indices = np.arange(table.values.shape[1])
        self._transform_fitter = None
        is_fitted = len(table.scalings) == len(table.partitions)
        if (options.transform or options.row_scale) and table.metric.accepts_scaling and not is_fitted:
            self._transform_fitter = TransformFitter(
                options.transform, options.row_scale, table.features, table.summary
            )

    def preprocess(self, row_indices: IntArray) -> PreprocessedData | None:
        """Return the dataset of the partition `row_indices`, or None if none of its rows can take part in a fit."""
        matrix = self._take_partition(row_indices)
        if self._table.scalings and (scaling := self._table.scalings.get(int(row_indices[0]))):
            return self._apply_scaling(self._defer_zero_weight_rows(matrix), scaling)
        for step in (
            self._defer_zero_weight_rows,
            self._transform_values,
            self._handle_missing_values,
            self._drop_zero_vectors,
            self._drop_constant_columns,
        ):
            matrix = step(matrix)
            if not len(matrix.row_indices):
                return None
        if self._table.graph:
            return _select_partition_graph(self._standardize(matrix), self._table.graph)
        return self._project(matrix) if self._metric.project_points else self._standardize(matrix)

    def _take_partition(self, row_indices: IntArray) -> _Submatrix:
        table = self._table
        if len(row_indices) == len(table.values):
            return _Submatrix(row_indices, self._all_column_indices, table.values, table.summary)
        values = table.values.take(row_indices, axis=0)
        return _Submatrix(row_indices, self._all_column_indices, values, summarize_matrix(values))

    def _defer_zero_weight_rows(self, matrix: _Submatrix) -> _Submatrix:
        """Also sort the rows by weight, so that sums of weights do not depend on the source's row order."""
        if self._table.weights is None:
            return matrix
        weights = self._table.weights[matrix.row_indices]
        zero_weight_rows = matrix.row_indices[weights == 0]
        matrix = matrix._replace(assignment_only_rows=zero_weight_rows)
        return matrix.select_rows(np.argsort(weights)[len(zero_weight_rows) :])

    def _transform_values(self, matrix: _Submatrix) -> _Submatrix:
        if not self._transform_fitter:
            return matrix
        training = matrix
        if self._options.missing == "skip" and 0 < matrix.summary.incomplete_count < len(matrix.values):
            training = matrix.select_rows(matrix.summary.missing_counts == 0)
        if not (transform := self._transform_fitter.fit(training.values, self._normalize_weights(training)[0])):
            return matrix
        return matrix._replace(value_transform=transform).with_values(transform.apply(matrix.values))

    def _handle_missing_values(self, matrix: _Submatrix) -> _Submatrix:
        if self._options.missing == "impute":
            return self._impute(matrix)
        if self._options.missing == "skip":
            deferred = matrix.assignment_only_rows
            matrix = matrix._replace(assignment_only_rows=deferred[self._table.summary.missing_counts[deferred] == 0])
            return matrix.select_rows(matrix.summary.missing_counts == 0) if matrix.summary.incomplete_count else matrix
        if not matrix.summary.incomplete_count:
            return matrix
        matrix = self._drop_constant_columns(matrix)  # their missing values lose no information
        if self._metric.fits_incomplete_rows:
            return matrix.defer_rows(matrix.summary.missing_counts == len(matrix.column_indices))
        if self._metric.accepts_missing:
            return self._defer_sparse_rows(matrix)
        if supports_auto_imputation(self._metric) and self._is_mostly_incomplete(matrix):
            return self._impute(self._defer_sparse_rows(matrix))
        return matrix.defer_rows(matrix.summary.missing_counts > 0)

    def _is_mostly_incomplete(self, matrix: _Submatrix) -> bool:
        """Whether most rows, not counting all-NULL ones, are incomplete although every column has some value."""
        missing_counts, table = matrix.summary.missing_counts, self._table
        weights = (table.summary.missing_counts[matrix.row_indices] < table.values.shape[1]).astype(float)
        if table.weights is not None:
            weights *= table.weights[matrix.row_indices]
        return bool(np.isfinite(matrix.summary.minima).all() and 2 * weights[missing_counts > 0].sum() > weights.sum())

    def _defer_sparse_rows(self, matrix: _Submatrix) -> _Submatrix:
        """Defer rows with fewer than half of the columns. Repeats, because that can make further columns constant."""
        while (is_sparse := ~has_enough_values(matrix.summary.missing_counts, len(matrix.column_indices))).any():
            matrix = self._drop_constant_columns(matrix.defer_rows(is_sparse))
        return matrix

    def _impute(self, matrix: _Submatrix) -> _Submatrix:
        if not len(matrix.row_indices):
            return matrix
        kinds = np.array([feature.kind for feature in expand_features(self._table.features)])[matrix.column_indices]
        uses_mode = np.isin(kinds, ("category", "boolean", "checkbox"))
        uses_mode |= self._metric.is_categorical or self._metric.is_binary
        fill_values = compute_fill_values(matrix.values, self._normalize_weights(matrix)[0], uses_mode)
        matrix = matrix._replace(fill_values=fill_values)
        if not matrix.summary.incomplete_count:
            return matrix
        return matrix.with_values(np.where(np.isnan(matrix.values), fill_values, matrix.values))

    def _drop_zero_vectors(self, matrix: _Submatrix) -> _Submatrix:
        if self._metric.name != "cosine" or self._scale != "none":
            return matrix
        return self._keep_rows_with_direction(matrix, np.asarray(matrix.values.any(axis=1)))

    def _keep_rows_with_direction(self, matrix: _Submatrix, has_direction: BoolArray) -> _Submatrix:
        if has_direction.all():
            return matrix
        if self._options.missing == "error":
            raise ClusterError(
                "a row is all zeros, and has no cosine distance",
                hint=t"Remove it, or use {Argument('missing', 'skip')}",
                parameter="missing",
                value="error",
            )
        return matrix.select_rows(has_direction)

    def _drop_constant_columns(self, matrix: _Submatrix) -> _Submatrix:
        """A projection needs every column. If all columns are constant, one is kept."""
        minima = matrix.summary.minima
        if self._metric.project_points or (varies := is_varying(minima, matrix.summary.maxima)).all():
            return matrix
        if varies.any():
            return matrix.select_columns(np.flatnonzero(varies))
        matrix = matrix.select_columns(np.array([minima.argmin()]))
        return matrix.with_values(np.minimum(matrix.values, minima.min()))  # removes rounding noise, and keeps NaN

    def _standardize(self, matrix: _Submatrix) -> PreprocessedData:
        """Deduplicate the rows, then fit the scaling on the distinct ones and apply it."""
        distinct = self._deduplicate(matrix)
        scaling, points = self._fit_scaling(matrix, distinct)
        return self._build_result(matrix, distinct, scaling, scaling.transform_in_place(points))

    def _project(self, matrix: _Submatrix) -> PreprocessedData | None:
        """Scale and project the rows, then deduplicate them: different rows can project to one point."""
        if self._scale == "none":
            column_count = len(matrix.column_indices)
            spread = self._layout.apply_weights(np.ones(column_count), self._metric)
            scaling = self._create_scaling(matrix, np.zeros(column_count), spread, 1.0)
            values = matrix.values if self._layout.weights is None else matrix.values.copy()
            matrix = matrix.with_values(scaling.transform_in_place(values))  # the identity overwrites nothing
        else:
            scaling, _ = self._fit_scaling(matrix, self._deduplicate(matrix))
            matrix = matrix.with_values(scaling.transform_in_place(matrix.values.copy()))
        matrix = self._keep_rows_with_direction(matrix, matrix.summary.missing_counts == 0)
        if not len(matrix.row_indices):
            return None
        distinct = self._deduplicate(matrix)
        points = take_rows(matrix.values, distinct.representative_rows)
        if self._metric.name == "cosine" and (matches := match_near_duplicates(points)) is not None:
            # Proportional rows have unit vectors that differ by rounding.
            matrix = matrix.with_values(points[matches[distinct.point_indices]])
            distinct = self._deduplicate(matrix)
            points = take_rows(matrix.values, distinct.representative_rows)
        return self._build_result(matrix, distinct, scaling, points)

    def _apply_scaling(self, matrix: _Submatrix, scaling: Scaling) -> PreprocessedData | None:
        """Use a model's scaling and imputation. Rows that stay too incomplete for the metric are only assigned."""
        if self._options.missing == "skip":
            matrix = matrix.select_rows(matrix.summary.missing_counts == 0)
        matrix = matrix._replace(column_indices=scaling.column_indices).with_values(scaling.transform(matrix.values))
        missing_counts = matrix.summary.missing_counts
        is_fitted = missing_counts == 0
        if self._metric.accepts_missing:
            is_fitted = has_enough_values(missing_counts, len(scaling.column_indices))
        if not is_fitted.any():
            return None
        matrix = matrix.defer_rows(~is_fitted)
        distinct = self._deduplicate(matrix)
        return self._build_result(matrix, distinct, scaling, take_rows(matrix.values, distinct.representative_rows))

    def _deduplicate(self, matrix: _Submatrix) -> DistinctRows:
        table, is_category = self._table, self._layout.is_category[matrix.column_indices]
        if len(table.partitions) > 1 and is_category.any():
            # The canonical order must not depend on levels that only other partitions have.
            values = matrix.values.copy()
            for column in (values[:, index] for index in np.flatnonzero(is_category)):
                column[:] = np.where(np.isnan(column), np.nan, np.unique(column).searchsorted(column))
            matrix = matrix.with_values(values)
        row_hashes = table.row_hashes if self._is_whole_table(matrix) else table.row_hashes[matrix.row_indices]
        return find_distinct_rows(matrix.values, matrix.summary, self._normalize_weights(matrix)[0], row_hashes)

    def _fit_scaling(self, matrix: _Submatrix, distinct: DistinctRows) -> tuple[Scaling, FloatArray]:
        """Return the scaling, and a copy of the distinct rows in the source's units."""
        summary, layout = matrix.summary, self._layout.select(matrix.column_indices)
        statistics = gather_points(matrix.values, summary, distinct)
        parameters = fit_scale(
            self._scale, self._metric, layout, statistics, distinct.weights, summary.minima, summary.maxima
        )
        scaling = self._create_scaling(matrix, *parameters)
        if self._metric.name == "mixed":
            distance = estimate_mismatch_distance(scaling, layout, statistics, distinct.weights)
            scaling = scaling._replace(mismatch_distance=distance)
        return scaling, statistics.points

    def _create_scaling(self, matrix: _Submatrix, origin: FloatArray, spread: FloatArray, unit: float) -> Scaling:
        fills_sparse_rows = self._options.missing == "impute"
        return Scaling(
            self._metric,
            matrix.column_indices,
            origin,
            spread,
            unit,
            matrix.fill_values,
            fills_sparse_rows,
            matrix.value_transform,
        )

    def _build_result(
        self, matrix: _Submatrix, distinct: DistinctRows, scaling: Scaling, points: FloatArray
    ) -> PreprocessedData:
        graph, summary, deferred = self._table.graph, matrix.summary, matrix.assignment_only_rows
        distance = PrecomputedDistance(graph) if graph else create_distance_function(scaling, self._layout)
        representative_rows = distinct.representative_rows
        missing_counts = summary.missing_counts[representative_rows] if summary.incomplete_count else None
        if not self._is_whole_table(matrix):
            representative_rows = take_rows(matrix.row_indices, representative_rows)
        row_weights, assignment_only_weights = self._normalize_weights(matrix)
        columns = scaling.describe_columns(self._table.features)
        return PreprocessedData(
            dataset=WeightedDataset(points, distinct.weights, distance, missing_counts, columns),
            scaling=scaling,
            rows=matrix.row_indices,
            point_indices=distinct.point_indices,
            row_weights=row_weights,
            representative_rows=representative_rows,
            assignment_only_rows=deferred,
            assignment_only_points=scaling.transform(self._table.values[deferred]) if len(deferred) else points[:0],
            assignment_only_weights=assignment_only_weights,
            observation_weight=(
                1.0
                if (weights := self._table.weights) is None
                else find_observation_weight(weights[matrix.row_indices])
            ),
        )

    def _normalize_weights(self, matrix: _Submatrix) -> tuple[FloatArray | None, FloatArray | None]:
        """Return the normalized weights of the fitted rows and, in the same unit, of the assignment-only rows."""
        if (weights := self._table.weights) is None:
            return None, None
        fitted_weights = weights[matrix.row_indices]
        indices = np.concatenate([matrix.row_indices, matrix.assignment_only_rows])
        fitted, deferred = np.split(normalize_weights(weights[indices], fitted_weights), [len(fitted_weights)])
        return np.maximum(fitted, 1e-100), deferred

    def _is_whole_table(self, matrix: _Submatrix) -> bool:
        """Whether the matrix holds all of the table's rows, in source order."""
        return self._table.weights is None and len(matrix.row_indices) == len(self._table.values)


def preprocess_partitions[R](
    function: Callable[[PreprocessedData, int], R], table: FeatureTable, options: PreprocessingOptions
) -> list[R | None]:
    """Return `function(preprocessed, partition index)` for each partition, or None for one without a usable row."""
    preprocessor = Preprocessor(table, options)
    results: list[R | None] = [None] * len(table.partitions)

    def process_partition(index: int) -> None:
        preprocessed = preprocessor.preprocess(table.partitions[index])
        results[index] = None if preprocessed is None else function(preprocessed, index)

    # A partition with a large share of the rows runs alone, on all threads.
    min_exclusive_size = len(table.values) // (2 * get_context().threads)
    sizes = np.array(list(map(len, table.partitions)))
    is_shared, is_small = sizes < min_exclusive_size, sizes < _MIN_PARALLEL_PARTITION_SIZE
    parallel_map(process_partition, np.flatnonzero(is_shared & ~is_small).tolist(), "groups")
    interleaved_map(process_partition, np.flatnonzero(is_shared & is_small).tolist(), "groups")
    for index in np.flatnonzero(~is_shared).tolist():
        raise_if_cancelled()
        process_partition(index)
    return results


def map_fits[R](
    function: Callable[[PreprocessedData, int], R], table: FeatureTable, options: PreprocessingOptions
) -> list[R | None]:
    """Like `preprocess_partitions`, but raise an error unless some partition has a usable row."""
    results = preprocess_partitions(function, table, options)
    if all(result is None for result in results):
        raise ClusterError("no row can be clustered: each is incomplete, all zeros under cosine, or of weight 0")
    return results
