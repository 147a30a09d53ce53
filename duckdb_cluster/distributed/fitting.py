"""The stages of a fit in passes: a sample, exact scaling, an initial fit of the sample, and updates from all rows."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.distances.indexing import argsort_rows
from duckdb_cluster.distributed import tasks
from duckdb_cluster.distributed.runners import Runner
from duckdb_cluster.distributed.shards import Shard, compute_union_types, describe_shard
from duckdb_cluster.distributed.tasks import CandidateScore, ColumnSummary, RowReader
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.iteration import iterate_until_converged
from duckdb_cluster.methods.result import ClusterState
from duckdb_cluster.models.clustering import fit_partition
from duckdb_cluster.models.column_matching import find_model_columns, get_fit_column_names, recode_categories
from duckdb_cluster.models.fitting import build_partition_model, fit_model, limit_sample_size, replace_state
from duckdb_cluster.models.model import ClusterModel, PartitionModel
from duckdb_cluster.models.outlier_scores import compute_distance_quantiles, compute_quantiles_from_histogram
from duckdb_cluster.models.partition_keys import SourcePartitions
from duckdb_cluster.models.partition_predictor import PartitionPredictor
from duckdb_cluster.parameters import MAX_ITER
from duckdb_cluster.preprocessing.deduplication import ColumnStatistics
from duckdb_cluster.preprocessing.feature_table import FeatureTable, read_features
from duckdb_cluster.preprocessing.matrix import is_varying, summarize_matrix
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData, map_fits
from duckdb_cluster.preprocessing.scaling import ColumnLayout, fit_scale
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.preprocessing.weights import compute_weight_unit
from duckdb_cluster.quoting import quote_literal

# Called with a stage's name, the number of its finished shards, and the number of all.
type ProgressCallback = Callable[[str, int, int], None]

# The maximum number of sampled rows that choose the distances at which a pass counts the quantiles.
_MAX_QUANTILE_SAMPLE_ROWS = 200_000


class _ScoredCandidate(NamedTuple):
    # With the sizes, cost and quantiles of all rows.
    partition: PartitionModel
    loss: float
    next_state: ClusterState
    has_empty_cluster: bool


def _are_states_equal(first: ClusterState, second: ClusterState) -> bool:
    pairs = (
        (first.centers, second.centers),
        *((array, second.components[name]) for name, array in first.components.items()),
    )
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def _number_by_weight(partition: PartitionModel) -> PartitionModel:
    """Number the clusters by descending weight, then by center."""
    by_center = argsort_rows(partition.state.centers)
    order = by_center[np.argsort(-partition.shares[by_center], kind="stable")]
    return dataclasses.replace(partition, cluster_numbers=np.argsort(order) + 1)


class DistributedFit:
    def __init__(
        self, method: ClusteringMethod, options: PreprocessingOptions, runner: Runner, progress: ProgressCallback
    ) -> None:
        self._method, self._options, self._runner, self._progress = method, options, runner, progress
        self._metric = method.get_metric()
        self._shards: list[Shard] = []

    def run(self, paths: Sequence[str], sample_rows: int | None, tolerance: float) -> ClusterModel:
        method, options = self._method, self._options
        self._shards = [
            shard for shard in self._run_pass("counting rows", describe_shard, None, paths) if shard.row_count
        ]
        if not self._shards:
            raise ClusterError("the files have no rows", parameter="files")
        row_count = sum(shard.row_count for shard in self._shards)
        sample = self._draw_sample(row_count, sample_rows)
        table = read_features(sample, options, self._metric, method.accepts_continuous)
        assert table is not None
        types = self._get_used_types(sample, table)
        if sample.row_count == row_count:
            with self._report_sample_fit():
                return fit_model(table, method, options, SourcePartitions(sample, options), row_count)

        table = limit_sample_size(self._add_unsampled_levels(table, types), method)
        model = ClusterModel(
            method=method,
            options=options,
            features=table.features,
            partitions={},
            rows_seen=row_count,
            rows_fitted=row_count,
        )
        weight_unit = 1.0 if table.weights is None else compute_weight_unit(np.sort(table.weights[table.weights > 0]))
        reader = RowReader(types, model, weight_unit)
        table, preprocessed = self._preprocess_sample(reader, table)
        with self._report_sample_fit():
            clusterings = (
                fit_partition(preprocessed, item, allow_fewer_clusters=False) for item in method.get_candidate_methods()
            )
            candidates = [build_partition_model(table, preprocessed, method, item) for item in clusterings]
        partition = self._optimize(reader, table, candidates, tolerance)
        return dataclasses.replace(model, partitions={(): _number_by_weight(partition)})

    def _run_pass(self, stage: str, task: Any, shared: Any, shards: Sequence[Any] | None = None) -> Iterator[Any]:
        shards = self._shards if shards is None else shards
        self._progress(stage, 0, len(shards))
        for finished_count, result in enumerate(self._runner(task, shards, shared), 1):
            self._progress(stage, finished_count, len(shards))
            yield result

    @contextlib.contextmanager
    def _report_sample_fit(self) -> Iterator[None]:
        self._progress("fitting the sample", 0, 1)
        yield
        self._progress("fitting the sample", 1, 1)

    def _draw_sample(self, row_count: int, sample_rows: int | None) -> Source:
        """Sample the columns that `columns` and `exclude` leave."""
        options, types = self._options, compute_union_types(self._shards)
        schema = Source(types, [], [])
        excluded = set(schema.find_columns(options.exclude or (), "exclude"))
        needed = set(schema.find_columns(options.columns or (), "columns")) or set(schema.columns) - excluded
        needed |= {schema.find_column(options.weight, "weight")} if options.weight else set()
        needed_types = {column.name: column.sql_type for column in schema.columns if column in needed} or types
        shared = tasks.SamplingInput(needed_types, row_count, sample_rows, self._method.seed)
        chunks, hashes = zip(*self._run_pass("sampling", tasks.sample_shard, shared))
        return Source(types, list(chunks), list(hashes), row_count)

    def _get_used_types(self, sample: Source, table: FeatureTable) -> dict[str, str]:
        """Return the types of the features' columns, and then the weight's. Every shard must have them."""
        columns = find_model_columns(sample, get_fit_column_names(table.features, self._options))
        for shard, column in itertools.product(self._shards, columns):
            if not shard.find_type(column.name):
                raise ClusterError(
                    f"{shard.path} lacks the column {quote_literal(column.name)}",
                    hint=t"Pass {Argument('exclude', [*(self._options.exclude or ()), column.name])}, or omit the file",
                    column=column.name,
                    value=shard.path,
                )
        return {column.name: column.sql_type for column in columns}

    def _add_unsampled_levels(self, table: FeatureTable, types: dict[str, str]) -> FeatureTable:
        """Return the sample with the category levels of all rows."""
        features = dict(zip(types, table.features))
        categories = {name: (types[name], feature) for name, feature in features.items() if feature.kind == "category"}
        if not categories:
            return table
        levels: dict[str, set[str]] = {name: set() for name in categories}
        for shard_levels in self._run_pass("listing categories", tasks.collect_shard_levels, categories):
            for name in categories:
                levels[name] |= shard_levels[name]
        features |= {name: features[name].add_levels(levels[name]) for name in categories}
        values = recode_categories(table.values, table.features, list(features.values()))
        return dataclasses.replace(
            table, features=tuple(features.values()), values=values, summary=summarize_matrix(values)
        )

    def _preprocess_sample(self, reader: RowReader, table: FeatureTable) -> tuple[FeatureTable, PreprocessedData]:
        """Return the sample and its points, scaled by the statistics of all rows. Quantiles remain the sample's."""
        options, metric, scale = self._options, self._metric, self._options.resolve_scale(self._metric)
        [sample] = map_fits(lambda preprocessed, _: preprocessed, table, options)
        assert sample is not None
        if metric.project_points and scale == "none":
            return table, sample

        values = sample.scaling.apply_value_transform(table.values)
        # A column that is constant in the sample may vary in other rows. The sample's missing values get the constant.
        sample_columns, constants = (
            sample.scaling.column_indices,
            np.nan_to_num(np.fmin.reduce(values[sample.rows])),
        )
        constants[sample_columns] = np.nan
        fill_values = np.full(len(constants), np.nan)
        if sample.scaling.fill_values is not None:
            fill_values = constants.copy()
            fill_values[sample_columns] = sample.scaling.fill_values
        shard_summaries = self._run_pass(
            "scaling", tasks.summarize_shard, tasks.SummaryInput(reader, sample.scaling, fill_values)
        )
        moments, minimum, maximum = functools.reduce(ColumnSummary.merge, shard_summaries)
        used = np.union1d(sample_columns, np.flatnonzero(is_varying(minimum, maximum)))
        if len(used) > len(sample_columns):
            table = dataclasses.replace(table, values=np.where(np.isnan(table.values), constants, table.values))

        distinct_values, centers = values[sample.representative_rows], moments.mean
        centers[sample_columns] = sample.scaling.origin
        statistics = ColumnStatistics(
            np.where(np.isnan(distinct_values), fill_values, distinct_values)[:, used],
            centers[used],
            moments.mean[used],
            moments.standard_deviation[used],
        )
        layout = ColumnLayout.from_options(table.features, metric, options).select(used)
        origin, spread, unit = fit_scale(
            scale, metric, layout, statistics, sample.dataset.weights, minimum[used], maximum[used]
        )
        scaling = sample.scaling._replace(
            column_indices=used,
            origin=origin,
            spread=spread,
            unit=unit,
            fill_values=None if sample.scaling.fill_values is None else fill_values[used],
        )
        dataset = sample.dataset._replace(
            points=scaling._replace(value_transform=None).transform(distinct_values),
            distance=reader.model.create_distance_function(scaling),
            columns=scaling.describe_columns(table.features),
        )
        # Only a pass over all rows counts sizes, so the sample's assignment-only rows are not needed.
        return table, sample._replace(
            dataset=dataset,
            scaling=scaling,
            assignment_only_rows=sample.assignment_only_rows[:0],
            assignment_only_points=dataset.points[:0],
            assignment_only_weights=np.empty(0),
        )

    def _optimize(
        self, reader: RowReader, sample: FeatureTable, candidates: list[PartitionModel], tolerance: float
    ) -> PartitionModel:
        """Update the best candidate until it converges. Return the last one that was scored, with its own figures."""
        stages = (f"pass {number}" for number in itertools.count(1))

        def run_iteration(previous: _ScoredCandidate | None) -> tuple[_ScoredCandidate | None, bool]:
            current = candidates if previous is None else [replace_state(previous.partition, previous.next_state)]
            best = min(self._score_candidates(next(stages), reader, sample, current), key=lambda scored: scored.loss)
            has_stalled = previous is not None and previous.loss - best.loss <= tolerance * abs(best.loss)
            is_fixed_point = _are_states_equal(best.partition.state, best.next_state)
            return best, is_fixed_point or (has_stalled and not best.has_empty_cluster)

        max_iter = self._method.get_arguments().get("max_iter") or MAX_ITER.default
        best, pass_count, converged = iterate_until_converged(run_iteration, None, max_iter)
        assert best is not None
        return dataclasses.replace(best.partition, iteration_count=pass_count, converged=converged)

    def _score_candidates(
        self, stage: str, reader: RowReader, sample: FeatureTable, candidates: list[PartitionModel]
    ) -> list[_ScoredCandidate]:
        step = -(-len(sample.values) // _MAX_QUANTILE_SAMPLE_ROWS)
        weights: FloatArray = (np.ones(len(sample.values)) if sample.weights is None else sample.weights)[::step]

        def add_sample_quantiles(candidate: PartitionModel) -> PartitionModel:
            values = sample.values[::step].copy()
            assignment = PartitionPredictor(reader.model, candidate).assign_rows(values, summarize_matrix(values))
            distances = assignment.distances * candidate.scaling.unit
            quantiles = compute_distance_quantiles(assignment.labels, distances, weights, candidate.component_count)
            return dataclasses.replace(candidate, distance_quantiles=quantiles)

        candidates = list(map(add_sample_quantiles, candidates))
        shard_scores = self._run_pass(stage, tasks.score_shard, tasks.ScoringInput(reader, candidates))
        scores = functools.reduce(functools.partial(tasks.merge_scores, self._method), shard_scores)
        return list(map(self._apply_score, candidates, scores))

    def _apply_score(self, candidate: PartitionModel, score: CandidateScore) -> _ScoredCandidate:
        assert score.statistics is not None
        next_state, loss, method_scores = self._method.update_state(candidate.state, score.statistics)
        # Only centers that the method moves, and that alone define their clusters, can restart at a point.
        can_restart = next_state is not candidate.state and not next_state.components
        if (empty_clusters := np.flatnonzero((score.fitted_weights == 0) & can_restart)).size:
            next_state.centers[empty_clusters[0]] = score.farthest_point[1]
        with np.errstate(over="ignore"):
            cost = float(score.cost * np.float64(candidate.scaling.unit) ** self._method.cost_power)
        partition = dataclasses.replace(
            candidate,
            sizes=score.sizes,
            shares=score.histogram.sum(axis=1) / score.histogram.sum(),
            distance_quantiles=list(
                map(
                    compute_quantiles_from_histogram, candidate.distance_quantiles, score.histogram, score.max_distances
                )
            ),
            cost=cost,
            scores=method_scores or {},
        )
        return _ScoredCandidate(partition, score.cost if loss is None else loss, next_state, bool(empty_clusters.size))
