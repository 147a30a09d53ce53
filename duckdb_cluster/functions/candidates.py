"""The candidates of cluster_auto: a sample of one partition, and the methods and transforms to fit to it."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.evaluation.structure import (
    MAX_RATING_VALUES,
    are_columns_dependent,
    create_continuous_points,
    encode_columns,
    find_neighbors,
)
from duckdb_cluster.methods.auto import AutoMethod
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.registry import METHODS, create_method
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.matrix import summarize_matrix
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData, Preprocessor
from duckdb_cluster.preprocessing.transforms import ValueTransform

SAMPLE_SIZE = 1000
# Limits on cost.
_MAX_MIXTURE_COLUMNS, _MAX_QUADRATIC_POINTS, _MAX_INDEXED_COLUMNS = 50, 20_000, 3
_KMEANS_RESTARTS = 16


class Candidate(NamedTuple):
    method: ClusteringMethod
    options: PreprocessingOptions

    def preprocess(self, table: FeatureTable, rows: IntArray) -> PreprocessedData:
        """Preprocess a partition of a table that was read under a metric which selects the same features."""
        table = dataclasses.replace(table, metric=self.method.get_metric())
        if (preprocessed := Preprocessor(table, self.options).preprocess(rows)) is None:
            raise ClusterError(f"no row is complete enough for {self.method.name}")
        return preprocessed


class Search(NamedTuple):
    """One method under one transform, to be fitted for each k."""

    candidate: Candidate
    sample: FeatureTable
    # The sample as `create_continuous_points` returns it under the same transform, and `find_neighbors` of that.
    points: FloatArray
    neighbors: IntArray
    # Whether its fits may serve as slices of a continuum. Other searches are only asked for natural groups.
    can_slice: bool
    has_dependent_columns: bool


def _draw_sample(table: FeatureTable, preprocessed: PreprocessedData, seed: int) -> FeatureTable:
    """Return an unweighted systematic sample of the fitted rows, drawn from their canonical order."""
    cumulative_weights = preprocessed.dataset.weights.cumsum()
    row_count = total = cumulative_weights[-1]
    if preprocessed.observation_weight is None and preprocessed.row_weights is not None:
        row_count = total**2 / np.square(preprocessed.row_weights).sum()  # Kish's effective sample size
    size = min(max(round(row_count), 1), SAMPLE_SIZE)
    positions = (np.arange(size) + np.random.default_rng(seed).uniform(0.01, 0.99)) * total / size
    rows = preprocessed.representative_rows[cumulative_weights.searchsorted(positions)]
    values = table.values[rows]
    return FeatureTable(
        table.features, table.metric, values, summarize_matrix(values), None, table.row_hashes[rows], [np.arange(size)]
    )


def _list_methods(
    preprocessed: PreprocessedData, auto: AutoMethod, is_complete: bool
) -> list[tuple[ClusteringMethod, bool]]:
    """Return each applicable method with its `can_slice`. The first one applies to any dataset."""
    metric, (point_count, column_count) = preprocessed.scaling.metric, preprocessed.dataset.points.shape
    is_small = point_count <= _MAX_QUADRATIC_POINTS
    slicing: list[dict[str, Any]] = [{"method": "kmedoids"}]
    others: list[dict[str, Any]] = []
    if metric.name in METHODS["kmeans"].metrics:
        slicing = [{"method": "kmeans", "restarts": _KMEANS_RESTARTS}]
    elif metric.name == "gower":
        slicing.append({"method": "latent_class"})
        if auto.metric is None and is_complete:  # with missing values, kprototypes may refuse what Gower accepts
            slicing.append({"method": "kprototypes", "metric": None})
    if metric.name == "euclidean":
        others += [{"method": "kmedoids", "metric": auto.metric}] + [{"method": "ward"}] * is_small
        if column_count <= _MAX_MIXTURE_COLUMNS:
            others += [
                {"method": "gaussian_mixture", "covariance": "tied", "start": start} for start in ("kmeans", "whitened")
            ]
    # A density method finds its own k, which on all rows may differ from that on a sample.
    keeps_k = auto.k is None or preprocessed.dataset.weights.sum() <= SAMPLE_SIZE
    is_continuous = not (metric.accepts_categories or metric.is_binary)
    if keeps_k and is_continuous and (is_small or column_count <= _MAX_INDEXED_COLUMNS):
        others.append({"method": "hdbscan"})
    shared = {"metric": metric.name, "p": auto.p, "seed": auto.seed}
    return [(create_method(shared | arguments), arguments in slicing) for arguments in slicing + others]


def _encode_sample(sample: FeatureTable, preprocessed: PreprocessedData) -> list[FloatArray]:
    """Return the sample's scaled columns in the order of their names, which the source's order does not change."""
    points, columns = preprocessed.scaling.transform(sample.values), preprocessed.dataset.columns
    if columns is None or len(columns.names) != points.shape[1]:  # projected coordinates
        return encode_columns(points, np.zeros(points.shape[1], bool))
    order = np.argsort(columns.names, kind="stable")
    is_category = (np.array(columns.kinds) == "category") | sample.metric.is_categorical
    return encode_columns(points[:, order], is_category[order])


def _try_transform(sample: FeatureTable, candidate: Candidate, transform: str) -> PreprocessedData | None:
    """Return the preprocessed sample, or None if `transform` changes no column or does not suit the values."""
    with contextlib.suppress(ClusterError):  # no feature is a number
        options = dataclasses.replace(candidate.options, transform=transform)
        data = candidate._replace(options=options).preprocess(sample, sample.partitions[0])
        columns = [sample.values[:, item.column] for item in (data.scaling.value_transform or ValueTransform()).columns]
        if transform == "log" and (
            any((column < 0).any() for column in columns)
            or all(len(np.unique(column[~np.isnan(column)])) <= MAX_RATING_VALUES for column in columns)
        ):
            return None
        return data if columns else None
    return None


def plan_searches(
    table: FeatureTable, preprocessed: PreprocessedData, auto: AutoMethod, options: PreprocessingOptions
) -> list[Search]:
    """Return the searches for one partition. The first one applies to any dataset."""
    sample, rng = _draw_sample(table, preprocessed, auto.seed), np.random.default_rng(auto.seed)
    methods = _list_methods(preprocessed, auto, not table.summary.incomplete_count)
    blocks = _encode_sample(sample, preprocessed)
    # Each has its options, its encoded columns, and whether it may slice a continuum.
    variants = [(options, blocks, True)]
    if options.transform is None and options.scale != "none" and sample.metric.default_scale != "none":
        default = Candidate(methods[0][0], options)
        if data := _try_transform(sample, default, "auto"):
            blocks = _encode_sample(sample, data)
            variants.append((dataclasses.replace(options, transform="auto"), blocks, True))
        # Logarithms equalize the spreads of groups whose values vary in proportion to their size.
        if sample.metric.name == "euclidean" and (data := _try_transform(sample, default, "log")):
            variants.append((dataclasses.replace(options, transform="log"), _encode_sample(sample, data), False))
    searches, is_dependent = [], are_columns_dependent(blocks, rng)
    for variant_options, variant_blocks, is_sliced in variants:
        neighbors = find_neighbors(points := create_continuous_points(variant_blocks, rng))
        searches += [
            Search(Candidate(method, variant_options), sample, points, neighbors, is_sliced and can_slice, is_dependent)
            for method, can_slice in methods
        ]
    return searches
