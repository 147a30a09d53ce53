"""Reads a labeled table's variables in the source's units, with each partition's rows in a canonical order."""

import itertools
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.indexing import take_rows
from duckdb_cluster.distances.metrics import METRICS
from duckdb_cluster.functions.membership import Membership
from duckdb_cluster.preprocessing.deduplication import find_distinct_rows
from duckdb_cluster.preprocessing.features import Feature
from duckdb_cluster.preprocessing.labels import validate_label_count
from duckdb_cluster.preprocessing.matrix import MatrixSummary, read_feature_matrix, summarize_matrix
from duckdb_cluster.preprocessing.source import Column, Source

MAX_DESCRIBED_CLUSTERS = 100
# The number of clusters in all partitions together.
MAX_DESCRIBED_GROUPS = 10_000


class LabeledPartition(NamedTuple):
    """One partition's rows of positive weight, sorted by label, then by their values and weight."""

    # (k,) Each cluster's index in `Membership.groups`.
    group_indices: IntArray
    # (n,) Each row's index in the source, its label from 0 to k - 1, and its weight.
    rows: IntArray
    labels: IntArray
    weights: FloatArray

    def get_cluster_slices(self) -> list[slice]:
        offsets = self.labels.searchsorted(np.arange(len(self.group_indices) + 1)).tolist()
        return list(itertools.starmap(slice, itertools.pairwise(offsets)))

    def sample_rows(self, max_row_count: int, seed: int) -> LabeledPartition:
        """Return a sample that is stratified by cluster, and weighted so that each cluster keeps its total weight."""
        if len(self.rows) <= max_row_count:
            return self
        generator, quota = np.random.default_rng(seed), max_row_count // len(self.group_indices)
        indices, weights = [], []
        for members in self.get_cluster_slices():
            size = members.stop - members.start
            chosen = members.start + np.sort(generator.choice(size, min(size, quota), replace=False))
            indices.append(chosen)
            weights.append(self.weights[chosen] * (self.weights[members].sum() / self.weights[chosen].sum()))
        sample = np.concatenate(indices)
        return LabeledPartition(self.group_indices, self.rows[sample], self.labels[sample], np.concatenate(weights))


class LabeledVariables(NamedTuple):
    # Sorted by name, so that the source's column order changes no result.
    columns: list[Column]
    features: list[Feature]
    # (source rows, variables)
    values: FloatArray
    summary: MatrixSummary
    partitions: list[LabeledPartition]


def _validate_cluster_counts(membership: Membership) -> None:
    groups = membership.groups
    counts = np.bincount(groups.partition_indices[membership.is_labeled[groups.first_rows]], minlength=1)
    validate_label_count(int(counts.max()), MAX_DESCRIBED_CLUSTERS, membership.options)
    validate_label_count(int(counts.sum()), MAX_DESCRIBED_GROUPS, membership.options, " in all partitions together")


def _sort_partition(membership: Membership, values: FloatArray, rows: IntArray) -> LabeledPartition:
    """The order depends on nothing but these rows, so other partitions and omitted rows change no result."""
    values = values if len(rows) == len(values) else take_rows(values, rows)
    point_indices = find_distinct_rows(
        values, summarize_matrix(values), None, np.zeros(len(rows), np.uint64)
    ).point_indices
    keys = membership.groups.group_indices[rows] * len(rows) + point_indices
    order = np.argsort(keys)
    if membership.options.weight is not None and not np.diff(keys[order]).all():
        order = np.lexsort((membership.weights[rows], keys))
    rows = rows[order]
    groups = membership.groups.group_indices[rows]
    is_first = np.diff(groups, prepend=-1) > 0
    return LabeledPartition(groups[is_first], rows, is_first.cumsum() - 1, membership.weights[rows])


def read_labeled_variables(
    source: Source, membership: Membership, variables: dict[Column, Feature], is_included: BoolArray
) -> LabeledVariables:
    """Read `variables`, and group the rows where `is_included`. Sums over these rows do not depend on the row order."""
    _validate_cluster_counts(membership)
    columns = sorted(variables, key=lambda column: variables[column].name)
    features = [variables[column] for column in columns]
    values, summary = read_feature_matrix(features, list(map(source.get_values, columns)), METRICS["gower"])
    rows = np.flatnonzero(is_included & (membership.weights > 0))
    partition_indices = membership.groups.partition_indices[membership.groups.group_indices[rows]]
    row_lists = np.split(rows[np.argsort(partition_indices, kind="stable")], np.bincount(partition_indices).cumsum())
    partitions = [_sort_partition(membership, values, members) for members in row_lists if len(members)]
    return LabeledVariables(columns, features, values, summary, partitions)
