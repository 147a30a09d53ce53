"""A label column of any type, and the result columns of the fit that made it."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.preprocessing.features import get_type_family, to_numpy
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.partitions import encode_values, normalize_intervals, validate_returned_partitions
from duckdb_cluster.preprocessing.result_columns import DENSITY_RESULT_COLUMNS, get_name_variants
from duckdb_cluster.preprocessing.source import Column, Source
from duckdb_cluster.preprocessing.weights import read_weight_column
from duckdb_cluster.quoting import quote_literal


def find_first_rows(codes: IntArray) -> IntArray:
    """Return the index of the first row with each code from 0, followed by that of the code -1."""
    first_rows = np.zeros(codes.max() + 2, np.intp)
    first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
    return first_rows


def encode_labels(source: Source, column: Column) -> IntArray:
    """Return a code from 0 for each row's label, or -1 for NULL. Codes follow the values' order, not the rows'."""
    if not source.row_count:
        return np.empty(0, np.intp)
    values = source.get_values(column).combine_chunks()
    values = normalize_intervals(values) if pa.types.is_interval(values.type) else values
    if pa.types.is_nested(values.type):  # Arrow cannot sort all of these
        texts = np.array(["" if value is None else repr(value) for value in values.to_pylist()] + [""], object)
        return np.unique(texts, return_inverse=True)[1][:-1] - 1
    codes = encode_values(source, column)
    labels = (values.indices if pa.types.is_dictionary(values.type) else values).take(find_first_rows(codes)[:-1])
    import pyarrow.compute  # slow to import

    ranks = np.argsort(np.from_dlpack(pyarrow.compute.sort_indices(labels))) if len(labels) else codes[:0]
    return np.append(ranks, -1)[codes]


def has_column(source: Source, name: str) -> bool:
    return any(column.name.lower() == name for column in source.columns)


def find_label_column(source: Source, options: PreprocessingOptions) -> Column:
    if options.label is None:
        raise ClusterError("label must name the column that holds the clusters, not NULL", parameter="label")
    if options.label == "cluster" and not has_column(source, "cluster"):
        raise ClusterError(
            "there is no column 'cluster'",
            hint=t"Pass a fit's result, or name the labels in {Argument('label')}",
            parameter="label",
        )
    label = source.find_column(options.label, "label", prefer_result=True)
    validate_returned_partitions(source, options, label)
    return label


def validate_label_count(count: int, limit: int, options: PreprocessingOptions, scope: str = "") -> None:
    if count > limit:
        raise ClusterError(
            f"{quote_literal(options.label)} has {count:,} different labels{scope}, and the limit is {limit:,}",
            hint=t"Name the column of clusters in {Argument('label')}, or filter the rows",
            parameter="label",
            column=options.label,
        )


def _find_result(source: Source, label: Column | None) -> dict[str, Column]:
    """Return one result's columns by their original names: that which `label` belongs to, or else the latest."""
    results: list[dict[str, Column]] = [{}]
    for column in source.columns:
        if column.is_result:
            name = min(get_name_variants(column.name), key=len)
            if name == "cluster" and name in results[-1]:
                results.append({})
            results[-1].setdefault(name, column)
    return next((result for result in results if label and result.get("cluster") == label), results[0])


def apply_result_weight(source: Source, options: PreprocessingOptions, label: Column | None) -> PreprocessingOptions:
    """Default `weight` to a weighted fit's row_weight, or to the source column that it copies, which is no variable."""
    row_weight = _find_result(source, label).get("row_weight")
    if options.weight is not None or row_weight is None or not source.row_count:
        return options
    weights = read_weight_column(source, row_weight.name)
    for column in source.columns:
        if column.is_result or not source.has_values(column) or get_type_family(column.sql_type) != "number":
            continue
        chunks = source.get_values(column).chunks
        is_equal_at_start = np.allclose(
            to_numpy(chunks[0][:64]), weights[: min(len(chunks[0]), 64)], rtol=1e-15, atol=0
        )
        if is_equal_at_start and np.allclose(np.concatenate(list(map(to_numpy, chunks))), weights, rtol=1e-15, atol=0):
            return dataclasses.replace(options, weight=column.name)
    return dataclasses.replace(options, weight=row_weight.name)


class FitColumns(NamedTuple):
    """The columns of a fit's result that a table still has."""

    clusters: IntArray | None = None
    is_medoid: BoolArray | None = None
    distances: FloatArray | None = None
    silhouettes: FloatArray | None = None


