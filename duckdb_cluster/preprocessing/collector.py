"""Collects the batches that DuckDB sends into a `Source`."""

import itertools
import re
import threading
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.runtime.execution import ExecutionContext
from duckdb_cluster.runtime.limits import validate_feature_memory

_CHUNK_BYTES = 1 << 21
# Handlers only group by these types. A macro cannot select columns by type, so other such columns are dropped here.
_UNREAD_TYPE_IDS = {kind.id for kind in (pa.binary(), pa.large_binary(), pa.struct([]), pa.map_(pa.int8(), pa.int8()))}


class Chunk(NamedTuple):
    """One or more batches, concatenated. The first field of `rows` is a placeholder."""

    rows: pa.StructArray
    row_hashes: pa.Array
    batch_indices: list[int]


def _concatenate_chunks(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    rows, row_hashes, batch_indices = zip(*chunks)
    return Chunk(pa.concat_arrays(rows), pa.concat_arrays(row_hashes), list(itertools.chain(*batch_indices)))


class BatchCollector:
    """Receives one call's batches, from any thread and in any order."""

    def __init__(self, context: ExecutionContext, options: PreprocessingOptions) -> None:
        self.row_count = 0
        # By batch index, which counts the batches as they arrive.
        self.batch_sizes: list[int] = []
        self._context, self._lock = context, threading.Lock()
        self._grouping_names = {name.lower() for name in (*(options.partition_by or ()), options.label or "")}
        # By thread, whose batches are mostly consecutive in the source: their total bytes, and the batches.
        self._pending: dict[int, tuple[int, list[Chunk]]] = {}
        self._chunks: list[Chunk] = []
        self._stored_bytes = 0

    def add_batch(self, batch: pa.StructArray, row_hashes: pa.Array) -> int:
        """Return the batch's index. Concatenating early lets DuckDB reuse the batches' memory."""
        with self._lock:
            index = len(self.batch_sizes)
            self.batch_sizes.append(len(batch))
            self.row_count += len(batch)
        byte_count, batches = self._pending.pop(threading.get_ident(), (0, []))
        batches.append(Chunk(batch, row_hashes, [index]))
        if (byte_count := byte_count + batch.get_total_buffer_size()) < _CHUNK_BYTES:
            self._pending[threading.get_ident()] = byte_count, batches
        else:
            chunk = _concatenate_chunks(batches)
            with self._lock:
                self._store_chunk(chunk)
        return index

    def build_source(self, row_type: str, batch_order: Sequence[int] | None) -> Source:
        """`row_type` is DuckDB's STRUCT type of a row. The rows follow `batch_order`, if there is one."""
        while self._pending:
            self._store_chunk(_concatenate_chunks(self._pending.popitem()[1][1]))
        chunks, self._chunks = self._chunks, []
        if batch_order is not None:
            chunks = self._reorder_batches(chunks, batch_order)
        return Source(
            parse_struct_type(row_type), [chunk.rows for chunk in chunks], [chunk.row_hashes for chunk in chunks]
        )

    def _store_chunk(self, chunk: Chunk) -> None:
        """Called by one thread at a time."""
        fields = chunk.rows.type
        names = [
            item.name
            for item in fields
            if item.type.id not in _UNREAD_TYPE_IDS or item.name.lower() in self._grouping_names
        ]
        if len(names) < fields.num_fields:
            chunk = chunk._replace(rows=select_fields(chunk.rows, names))
        self._chunks.append(chunk)
        self._stored_bytes += chunk.rows.get_total_buffer_size()
        validate_feature_memory(self._stored_bytes, self.row_count, self._context.memory_limit)

    def _reorder_batches(self, chunks: list[Chunk], batch_order: Sequence[int]) -> list[Chunk]:
        """Slice the chunks into runs of consecutive batches. Short runs are concatenated, so that loops stay short."""
        locations: dict[int, tuple[int, int]] = {}
        for chunk_index, chunk in enumerate(chunks):
            offsets = itertools.accumulate((self.batch_sizes[batch] for batch in chunk.batch_indices), initial=0)
            locations |= {batch: (chunk_index, offset) for batch, offset in zip(chunk.batch_indices, offsets)}
        runs: list[list[int]] = []  # [chunk index, offset, length]
        for batch in batch_order:
            chunk_index, offset = locations[batch]
            if runs and runs[-1][0] == chunk_index and runs[-1][1] + runs[-1][2] == offset:
                runs[-1][2] += self.batch_sizes[batch]
            else:
                runs.append([chunk_index, offset, self.batch_sizes[batch]])
        groups: list[list[Chunk]] = []
        min_length = group_length = self.row_count // max(2 * len(chunks), 1)
        for chunk_index, offset, length in runs:
            if max(group_length, length) >= min_length:
                groups.append([])
                group_length = 0
            rows, row_hashes, _ = chunks[chunk_index]
            groups[-1].append(Chunk(rows.slice(offset, length), row_hashes.slice(offset, length), []))
            group_length += length
        chunks.clear()  # so that each is freed with its last slice
        return [_concatenate_chunks(groups.pop(0)) for _ in range(len(groups))]


def select_fields(rows: pa.StructArray, names: Sequence[str]) -> pa.StructArray:
    return pa.StructArray.from_arrays([rows.field(name) for name in names], names=names)


def parse_struct_type(struct_type: str) -> dict[str, str]:
    """Return the field names and types in DuckDB's text form of a STRUCT type."""
    fields, depth, parts = {}, 0, []
    for token in re.findall(r""""(?:[^"]|"")*"|'(?:[^']|'')*'|[(), ]|[^"'(), ]+""", struct_type[7:-1] + ","):
        depth += (token == "(") - (token == ")")
        if token != "," or depth:
            parts.append(token)
            continue
        name, *sql_type = parts[1:] if parts[0] == " " else parts
        fields[name[1:-1].replace('""', '"') if name.startswith('"') else name] = "".join(sql_type).strip()
        parts = []
    return fields
