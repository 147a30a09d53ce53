"""Feature values as a row-major float64 matrix, and the summary that one pass over it gives."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.metrics import Metric
from duckdb_cluster.kernels.rows import compute_column_ranges, transpose_columns
from duckdb_cluster.kernels.tiles import allocate_aligned
from duckdb_cluster.preprocessing.features import Feature
from duckdb_cluster.runtime.execution import MEMORY_COST, get_context, map_blocks, parallel_map
from duckdb_cluster.runtime.limits import validate_feature_memory

# The relative range up to which a column is rounding noise: 16 units in the last place of a double, or 4 of a float.
_DOUBLE_NOISE, _FLOAT_NOISE = 2.0**-48, 2.0**-21
_MAX_FLOAT_NOISE_MAGNITUDE = 1024
_MAX_CANCELLATION_RESIDUE = 2.0**-40


def is_varying(minima: FloatArray, maxima: FloatArray) -> BoolArray:
    """Return whether each column's range exceeds rounding error, such as that of shares that sum to 1."""
    return np.array(list(map(_is_range_varying, minima.tolist(), maxima.tolist())), bool)


def _is_range_varying(minimum: float, maximum: float) -> bool:
    magnitude = max(-minimum, maximum)
    is_suspect = maximum - minimum <= _FLOAT_NOISE * magnitude or magnitude <= _MAX_CANCELLATION_RESIDUE
    return minimum < maximum and not (is_suspect and _is_rounding_noise(np.array([minimum, maximum])))


def _is_rounding_noise(bounds: FloatArray) -> bool:
    magnitude, value_range = np.abs(bounds).max(), bounds[1] - bounds[0]
    if (bounds % 1 == 0).all():  # large integers are exact
        return False
    if magnitude < _MAX_FLOAT_NOISE_MAGNITUDE and (bounds.astype(np.float32) == bounds).all():
        # Cancellation, as in 1 - (a + b + c), leaves small multiples of a power of two on either side of 0.
        is_residue = bounds[0] <= 0 <= bounds[1] and (np.frexp(bounds)[0] * 16 % 1 == 0).all()
        return bool(is_residue or value_range <= _FLOAT_NOISE * magnitude)
    return bool(value_range <= _DOUBLE_NOISE * magnitude)


class MatrixSummary(NamedTuple):
    # (d,) Each column's extremes, which are inf and -inf if it has no value.
    minima: FloatArray
    maxima: FloatArray
    # (n,) The number of missing values in each row.
    missing_counts: IntArray
    incomplete_count: int


def _summarize_block(values: FloatArray, start: int, stop: int, missing_counts: IntArray) -> MatrixSummary:
    minima, maxima = np.empty(values.shape[1]), np.empty(values.shape[1])
    incomplete_count = compute_column_ranges(values, start, stop, minima, maxima, missing_counts)
    return MatrixSummary(minima, maxima, missing_counts, incomplete_count)


def _merge_summaries(first: MatrixSummary, second: MatrixSummary) -> MatrixSummary:
    return MatrixSummary(
        np.minimum(first.minima, second.minima),
        np.maximum(first.maxima, second.maxima),
        first.missing_counts,
        first.incomplete_count + second.incomplete_count,
    )


def summarize_matrix(values: FloatArray) -> MatrixSummary:
    """Return the summary of `values`, and overwrite its infinities with NaN."""
    missing_counts = np.empty(len(values), np.int32)
    summaries = map_blocks(
        lambda start, stop: _summarize_block(values, start, stop, missing_counts),
        len(values),
        MEMORY_COST * values.shape[1],
    )
    return functools.reduce(_merge_summaries, summaries)


def read_feature_matrix(
    features: Sequence[Feature], columns: Sequence[pa.ChunkedArray], metric: Metric
) -> tuple[FloatArray, MatrixSummary]:
    """Read each of `columns` by its feature. All columns must have the same chunk boundaries."""
    column_offsets = [0, *itertools.accumulate(feature.width for feature in features)]
    row_offsets = [0, *itertools.accumulate(map(len, columns[0].chunks))]
    row_count, width = row_offsets[-1], column_offsets[-1]
    validate_feature_memory(8 * row_count * width, row_count, get_context().memory_limit)
    values, missing_counts = allocate_aligned(row_count, width), np.empty(row_count, np.int32)
    embedding_indices = [index for index, feature in enumerate(features) if feature.kind == "embedding"]
    scalar_indices = [index for index, feature in enumerate(features) if feature.kind != "embedding"]
    scalar_offsets = np.array([column_offsets[index] for index in scalar_indices], np.intp)

    def read_chunk(chunk_index: int) -> MatrixSummary:
        start, stop = row_offsets[chunk_index : chunk_index + 2]
        block = values[start:stop]
        # Padded, because a stride that is a power of two would map all columns to the same cache sets.
        column_major = np.empty((len(scalar_indices), len(block) + 8))
        for buffer, index in zip(column_major[:, : len(block)], scalar_indices):
            buffer[:] = features[index].read(columns[index].chunk(chunk_index))
        transpose_columns(column_major, scalar_offsets, block)
        for index in embedding_indices:
            elements = slice(*column_offsets[index : index + 2])
            block[:, elements] = features[index].read(columns[index].chunk(chunk_index))
        if metric.is_binary:
            block[:] = np.where(np.isfinite(block), block != 0, np.nan)
        return _summarize_block(values, start, stop, missing_counts)

    summaries = parallel_map(read_chunk, range(len(row_offsets) - 1), "reading")
    return values, functools.reduce(_merge_summaries, summaries) if summaries else summarize_matrix(values)
