"""`transform` and `row_scale`: the nonlinear steps between a source's values and their scaling."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, cast, get_args

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.quantiles import SortedRuns
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.preprocessing.column_maps import ColumnValues, resolve_column_map
from duckdb_cluster.preprocessing.features import Feature, expand_features
from duckdb_cluster.preprocessing.matrix import MatrixSummary
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks, parallel_map

type TransformName = Literal["log", "sqrt", "rank", "winsorize"]

TRANSFORM_NAMES: tuple[str, ...] = get_args(TransformName.__value__)
ROW_SCALED_KINDS = ("number", "ordinal")
# With more distinct values than this, ranks are interpolated between quantiles.
MAX_RANK_KNOTS = 1000
WINSORIZE_PROBABILITIES = (0.01, 0.99)
# 'auto' leaves a column that has at most this absolute skewness, or at most as many values as a 0..10 rating.
MAX_UNTRANSFORMED_SKEWNESS, _MAX_RATING_VALUES = 1.0, 11
_TRANSFORMED_KINDS = ("number", "interval")
_MAX_RANGE_RATIO = 100


class ColumnTransform(NamedTuple):
    """A fitted, non-decreasing function of one matrix column. It is defined for every number."""

    column: int
    name: TransformName
    # Ascending source values: the two limits of 'winsorize', or those at which 'rank' has `ranks`.
    knots: FloatArray | None = None
    ranks: FloatArray | None = None

    def apply(self, values: FloatArray) -> FloatArray:
        if self.knots is None:
            return np.copysign((np.log1p if self.name == "log" else np.sqrt)(np.abs(values)), values)
        return values.clip(*self.knots) if self.ranks is None else np.interp(values, self.knots, self.ranks)

    def invert(self, values: FloatArray) -> FloatArray:
        if self.knots is None:
            return np.copysign((np.expm1 if self.name == "log" else np.square)(np.abs(values)), values)
        return values if self.ranks is None else np.interp(values, self.ranks, self.knots)


class RowScaling(NamedTuple):
    """Ipsatization (Cunningham, Cunningham and Green, 1977) over the values that a row has in `columns`."""

    name: Literal["center", "zscore"]
    columns: IntArray
    # The training rows' average mean and standard deviation, at which `invert` expresses a center.
    mean: float = 0.0
    deviation: float = 1.0

    def compute_scores(self, values: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the scores of (n, columns) values, and each row's mean and divisor. Equal answers score 0.

        Rows of integers that differ only by a shift, or under 'zscore' by a factor, get bitwise equal scores.
        """
        minima = np.fmin.reduce(values, axis=1, keepdims=True)
        scores, counts = values - minima, np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
        ranges = np.ones(minima.shape)
        if self.name == "zscore":
            ranges = np.fmax.reduce(scores, axis=1, keepdims=True)
            scores /= np.where(ranges > 0, ranges, 1)
        means = np.nansum(scores, axis=1, keepdims=True) / np.maximum(counts, 1)
        scores -= means
        deviations = np.ones(minima.shape)
        if self.name == "zscore":
            deviations = np.sqrt(np.nansum(scores**2, axis=1, keepdims=True) / np.maximum(counts - 1, 1))
            scores /= np.where(deviations > 0, deviations, 1)
        return scores, (minima + means * ranges)[:, 0], (deviations * ranges)[:, 0]


class ValueTransform(NamedTuple):
    """The column transforms, followed by the row scaling."""

    columns: tuple[ColumnTransform, ...] = ()
    rows: RowScaling | None = None

    def apply(self, values: FloatArray) -> FloatArray:
        """Return a transformed copy of rows that have all matrix columns. NaN stays NaN."""
        result = np.empty(values.shape)

        def transform_block(start: int, stop: int) -> None:
            block = result[start:stop]
            block[:] = values[start:stop]
            for transform in self.columns:
                block[:, transform.column] = transform.apply(block[:, transform.column])
            if rows := self.rows:
                block[:, rows.columns] = rows.compute_scores(block.take(rows.columns, axis=1))[0]

        map_blocks(transform_block, len(values), 16 * MEMORY_COST * values.shape[1])
        return result

    def invert(self, values: FloatArray, column_indices: IntArray) -> FloatArray:
        """Return transformed values of the matrix columns `column_indices` in the source's units."""
        values = values.copy()
        if rows := self.rows:
            is_scaled = np.isin(column_indices, rows.columns)
            values[:, is_scaled] = values[:, is_scaled] * rows.deviation + rows.mean
        for transform in self.columns:
            is_selected = column_indices == transform.column
            values[:, is_selected] = transform.invert(values[:, is_selected])
        return values


