"""Row ids, by which results find their rows whatever the order in which DuckDB sends or asks for them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import IntArray, NullableArray
from duckdb_cluster.functions.result_arrays import to_arrow
from duckdb_cluster.sql.macros import ROW_OFFSET_BITS

_OFFSET_MASK = 2**ROW_OFFSET_BITS - 1
_OFFSETS = np.arange(2**ROW_OFFSET_BITS, dtype=np.int64)


def create_row_ids(batch_index: int, row_count: int) -> IntArray:
    return _OFFSETS[:row_count] + (batch_index << ROW_OFFSET_BITS)


class RowIndex:
    """Maps between row ids and the rows' indices in source order."""

    def __init__(self, batch_sizes: Sequence[int], first_row_ids: IntArray) -> None:
        """`first_row_ids` holds the id of each batch's first row, in source order."""
        self._first_row_ids = first_row_ids
        self.batch_order = first_row_ids >> ROW_OFFSET_BITS
        sizes = np.array(batch_sizes, np.int64)[self.batch_order]
        self._sorted_starts = sizes.cumsum() - sizes
        self._starts = np.empty(len(sizes), np.int64)
        self._starts[self.batch_order] = self._sorted_starts

    def to_indices(self, row_ids: IntArray) -> IntArray:
        return self._starts[row_ids >> ROW_OFFSET_BITS] + (row_ids & _OFFSET_MASK)

    def to_row_ids(self, indices: IntArray) -> NullableArray:
        """The index -1 becomes NULL."""
        batches = self._sorted_starts.searchsorted(indices, "right") - 1
        return NullableArray(self._first_row_ids[batches] + indices - self._sorted_starts[batches], indices >= 0)

    def select_rows(self, rows: pa.StructArray, row_ids: IntArray) -> pa.StructArray:
        """Return the rows with these ids, as a zero-copy slice where they are consecutive in one batch."""
        first_id = int(row_ids[0])
        if row_ids.tobytes() == (_OFFSETS[: len(row_ids)] + first_id).tobytes():
            return rows.slice(self._starts[first_id >> ROW_OFFSET_BITS] + (first_id & _OFFSET_MASK), len(row_ids))
        return rows.take(to_arrow(self.to_indices(row_ids), "BIGINT"))
