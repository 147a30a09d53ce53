"""Collects the rows for a model: all of them while they fit in memory, and otherwise a sample."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import IntArray
from duckdb_cluster.errors import ClusterError, format_size
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.registry import create_method
from duckdb_cluster.models.column_matching import (
    create_empty_source,
    find_model_columns,
    get_fit_column_names,
    is_list_type,
    validate_ambiguous_columns,
)
from duckdb_cluster.models.model import ClusterModel, PartitionKey
from duckdb_cluster.models.partition_keys import encode_partition_keys
from duckdb_cluster.models.sampling import Sampler
from duckdb_cluster.parameters import DEFAULT_K
from duckdb_cluster.preprocessing.collations import add_collations, apply_collation
from duckdb_cluster.preprocessing.collector import BatchCollector, Chunk, parse_struct_type, select_fields
from duckdb_cluster.preprocessing.features import get_list_lengths, to_numpy
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.runtime.execution import ExecutionContext
from duckdb_cluster.runtime.limits import get_feature_memory_limit

MAX_SAMPLE_ROWS = 1_000_000
# The ratio of the memory limit to a sample's size. A fit needs about four times its rows, and the sampler twice.
_LIMIT_TO_SAMPLE_RATIO = 8
_MIN_SAMPLE_ROWS_PER_CLUSTER = 10
# The assumed size of a text, since the sample size is fixed before all texts have been seen.
_ASSUMED_TEXT_BYTES = 64
_TEXT_OFFSET_DTYPES = {
    pa.string(): np.int32,
    pa.binary(): np.int32,
    pa.large_string(): np.int64,
    pa.large_binary(): np.int64,
}


def measure_row_size(rows: pa.StructArray) -> tuple[int, int]:
    """Return the bytes of one row as doubles, and the total bytes of all text. Batch boundaries affect neither."""
    value_count = text_bytes = 0
    for column in rows.flatten():
        value_count += int(get_list_lengths(column).max(initial=1)) if is_list_type(column.type) else 1
        if offset_dtype := _TEXT_OFFSET_DTYPES.get(column.type):
            offsets = np.frombuffer(column.buffers()[1], offset_dtype)
            text_bytes += int(offsets[column.offset + len(column)] - offsets[column.offset])
    return 8 * value_count, text_bytes


def compute_sample_size(memory_limit: float, row_bytes: int, row_type: pa.StructType) -> int:
    text_bytes = _ASSUMED_TEXT_BYTES * sum(field.type in _TEXT_OFFSET_DTYPES for field in row_type)
    return int(np.clip(memory_limit / _LIMIT_TO_SAMPLE_RATIO / (row_bytes + text_bytes), 1, MAX_SAMPLE_ROWS))


class SamplingCollector(BatchCollector):
    """Switches to sampling when the rows exceed the feature memory limit."""

    def __init__(self, context: ExecutionContext, method: ClusteringMethod, options: PreprocessingOptions) -> None:
        super().__init__(context, options)
        self._method, self._options = method, options
        self._feature_memory_limit = get_feature_memory_limit(context.memory_limit)
        self._row_bytes = self._text_bytes = 0
        self._sampler: Sampler | None = None
        self._partition_indices: dict[PartitionKey, int] = {}

    def _get_needed_fields(self, rows: pa.StructArray) -> Sequence[str]:
        return rows.type.names[1:]

    def build_source(self, row_type: str, batch_order: Sequence[int] | None) -> Source:
        source = super().build_source(row_type, None)
        if self._sampler is None:
            return source
        sampler, self._sampler = self._sampler, None
        rows, keys = sampler.finish()
        if sampler.partition_quota < min(_MIN_SAMPLE_ROWS_PER_CLUSTER * (self._method.k or DEFAULT_K), MAX_SAMPLE_ROWS):
            partitions = f" for each of {len(self._partition_indices):,} groups" if self._partition_indices else ""
            raise ClusterError(
                f"a sample within {format_size(self._feature_memory_limit)} has only {sampler.partition_quota:,} "
                f"rows{partitions}, too few for the clusters",
                hint="Raise memory_limit, or use fewer columns, groups or clusters",
                parameter="partition_by" if partitions else "k",
            )
        return Source(parse_struct_type(row_type), [rows], [pa.array(keys)], rows_seen=self.row_count)

    def _store_chunk(self, chunk: Chunk) -> None:
        rows = select_fields(chunk.rows, self._get_needed_fields(chunk.rows) or chunk.rows.type.names)
        self._chunks.append(chunk._replace(rows=rows))
        row_bytes, text_bytes = measure_row_size(rows)
        self._row_bytes, self._text_bytes = max(self._row_bytes, row_bytes), self._text_bytes + text_bytes
        total_bytes = self.row_count * self._row_bytes + self._text_bytes
        if total_bytes > get_feature_memory_limit(self._context.memory_limit, self.row_count):
            size = compute_sample_size(self._feature_memory_limit, self._row_bytes, rows.type)
            self._sampler = self._sampler or Sampler(size, self._method.seed)
            self._sampler.size = size
            while self._chunks:
                rows, hashes, _ = self._chunks.pop()
                self._sampler.add_rows(rows, to_numpy(hashes), self._get_partition_indices(rows))

    def _get_partition_indices(self, rows: pa.StructArray) -> IntArray:
        if not self._options.partition_by:
            return np.zeros(len(rows), np.int32)
        source = create_empty_source(rows.type)
        names = [source.find_column(name, "partition_by").name for name in self._options.partition_by]
        key_indices, keys = encode_partition_keys(names, [rows.field(name) for name in names])
        # Collations are unknown until the source ends. Spellings that one could equate must share a sampling rate.
        keys = [tuple(text and apply_collation(text, "noaccent.nocase") for text in key) for key in keys]
        indices = [self._partition_indices.setdefault(key, len(self._partition_indices)) for key in keys]
        return np.array(indices, np.int32)[key_indices]


class RefitCollector(SamplingCollector):
    """Keeps only the columns that the old model reads, and samples according to its arguments."""

    def __init__(self, context: ExecutionContext, load_model: Callable[[], ClusterModel]) -> None:
        # Placeholders until the first batch, since an empty source needs no valid model.
        super().__init__(context, create_method({}), PreprocessingOptions())
        self._load_model = load_model

    def _get_needed_fields(self, rows: pa.StructArray) -> Sequence[str]:
        model = self._load_model()
        self._method, self._options = model.method, model.options
        source = create_empty_source(pa.struct(list(rows.type)[1:]))
        columns = find_model_columns(source, get_fit_column_names(model.features, model.options))
        validate_ambiguous_columns(source, columns, rows)
        return list(dict.fromkeys(column.name for column in columns))

    def build_source(self, row_type: str, batch_order: Sequence[int] | None) -> Source:
        """The partition columns get the collations that they had in the old fit."""
        if self.row_count:
            model = self._load_model()
            columns = find_model_columns(Source(parse_struct_type(row_type), [], []), model.options.partition_by or ())
            collations = {column.name: rules.collation for column, rules in zip(columns, model.partition_columns)}
            row_type = add_collations(row_type, collations)
        return super().build_source(row_type, batch_order)