def _compute_skewness(values: FloatArray, weights: FloatArray) -> float:
    offsets = values / (np.abs(values).max() or 1)
    offsets -= np.average(offsets, weights=weights)
    squares = offsets * offsets
    variance = np.average(squares, weights=weights)
    return float(np.average(squares * offsets, weights=weights) / variance**1.5) if variance else 0.0


def choose_transform(values: FloatArray, weights: FloatArray) -> TransformName | None:
    """Return what 'auto' means for a column with these ascending, distinct values.

    'log' and 'sqrt' are not candidates for signed values, where they would open a gap at 0 and so create clusters.
    """
    if len(values) <= _MAX_RATING_VALUES:
        return None
    if abs(skewness := _compute_skewness(values, weights)) <= MAX_UNTRANSFORMED_SKEWNESS:
        return None
    if skewness > 0 and values[0] >= 0:
        names: tuple[TransformName, ...] = ("log", "sqrt")
        remaining, name = min(
            (abs(_compute_skewness(ColumnTransform(0, name).apply(values), weights)), name) for name in names
        )
        if remaining <= max(skewness / 2, MAX_UNTRANSFORMED_SKEWNESS):
            return name
    return "winsorize"


def _count_values(column: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
    """Return the distinct values other than NaN, and the total weight of each."""
    is_present = ~np.isnan(column)
    if weights is None:
        values, counts = np.unique(column[is_present], return_counts=True)
        return values, counts.astype(float)
    values, indices = np.unique(column[is_present], return_inverse=True)
    return values, np.bincount(indices, weights[is_present])


def _fit_column(matrix: FloatArray, row_weights: FloatArray | None, column: int, name: str) -> ColumnTransform | None:
    if name in ("log", "sqrt"):
        return ColumnTransform(column, cast(TransformName, name))
    values, weights = _count_values(matrix[:, column].copy(), row_weights)
    if len(values) < 2:
        return None
    match choose_transform(values, weights) if name == "auto" else name:
        case "log" | "sqrt" as chosen:
            return ColumnTransform(column, chosen)
        case "winsorize":
            runs = SortedRuns(values, weights, np.array([0, len(values)]))
            limits = runs.compute_quantiles(WINSORIZE_PROBABILITIES)[0]
            # Equal limits would make the column constant.
            return ColumnTransform(column, "winsorize", limits) if limits[0] < limits[1] else None
        case "rank":
            ranks = (weights.cumsum() - weights / 2) / weights.sum()
            if len(values) > MAX_RANK_KNOTS:
                # Both neighbors of each quantile are knots, so that a frequent value keeps its exact rank.
                upper = ranks.searchsorted(np.linspace(0, 1, MAX_RANK_KNOTS // 2))
                indices = np.union1d(upper.clip(max=len(values) - 1), (upper - 1).clip(min=0))
                values, ranks = values[indices], ranks[indices]
            return ColumnTransform(column, "rank", values, ranks)
    return None


def _request_transforms(transform: str | ColumnValues | None, features: Sequence[Feature]) -> dict[int, str]:
    """Return the argument's transform for each matrix column that has one."""
    if isinstance(transform, str):
        names = {feature.name: transform for feature in features if feature.kind in _TRANSFORMED_KINDS}
        if not names and transform in TRANSFORM_NAMES:
            raise ClusterError(
                t"{Argument('transform', transform)} applies to numbers and intervals, and no feature is one",
                hint="Leave it out",
                parameter="transform",
                value=transform,
            )
    else:
        names = resolve_column_map(transform or {}, features, "transform")
    requests = {}
    for column, feature in enumerate(expand_features(features)):
        name = names.get(feature.name, "none")
        if feature.kind in _TRANSFORMED_KINDS or (feature.kind == "date" and name in ("rank", "winsorize")):
            requests[column] = name
        elif name in TRANSFORM_NAMES:
            raise ClusterError(
                f"transform cannot apply {quote_literal(name)} to {quote_literal(feature.name)}, which is read as "
                f"{feature.kind}, not as a number",
                hint="Remove the column from transform",
                parameter="transform",
                column=feature.name,
                value=name,
            )
    return {column: name for column, name in requests.items() if name != "none"}


def _find_row_scaled_columns(row_scale: str, features: Sequence[Feature]) -> IntArray:
    columns = np.flatnonzero([feature.kind in ROW_SCALED_KINDS for feature in expand_features(features)])
    if len(columns) < 2:
        raise ClusterError(
            t"{Argument('row_scale', row_scale)} needs two or more numeric or ordinal features, not {len(columns)}",
            hint=t"Name a battery of ratings in {Argument('columns', [...])}, or leave it out",
            parameter="row_scale",
            value=row_scale,
        )
    return columns


def _validate_common_scale(features: Sequence[Feature], summary: MatrixSummary, columns: IntArray) -> None:
    """A column on another scale, such as an age among ratings, would dominate each row's mean."""
    columns = columns[summary.minima[columns] < summary.maxima[columns]]
    if len(columns) < 3:
        return
    minima, maxima = summary.minima[columns], summary.maxima[columns]
    low, high = np.median(minima), np.median(maxima)
    width = high - low
    is_outside = (minima > high + width) | (maxima < low - width) | (maxima - minima > _MAX_RANGE_RATIO * width)
    for index in np.flatnonzero(is_outside):
        name = expand_features(features)[columns[index]].name
        raise ClusterError(
            f"row_scale needs columns on one scale, but {quote_literal(name)} runs from {minima[index]:g} to "
            f"{maxima[index]:g}, and the typical column from {low:g} to {high:g}",
            hint=t"Add it to {Argument('exclude', [name])}",
            parameter="row_scale",
            column=name,
        )


class TransformFitter:
    """The arguments `transform` and `row_scale`, validated against a table's features and their `summary`."""

    def __init__(
        self,
        transform: str | ColumnValues | None,
        row_scale: str | None,
        features: Sequence[Feature],
        summary: MatrixSummary,
    ) -> None:
        self._requests, self._rows = _request_transforms(transform, features), None
        if row_scale in ("center", "zscore"):
            columns = _find_row_scaled_columns(row_scale, features)
            _validate_common_scale(features, summary, np.setdiff1d(columns, list(self._requests)))
            self._rows = RowScaling("center" if row_scale == "center" else "zscore", columns)

    def fit(self, values: FloatArray, weights: FloatArray | None) -> ValueTransform | None:
        """Return None if no value would change. `weights` must be normalized and ascending."""
        fitted = parallel_map(lambda request: _fit_column(values, weights, *request), list(self._requests.items()))
        columns = tuple(filter(None, fitted))
        if not (rows := self._rows):
            return ValueTransform(columns) if columns else None

        def summarize_block(start: int, stop: int) -> FloatArray:
            block = ValueTransform(columns).apply(values[start:stop])
            return np.array(rows.compute_scores(block.take(rows.columns, axis=1))[1:])

        statistics = np.hstack(map_blocks(summarize_block, len(values), 16 * MEMORY_COST * values.shape[1]))
        if not (is_present := ~np.isnan(statistics[0])).any():
            return ValueTransform(columns, rows)
        row_weights = np.ones(is_present.sum()) if weights is None else weights[is_present]
        # Sorted sums do not depend on the row order.
        mean, deviation = np.sort(statistics[:, is_present] * row_weights).sum(axis=1) / row_weights.sum()
        return ValueTransform(columns, rows._replace(mean=float(mean), deviation=float(deviation)))