def read_fit_columns(source: Source, label: Column | None) -> FitColumns:
    if not source.row_count:
        return FitColumns()
    result = _find_result(source, label)

    def read_numbers(name: str) -> FloatArray | None:
        return _read_numbers(source, result[name]) if name in result else None

    medoid_flags = read_numbers("is_medoid")
    return FitColumns(
        encode_labels(source, result["cluster"]) if "cluster" in result else None,
        None if medoid_flags is None else medoid_flags == 1,
        read_numbers("distance"),
        read_numbers("silhouette"),
    )


def _read_numbers(source: Source, column: Column) -> FloatArray:
    return np.concatenate(list(map(to_numpy, source.get_values(column).chunks)), dtype=float)


def find_noise_rows(source: Source, options: PreprocessingOptions, label: Column) -> BoolArray:
    """Return the rows whose label is `options.noise`, or else 0 if the labels are those of a density result.

    Such a result has no distance for its noise or, without that column, has a density method's own columns.
    """
    is_number, no_rows = get_type_family(label.sql_type) == "number", np.zeros(source.row_count, bool)
    if options.noise is not None and not is_number:
        raise ClusterError(
            t"{Argument('noise', options.noise)} needs numeric labels, and {quote_literal(label.name)} is "
            t"{label.sql_type[:60]}",
            hint="Replace the label of noise by NULL instead",
            parameter="noise",
            column=label.name,
        )
    if not source.row_count:
        return no_rows
    if options.noise is not None:
        return _read_numbers(source, label) == options.noise
    result = _find_result(source, label)
    if result.get("cluster") != label or not is_number or np.fmin.reduce(labels := _read_numbers(source, label)) != 0:
        return no_rows
    if "distance" in result:
        is_density_result = np.isnan(_read_numbers(source, result["distance"])[labels == 0]).all()
    else:
        is_density_result = any(result.keys() >= names.keys() for names in DENSITY_RESULT_COLUMNS)
    return labels == 0 if is_density_result else no_rows


def remove_noise_label(labels: IntArray, is_noise: BoolArray) -> IntArray:
    """Return the codes of `encode_labels` with -1 for noise, and without a gap in the others."""
    return np.where(is_noise, -1, labels - (labels > labels[is_noise.argmax()])) if is_noise.any() else labels


def rank_keys(keys: IntArray, key_count: int) -> tuple[IntArray, IntArray]:
    """Return the distinct keys in range(key_count), sorted, and each key's index among them."""
    if key_count > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    is_present = np.bincount(keys, minlength=key_count) > 0
    return np.flatnonzero(is_present), (is_present.cumsum() - 1)[keys]


class LabelGroups(NamedTuple):
    """The rows grouped by partition and label, in that order. A partition's unlabeled rows form its first group."""

    # For each row.
    group_indices: IntArray
    # For each group.
    partition_indices: IntArray
    first_rows: IntArray


def find_label_groups(partitions: list[IntArray], labels: IntArray) -> LabelGroups:
    keys, key_stride = labels + 1, int(labels.max()) + 2
    if len(partitions) > 1:
        keys[np.concatenate(partitions)] += np.repeat(
            np.arange(len(partitions)) * key_stride, list(map(len, partitions))
        )
    distinct_keys, group_indices = rank_keys(keys, len(partitions) * key_stride)
    return LabelGroups(group_indices, distinct_keys // key_stride, find_first_rows(group_indices)[:-1])


def match_fit_to_labels(fit: FitColumns, label: Column, labels: IntArray, groups: LabelGroups) -> FitColumns:
    """Return the fit's columns if the labels are its clusters under any names, and none of them otherwise."""
    is_labeled = labels >= 0
    if (
        fit.clusters is not None
        and (fit.clusters != fit.clusters[groups.first_rows][groups.group_indices])[is_labeled].any()
    ):
        return FitColumns()
    if fit.is_medoid is not None:
        medoid_count = np.bincount(groups.group_indices[fit.is_medoid & is_labeled], minlength=1).max()
        if medoid_count > 1:
            raise ClusterError(
                f"one value of {quote_literal(label.name)} has {medoid_count:,} medoids, "
                "as after a fit for each partition",
                hint=t"Pass the fit's {Argument('partition_by', [...])}. If you merged or repeated rows yourself, "
                t"leave out the column is_medoid",
                column=label.name,
            )
    return fit
