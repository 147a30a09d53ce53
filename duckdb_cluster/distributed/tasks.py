"""The stateless tasks that a pass runs on each shard. Each takes the shard and an input that all shards share."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.moments import Moments, compute_column_moments
from duckdb_cluster.distributed.shards import Shard, connect_for_file, read_batches
from duckdb_cluster.methods.base import ClusteringMethod, Statistics
from duckdb_cluster.models.collector import compute_sample_size, measure_row_size
from duckdb_cluster.models.model import ClusterModel, PartitionModel
from duckdb_cluster.models.partition_predictor import PartitionPredictor, find_fitted_rows, scale_rows
from duckdb_cluster.models.prediction import BatchReader
from duckdb_cluster.models.sampling import Sampler
from duckdb_cluster.preprocessing.features import Feature, to_numpy
from duckdb_cluster.preprocessing.matrix import MatrixSummary
from duckdb_cluster.preprocessing.scaling import Scaling
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.preprocessing.weights import read_weight_column

# The memory limit that sizes the sample. It is fixed, so that every machine gives the same model.
_SAMPLE_MEMORY_LIMIT = 2**30


class SamplingInput(NamedTuple):
    types: dict[str, str]
    total_row_count: int
    sample_rows: int | None
    seed: int


def sample_shard(shard: Shard, shared: SamplingInput) -> tuple[pa.StructArray, pa.Array]:
    """Return the shard's part of the sample, and a hash of each row."""
    sampler = None
    with connect_for_file(shard.path) as connection:
        for batch in read_batches(connection, shard, shared.types, 4 * len(shared.types), with_hashes=True):
            *fields, hashes = batch.flatten()
            rows = pa.StructArray.from_arrays(fields, names=list(shared.types))
            total_size = shared.sample_rows or compute_sample_size(
                _SAMPLE_MEMORY_LIMIT, measure_row_size(rows)[0], rows.type
            )
            size = math.ceil(total_size * shard.row_count / shared.total_row_count)
            sampler = sampler or Sampler(size, shared.seed)
            sampler.size = min(sampler.size, size)
            sampler.add_rows(rows, to_numpy(hashes), np.zeros(len(rows), np.int32))
    assert sampler is not None
    rows, keys = sampler.finish()
    return rows, pa.array(keys)


def collect_shard_levels(shard: Shard, shared: Mapping[str, tuple[str, Feature]]) -> dict[str, set[str]]:
    """Return the levels that occur in the shard. `shared` holds each category column's SQL type and feature."""
    levels: dict[str, set[str]] = {name: set() for name in shared}
    types = {name: sql_type for name, (sql_type, _) in shared.items()}
    with connect_for_file(shard.path) as connection:
        for batch in read_batches(connection, shard, types, len(types)):
            for name, (_, feature) in shared.items():
                levels[name].update(feature.collect_levels(pa.chunked_array([batch.field(name)])))
    return levels


class RowReader(NamedTuple):
    """Reads the shards' features and weights."""

    types: dict[str, str]
    # Has the features and arguments, but no partitions.
    model: ClusterModel
    # The weight that counts as one row.
    weight_unit: float

    def read_rows(self, connection: Any, shard: Shard) -> Iterator[tuple[FloatArray, MatrixSummary, FloatArray]]:
        """Yield each batch's values, their summary, and the rows' weights."""
        reader, weight_column = None, self.model.options.weight
        for batch in read_batches(connection, shard, self.types, len(self.model.expand_features())):
            reader = reader or BatchReader(self.model, batch.type)
            weights: FloatArray = np.ones(len(batch))
            if weight_column is not None:
                weights = read_weight_column(Source(self.types, [batch], []), weight_column) / self.weight_unit
            yield *reader.read_matrix(batch), weights


class ColumnSummary(NamedTuple):
    """Statistics of each coordinate, over the rows that take part in the fit."""

    moments: Moments
    minimum: FloatArray
    maximum: FloatArray

    def merge(self, other: ColumnSummary) -> ColumnSummary:
        minimum, maximum = np.minimum(self.minimum, other.minimum), np.maximum(self.maximum, other.maximum)
        return ColumnSummary(self.moments.merge(other.moments), minimum, maximum)


class SummaryInput(NamedTuple):
    reader: RowReader
    sample_scaling: Scaling
    # (coordinates,) NaN where missing values are not imputed.
    fill_values: FloatArray


