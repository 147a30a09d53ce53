"""Incomplete rows: imputation, and errors for the missing-value patterns under which a fit would be misleading."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.indexing import compute_offsets
from duckdb_cluster.distances.metrics import Metric
from duckdb_cluster.distances.quantiles import SortedColumn
from duckdb_cluster.errors import Argument, ClusterError, Message, format_values
from duckdb_cluster.preprocessing.features import Feature, expand_features
from duckdb_cluster.preprocessing.hints import GOWER_HINT, join_alternatives, suggest_exclusion
from duckdb_cluster.preprocessing.matrix import MatrixSummary, is_varying
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.runtime.execution import raise_if_cancelled

# A smaller partition is often mostly incomplete by chance, which should not stop the fits of the others.
MIN_VALIDATED_PARTITION_SIZE = 20
# Up to this share of the rows, incomplete rows cannot hide a column's variation from the fit.
_MAX_NEGLIGIBLE_SHARE = 0.05
_IMPUTE_HINT = t"fill in medians and modes with {Argument('missing', 'impute')}"
_SKIP_HINT = t"fit the complete rows with {Argument('missing', 'skip')}"


def has_enough_values(missing_counts: IntArray, column_count: int | IntArray) -> BoolArray:
    """Return whether each row has at least half of the columns, which it needs to get a cluster."""
    return 2 * missing_counts <= column_count


def supports_auto_imputation(metric: Metric) -> bool:
    """Whether missing := 'auto' imputes where most rows are incomplete. Half a coordinate pair locates nothing."""
    return not metric.accepts_missing and metric.name != "haversine"


def compute_fill_values(values: FloatArray, weights: FloatArray | None, uses_mode: BoolArray) -> FloatArray:
    """Return each column's weighted median, or its mode where `uses_mode`. The smallest value wins a tie."""
    fill_values = np.zeros(values.shape[1])
    for index, column in enumerate(values.T):
        raise_if_cancelled()
        if not (is_present := ~np.isnan(column)).any():
            continue
        if uses_mode[index]:
            levels, codes = np.unique(column[is_present], return_inverse=True)
            fill_values[index] = levels[np.bincount(codes, None if weights is None else weights[is_present]).argmax()]
        else:
            fill_values[index] = SortedColumn(column, weights).single_run.compute_quantiles([0.5])[0, 0]
    return fill_values


def validate_missing_values(
    features: Sequence[Feature],
    values: FloatArray,
    summary: MatrixSummary,
    weights: FloatArray | None,
    partitions: list[IntArray],
    metric: Metric,
    options: PreprocessingOptions,
) -> None:
    """Raise an error if `options.missing` forbids the missing values, or would give a misleading fit."""
    names = np.array([feature.name for feature in expand_features(features)])
    if options.missing == "error" or (options.missing == "skip" and summary.missing_counts.all()):
        is_missing = np.isnan(values)
        raise ClusterError(
            _describe_missing(names, is_missing),
            hint=join_alternatives(_IMPUTE_HINT, None if summary.missing_counts.all() else _SKIP_HINT),
            parameter="missing",
            column=str(names[is_missing.sum(axis=0).argmax()]),
            value=options.missing,
        )
    if options.missing != "auto":
        return
    weights = np.ones(len(values)) if weights is None else weights
    # Exclude all-NULL and zero-weight rows.
    is_counted = (summary.missing_counts < values.shape[1]) & (weights > 0)
    scopes: list[tuple[str, IntArray]] = [("", np.arange(len(values)))]
    if len(partitions) > 1:
        scopes += [
            (f"in the group of row {rows[0] + 1:,}, ", rows)
            for rows in partitions
            if len(rows) >= MIN_VALIDATED_PARTITION_SIZE
        ]
    is_relevant = None
    for prefix, rows in scopes:
        rows = rows[is_counted[rows]]
        if weights[rows[summary.missing_counts[rows] > 0]].sum() <= _MAX_NEGLIGIBLE_SHARE * weights[rows].sum():
            continue
        if is_relevant is None:
            is_relevant = _find_relevant_cells(values, summary, partitions, metric)
        pattern = _MissingPattern(names, values[rows], is_relevant[rows], weights[rows], metric, options, prefix)
        pattern.validate()


