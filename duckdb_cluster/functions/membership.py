"""Reads each row's partition, label and weight, for the functions that describe clusters in the source's units."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.preprocessing.labels import (
    FitColumns,
    LabelGroups,
    apply_result_weight,
    encode_labels,
    find_label_column,
    find_label_groups,
    find_noise_rows,
    match_fit_to_labels,
    read_fit_columns,
    remove_noise_label,
)
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.partitions import partition_rows
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.preprocessing.weights import normalize_weights, read_weights


class Membership(NamedTuple):
    # With `weight` defaulted to that of a weighted fit.
    options: PreprocessingOptions
    groups: LabelGroups
    # For each row. Noise is not labeled. Weights are normalized within each partition.
    is_labeled: BoolArray
    weights: FloatArray
    fit: FitColumns

    def find_medoid_rows(self) -> IntArray:
        """Return the index of each group's medoid row, or -1."""
        medoid_rows = np.full(len(self.groups.first_rows), -1)
        if self.fit.is_medoid is not None:
            rows = np.flatnonzero(self.fit.is_medoid & self.is_labeled)
            medoid_rows[self.groups.group_indices[rows]] = rows
        return medoid_rows

    def get_label_columns(self, group_indices: IntArray | slice = slice(None)) -> ResultColumns:
        """Return the columns by which the macro finds each group's label and partition."""
        return {
            "partition_index": self.groups.partition_indices[group_indices],
            "label_row": self.groups.first_rows[group_indices],
        }


def _read_normalized_weights(source: Source, options: PreprocessingOptions, partitions: list[IntArray]) -> FloatArray:
    if (weights := read_weights(source, options)) is None:
        return np.ones(source.row_count)
    for rows in partitions:
        if (own_weights := weights[rows]).any():
            weights[rows] = normalize_weights(own_weights, np.sort(own_weights[own_weights > 0]))
    return weights


def read_membership(source: Source, options: PreprocessingOptions) -> Membership | None:
    """Return None for an empty source, after validating the column names."""
    label = find_label_column(source, options)
    for parameter in "columns", "exclude", "partition_by", "ordinal":
        for name in getattr(options, parameter) or ():
            source.find_column(name, parameter)
    if not source.row_count:
        return None
    options = apply_result_weight(source, options, label)
    labels, partitions = encode_labels(source, label), partition_rows(source, options)
    groups = find_label_groups(partitions, labels)
    labels = remove_noise_label(labels, find_noise_rows(source, options, label))  # noise stays a group of its own
    fit = match_fit_to_labels(read_fit_columns(source, label), label, labels, groups)
    return Membership(options, groups, labels >= 0, _read_normalized_weights(source, options, partitions), fit)
