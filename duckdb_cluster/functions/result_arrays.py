"""Converts result columns to Arrow. Common paths avoid `pyarrow.array`, which imports pandas."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import BoolArray, FloatArray, NullableArray

_ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
}
_NUMPY_TYPES = {"BOOLEAN": np.bool_, "INTEGER": np.int32, "BIGINT": np.int64, "DOUBLE": np.float64}


def get_arrow_type(sql_type: str) -> pa.DataType:
    return pa.list_(get_arrow_type(sql_type[:-2])) if sql_type.endswith("[]") else _ARROW_TYPES[sql_type]


def format_struct_type(columns: Mapping[str, str]) -> str:
    return "STRUCT(" + ", ".join(f'"{name}" {sql_type}' for name, sql_type in columns.items()) + ")"


def _pack_bits(flags: BoolArray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _to_lists(matrix: FloatArray, sql_type: str) -> pa.Array:
    """Each row becomes a list without its NaN padding, or NULL if nothing is left."""
    is_present = matrix == matrix
    lengths = np.count_nonzero(is_present, axis=1)
    offsets = np.concatenate([[0], lengths.cumsum()], dtype=np.int64)
    items = to_arrow(matrix.ravel() if offsets[-1] == matrix.size else matrix[is_present], sql_type[:-2])
    buffers = [None if lengths.all() else _pack_bits(lengths > 0), pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.large_list(items.type), len(matrix), buffers, children=[items])


def to_arrow(column: Any, sql_type: str) -> pa.Array:
    """Convert a numpy array, a `NullableArray` or a Python list. NaN becomes NULL, and a matrix a column of lists."""
    if isinstance(column, pa.Array):
        return column
    if not isinstance(column, np.ndarray | NullableArray):
        return pa.array(column, get_arrow_type(sql_type))
    values, valid = column if isinstance(column, NullableArray) else (column, None)
    if values.ndim == 2:
        return _to_lists(values, sql_type)
    if sql_type not in _NUMPY_TYPES:
        return pa.array(values.tolist(), get_arrow_type(sql_type), mask=None if valid is None else ~valid)
    if values.dtype.kind == "f" and valid is None:
        valid = values == values
    values = np.ascontiguousarray(values, _NUMPY_TYPES[sql_type])
    data = _pack_bits(values) if sql_type == "BOOLEAN" else pa.py_buffer(values)
    validity = None if valid is None or valid.all() else _pack_bits(valid)
    return pa.Array.from_buffers(get_arrow_type(sql_type), len(values), [validity, data])


def to_struct_array(result: Mapping[str, Any], columns: Mapping[str, str]) -> pa.StructArray:
    """`columns` has the SQL types. An empty `result` stands for no rows."""
    fields = [
        to_arrow(result[name], sql_type) if result else pa.nulls(0, get_arrow_type(sql_type))
        for name, sql_type in columns.items()
    ]
    return pa.StructArray.from_arrays(fields, names=list(columns))
