"""Reads the table of `distances`, and the source's `key` column that it refers to."""

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.indexing import compute_offsets
from duckdb_cluster.distances.precomputed import DistanceGraph
from duckdb_cluster.errors import ClusterError, format_values
from duckdb_cluster.preprocessing.features import to_numpy
from duckdb_cluster.preprocessing.source import Column, Source
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.runtime.execution import raise_if_cancelled, report_progress
from duckdb_cluster.runtime.limits import validate_memory_size

# The columns of cluster_distances with a key.
_NAMED_COLUMNS = ("key_a", "key_b", "distance")
_BYTES_PER_PAIR = 160
# The relative difference up to which two distances of one pair agree.
_REPEAT_TOLERANCE = 1e-6
_MAX_DISTANCE = 1e150


def _create_pairs_error(reason: str, hint: str) -> ClusterError:
    return ClusterError(reason, hint=hint, parameter="distances")


def _decode_dictionary(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _select_pair_columns(pairs: pa.StructArray) -> list[pa.Array]:
    columns = {name.lower(): column for name, column in zip(pairs.type.names, pairs.flatten())}
    if all(name in columns for name in _NAMED_COLUMNS):
        return [columns[name] for name in _NAMED_COLUMNS]
    if len(columns) != 3:
        raise _create_pairs_error(
            f"distances must name a table of three columns (key, key, distance), not of {format_values(columns)}",
            "Select those three, or name them key_a, key_b and distance",
        )
    return list(columns.values())


def _read_source_keys(source: Source, column: Column) -> pa.Array:
    keys = _decode_dictionary(source.get_values(column).combine_chunks())
    if keys.null_count or pa.types.is_nested(keys.type) or pa.types.is_interval(keys.type):
        raise ClusterError(
            f"the key {quote_literal(column.name)} "
            + ("holds NULL" if keys.null_count else f"has the type {column.sql_type[:60]}"),
            hint="Give every row a number or a text as its key",
            parameter="key",
            column=column.name,
        )
    return keys


def _find_key_indices(values: pa.Array, keys: pa.Array, column: Column) -> IntArray:
    import pyarrow.compute  # slow to import

    try:
        values = _decode_dictionary(values).cast(keys.type)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        raise _create_pairs_error(
            f"the keys in distances are not values of {quote_literal(column.name)}, which is {column.sql_type[:60]}",
            "Cast them to that type",
        ) from None
    indices = pyarrow.compute.index_in(values, keys)
    if indices.null_count:
        unknown = values.filter(indices.is_null()).unique().sort()
        raise _create_pairs_error(
            f"distances has keys that are not in {quote_literal(column.name)}: "
            + format_values(unknown[:6].to_pylist())
            + (f" and {len(unknown) - 6:,} more" if len(unknown) > 6 else ""),
            "Remove their pairs, or add their rows",
        )
    return to_numpy(indices).astype(np.intp)


def _read_lengths(values: pa.Array) -> FloatArray:
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)):
        raise _create_pairs_error("the third column of distances must hold numbers", "Cast it to DOUBLE")
    return to_numpy(values.cast(pa.float64(), safe=False))


def read_distance_graph(source: Source, key_name: str, pairs: pa.StructArray) -> tuple[DistanceGraph, IntArray]:
    """Return the graph over the sorted distinct keys, and each row's key index. A pair may be listed in both orders."""
    report_progress("reading distances")
    column = source.find_column(key_name, "key")
    row_keys = _read_source_keys(source, column)
    keys = row_keys.unique().sort()
    validate_memory_size(
        _BYTES_PER_PAIR * len(pairs), f"a table of {len(pairs):,} distances", "List fewer pairs", "distances"
    )
    first_column, second_column, length_column = _select_pair_columns(pairs)
    first, second = _find_key_indices(first_column, keys, column), _find_key_indices(second_column, keys, column)
    lengths, key_count = _read_lengths(length_column), len(keys)

    def format_key(index: int) -> str:
        return quote_literal(keys[index].as_py())[:100]

    if (invalid := np.flatnonzero(~((lengths >= 0) & (lengths <= _MAX_DISTANCE)))).size:
        row = invalid[0]
        raise _create_pairs_error(
            f"the distance between {format_key(first[row])} and {format_key(second[row])} is "
            f"{quote_literal(length_column[row].as_py())}, and must be from 0 to {_MAX_DISTANCE:g}",
            "Correct or remove that pair",
        )

    diagonal = np.arange(key_count) * (key_count + 1)
    codes = np.concatenate([diagonal, first * key_count + second, second * key_count + first])
    raise_if_cancelled()
    order = codes.argsort()
    raise_if_cancelled()
    codes, lengths = codes[order], np.concatenate([np.zeros(key_count), lengths, lengths])[order]
    starts = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
    minima, maxima = np.minimum.reduceat(lengths, starts), np.maximum.reduceat(lengths, starts)
    sources, targets = np.divmod(codes[starts], key_count)
    # A formula's rounding can leave a key slightly apart from itself, as acos(1 - 1e-16) does.
    scales = np.where(sources == targets, maxima.max(), maxima)
    if (conflicts := np.flatnonzero(maxima - minima > _REPEAT_TOLERANCE * scales)).size:
        edge = conflicts[0]
        raise _create_pairs_error(
            f"the distance between {format_key(sources[edge])} and {format_key(targets[edge])} is both "
            f"{minima[edge]:g} and {maxima[edge]:g}",
            "Keep one value for each pair, such as the mean of both directions, and 0 from a key to itself",
        )
    graph = DistanceGraph(compute_offsets(np.bincount(sources)), targets, minima, format_key)
    return graph, _find_key_indices(row_keys, keys, column)