def summarize_shard(shard: Shard, shared: SummaryInput) -> ColumnSummary:
    model, scaling, moment_scale = shared.reader.model, shared.sample_scaling, np.ones(len(shared.fill_values))
    moment_scale[scaling.column_indices] = 1 / (scaling.spread * scaling.unit)

    def summarize_batch(values: FloatArray, summary: MatrixSummary, weights: FloatArray) -> ColumnSummary:
        is_fitted = find_fitted_rows(model, scale_rows(model, scaling, values.copy(), summary), summary) & (weights > 0)
        values = scaling.apply_value_transform(values)
        if summary.incomplete_count:
            values = np.where(np.isnan(values), shared.fill_values, values)
        values = values if is_fitted.all() else values[is_fitted]
        columns = np.ascontiguousarray(values.T)
        return ColumnSummary(
            compute_column_moments(values, weights[is_fitted], moment_scale),
            np.fmin.reduce(columns, axis=1, initial=np.inf),
            np.fmax.reduce(columns, axis=1, initial=-np.inf),
        )

    with connect_for_file(shard.path) as connection:
        batches = shared.reader.read_rows(connection, shard)
        return functools.reduce(ColumnSummary.merge, (summarize_batch(*batch) for batch in batches))


class CandidateScore(NamedTuple):
    """How one candidate model fits some rows."""

    # In scaled units, where squares cannot overflow.
    cost: float
    # For each component: its rows, its weight in each bin between its quantiles, and its greatest distance.
    sizes: IntArray
    histogram: FloatArray
    max_distances: FloatArray
    # For each component, the weight of its rows that take part in the fit.
    fitted_weights: FloatArray
    # The distance and coordinates of the point that is farthest from its center, which restarts an empty cluster.
    farthest_point: tuple[float, list[float]]
    # The method's sufficient statistics, or None if no row takes part in the fit.
    statistics: Statistics | None

    def merge(self, other: CandidateScore, method: ClusteringMethod) -> CandidateScore:
        statistics = other.statistics if self.statistics is None else self.statistics
        if self.statistics is not None and other.statistics is not None:
            statistics = method.merge_statistics(self.statistics, other.statistics)
        return CandidateScore(
            self.cost + other.cost,
            self.sizes + other.sizes,
            self.histogram + other.histogram,
            np.maximum(self.max_distances, other.max_distances),
            self.fitted_weights + other.fitted_weights,
            max(self.farthest_point, other.farthest_point),
            statistics,
        )


def merge_scores(
    method: ClusteringMethod, first: list[CandidateScore], second: list[CandidateScore]
) -> list[CandidateScore]:
    return [score.merge(other, method) for score, other in zip(first, second)]


def _score_batch(
    model: ClusterModel, predictor: PartitionPredictor, points: FloatArray, summary: MatrixSummary, weights: FloatArray
) -> CandidateScore:
    partition, assignment = predictor.partition, predictor.assign_points(points, summary)
    k, is_assigned = partition.component_count, assignment.labels >= 0
    rows = slice(None) if is_assigned.all() else is_assigned
    labels, distances = assignment.labels[rows], assignment.distances[rows] * partition.scaling.unit
    max_distances = np.zeros(k)
    np.maximum.at(max_distances, labels, distances * (weights[rows] > 0))
    histogram = predictor.quantiles.compute_histogram(labels, distances, weights[rows])
    score = CandidateScore(0, np.bincount(labels, minlength=k), histogram, max_distances, np.zeros(k), (0, []), None)

    if not (is_fitted := is_assigned & find_fitted_rows(model, points, summary) & (weights > 0)).all():
        points, weights, assignment = points[is_fitted], weights[is_fitted], assignment.select_points(is_fitted)
    if not len(points):
        return score
    columns = partition.scaling.describe_columns(model.features)
    dataset, farthest = (
        WeightedDataset(points, weights, predictor.distance, None, columns),
        assignment.distances.argmax(),
    )
    return score._replace(
        cost=dataset.compute_weighted_sum(assignment.distances**model.method.cost_power),
        fitted_weights=np.bincount(assignment.labels, weights, k),
        farthest_point=(assignment.distances[farthest], points[farthest].tolist()),
        statistics=model.method.compute_statistics(dataset, partition.state, assignment),
    )


class ScoringInput(NamedTuple):
    reader: RowReader
    # They all have the same scaling.
    candidates: list[PartitionModel]


def score_shard(shard: Shard, shared: ScoringInput) -> list[CandidateScore]:
    model = shared.reader.model
    predictors = [PartitionPredictor(model, candidate) for candidate in shared.candidates]

    def score_candidates(values: FloatArray, summary: MatrixSummary, weights: FloatArray) -> list[CandidateScore]:
        points = scale_rows(model, shared.candidates[0].scaling, values, summary)
        return [_score_batch(model, predictor, points, summary, weights) for predictor in predictors]

    with connect_for_file(shard.path) as connection:
        scores = (score_candidates(*batch) for batch in shared.reader.read_rows(connection, shard))
        return functools.reduce(functools.partial(merge_scores, model.method), scores)
