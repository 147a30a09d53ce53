"""The rows of each partition, and columns of any type encoded as integers."""

import itertools

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import IntArray
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.preprocessing.collations import apply_collation, get_collation
from duckdb_cluster.preprocessing.features import to_numpy
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Column, Source
from duckdb_cluster.quoting import quote_literal


def _create_ungroupable_error(column: Column) -> ClusterError:
    return ClusterError(
        f"cannot group by {quote_literal(column.name)}, whose type is {column.sql_type[:60]}",
        hint="Cast it to VARCHAR",
        column=column.name,
    )


def normalize_intervals(intervals: pa.Array) -> pa.Array:
    """Return texts that are equal where SQL's intervals are: a month equals 30 days, and a day 24 hours."""
    encoded = intervals.dictionary_encode()
    parts = encoded.dictionary.to_pylist()
    lengths = [str((30 * months + days) * 86_400 * 10**9 + nanoseconds) for months, days, nanoseconds in parts]
    return pa.array(lengths, pa.string()).take(encoded.indices)


def encode_values(source: Source, column: Column) -> IntArray:
    """Return a code from 0 for each distinct value, in order of first occurrence. NULL is -1."""
    if column.sql_type == "TIME WITH TIME ZONE":  # Arrow drops the offset
        raise _create_ungroupable_error(column)
    values = source.get_values(column).combine_chunks()
    if pa.types.is_interval(values.type):
        values = normalize_intervals(values)
    if collation := get_collation(column.sql_type):
        encoded = values.dictionary_encode()
        keys = [apply_collation(text, collation) for text in encoded.dictionary.to_pylist()]
        values = pa.array(keys, pa.string()).take(encoded.indices)
    if pa.types.is_dictionary(values.type):
        values = values.indices
    if pa.types.is_floating(values.type):  # Arrow distinguishes 0 from -0 and NaN payloads; SQL does not
        numbers = to_numpy(values) + 0.0
        data = pa.py_buffer(np.where(np.isnan(numbers), np.nan, numbers))
        values = pa.Array.from_buffers(values.type, len(values), [values.is_valid().buffers()[1], data])
    try:
        return np.nan_to_num(to_numpy(values.dictionary_encode().indices), nan=-1).astype(np.intp)
    except pa.ArrowNotImplementedError:
        raise _create_ungroupable_error(column) from None


def partition_rows(source: Source, options: PreprocessingOptions) -> list[IntArray]:
    """Return each partition's ascending row indices, with the partitions in order of first occurrence."""
    if not options.partition_by:
        return [np.arange(source.row_count)]
    key_codes = [encode_values(source, source.find_column(name, "partition_by")) for name in options.partition_by]
    # numpy sorts 16-bit integers by radix.
    order = np.lexsort([codes.astype(np.int16) if codes.max() < 2**15 else codes for codes in key_codes])
    boundaries = np.flatnonzero(np.any([np.diff(codes[order]) for codes in key_codes], axis=0)) + 1
    offsets = [0, *boundaries.tolist(), source.row_count]
    return sorted((order[start:stop] for start, stop in itertools.pairwise(offsets)), key=lambda rows: rows[0])


def validate_returned_partitions(source: Source, options: PreprocessingOptions, label: Column | None = None) -> None:
    """Validate `partition_by` for a macro that returns the partition columns, which it selects by these exact names."""
    names = options.partition_by or ()
    for name in names:
        column = source.find_column(name, "partition_by")
        is_renamed = column.name.lower() != name.lower()
        if is_renamed or column == label:
            new_name = column.name if is_renamed else name + "_1"
            argument = Argument("partition_by", [new_name if other == name else other for other in names])
            raise ClusterError(
                f"partition_by names {quote_literal(name)}, which is the label or another result column",
                hint=t"A fit renames its source's column of that name, as in {argument}",
                parameter="partition_by",
                column=name,
            )