def _find_relevant_cells(
    values: FloatArray, summary: MatrixSummary, partitions: list[IntArray], metric: Metric
) -> BoolArray:
    """Return whether each cell's column varies in its row's partition. A projection needs every column."""
    if metric.project_points:
        return np.broadcast_to(True, values.shape)
    if len(partitions) == 1:
        return np.broadcast_to(is_varying(summary.minima, summary.maxima), values.shape)
    order, sizes = np.concatenate(partitions), np.array(list(map(len, partitions)))
    ordered, starts = values[order], compute_offsets(sizes)[:-1]
    varies = np.fmin.reduceat(ordered, starts) < np.fmax.reduceat(ordered, starts)
    is_relevant = np.empty(values.shape, bool)
    is_relevant[order] = varies.repeat(sizes, axis=0)
    return is_relevant


def _format_ranked_names(names: np.ndarray, counts: IntArray) -> str:
    """Return the names whose count is above 0, highest count first."""
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return format_values(dict.fromkeys(names[order].tolist()))


def _describe_missing(names: np.ndarray, is_missing: BoolArray) -> str:
    return (
        f"{np.count_nonzero(is_missing.any(axis=1)):,} of {len(is_missing):,} rows have missing values, "
        f"most of all in {_format_ranked_names(names, is_missing.sum(axis=0))}"
    )


@dataclass
class _MissingPattern:
    """The missing values of the table or of one partition, under missing := 'auto'."""

    names: np.ndarray
    values: FloatArray
    is_relevant: BoolArray
    weights: FloatArray
    metric: Metric
    options: PreprocessingOptions
    message_prefix: str

    def __post_init__(self) -> None:
        self.is_missing = np.isnan(self.values) & self.is_relevant
        missing_counts = self.is_missing.sum(axis=1)
        self.is_complete = missing_counts == 0
        self.is_mostly_sparse = self._is_majority(~has_enough_values(missing_counts, self.is_relevant.sum(axis=1)))

    def validate(self) -> None:
        if self.metric.fits_incomplete_rows:
            return
        if self.metric.accepts_missing:
            if self.is_mostly_sparse:
                raise self._create_incomplete_error(self._find_sparse_columns())
        elif not self._is_majority(~self.is_complete):
            self._validate_filter_questions()
        elif (is_sparse := self._find_sparse_columns()).any() or not supports_auto_imputation(self.metric):
            raise self._create_incomplete_error(is_sparse)

    def _is_majority(self, mask: BoolArray) -> bool:
        return bool(2 * self.weights[mask].sum() > self.weights.sum())

    def _find_sparse_columns(self) -> BoolArray:
        """Return whether each column is missing in at least half of the rows that need it."""
        missing_weights = np.einsum("i,ij->j", self.weights, self.is_missing)
        return (missing_weights > 0) & (2 * missing_weights >= np.einsum("i,ij->j", self.weights, self.is_relevant))

    def _create_incomplete_error(self, is_sparse: BoolArray) -> ClusterError:
        return self._create_error(_describe_missing(self.names, self.is_missing), self.names[is_sparse].tolist())

    def _validate_filter_questions(self) -> None:
        """A question that decides who is asked another is constant among the complete rows."""
        complete_maxima = np.fmax.reduce(self.values[self.is_complete])
        differs = (self.values < complete_maxima) | (self.values > complete_maxima)
        hidden_counts = differs.sum(axis=0) * ~differs[self.is_complete].any(axis=0)
        hidden_counts *= (hidden_counts >= 2) & (hidden_counts > _MAX_NEGLIGIBLE_SHARE * len(self.values))
        if hidden_counts.any():
            is_hidden_row = differs[:, hidden_counts > 0].any(axis=1)
            missing_counts = self.is_missing[is_hidden_row].sum(axis=0)
            raise self._create_error(
                f"{_format_ranked_names(self.names, hidden_counts)} varies only in rows that lack "
                f"{_format_ranked_names(self.names, missing_counts)}, so the fit would ignore it",
                self.names[2 * missing_counts >= missing_counts.max()].tolist(),
            )

    def _create_error(self, reason: str, sparse_names: list[str]) -> ClusterError:
        exclusion: Message | None = None
        if sparse_names and len(set(sparse_names)) < len(set(self.names)) and self.metric.name != "haversine":
            exclusion = t"leave out the sparse columns with {suggest_exclusion(self.options, sparse_names)}"
        can_use_gower = not (self.metric.accepts_missing or self.metric.project_points or self.is_mostly_sparse)
        return ClusterError(
            self.message_prefix + reason,
            hint=join_alternatives(
                exclusion,
                _IMPUTE_HINT,
                None if np.isnan(self.values).any(axis=1).all() else _SKIP_HINT,
                GOWER_HINT if can_use_gower else None,
            ),
            parameter="missing",
            column=next(iter(sparse_names), None),
            value="auto",
        )
