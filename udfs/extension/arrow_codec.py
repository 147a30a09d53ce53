"""Arrow schemas and arrays in messages, depth first. `shim/arrow.c` is the counterpart."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from duckdb_cluster.udfs.extension.messages import MessageReader

type ArrayDecoder = Callable[[MessageReader], pa.Array]

_EMPTY_BUFFER = pa.py_buffer(bytes(8))  # also valid as the offsets of an empty array


class Column(NamedTuple):
    data_type: pa.DataType
    decode_array: ArrayDecoder


def read_schema(reader: MessageReader) -> list[Column]:
    return _decode_schema(reader.read_bytes())


def get_result_buffers(values: pa.Array) -> list[pa.Buffer | None]:
    """Return the buffers of a record batch whose only column is `values`."""
    # Concatenation resets all offsets to 0, and drops the data outside a slice. None is the batch's validity bitmap.
    return [None, *pa.concat_arrays([values]).buffers()]


class _ArrowSchema(ctypes.Structure):
    """The structure of Arrow's C data interface, through which pyarrow parses format strings and extension types."""

    _fields_ = (
        ("format", ctypes.c_char_p),
        ("name", ctypes.c_char_p),
        ("metadata", ctypes.c_char_p),
        ("flags", ctypes.c_int64),
        ("n_children", ctypes.c_int64),
        ("children", ctypes.c_void_p),
        ("dictionary", ctypes.c_void_p),
        ("release", ctypes.c_void_p),
        ("private_data", ctypes.c_void_p),
    )

    def __arrow_c_schema__(self) -> object:
        return _create_capsule(ctypes.addressof(self), b"arrow_schema", None)


_create_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@ctypes.CFUNCTYPE(None, ctypes.POINTER(_ArrowSchema))
def _mark_released(schema: Any) -> None:
    schema.contents.release = None


@functools.lru_cache(maxsize=256)
def _decode_schema(encoded_schema: bytes) -> list[Column]:
    reader = MessageReader(encoded_schema)
    allocations: list[object] = []  # keeps the targets of raw pointers alive until pyarrow has imported them

    def get_address(value: Any) -> int:
        allocations.append(value)
        return ctypes.addressof(value)

    def read_node() -> _ArrowSchema:
        node = _ArrowSchema(reader.read_bytes(), reader.read_bytes(), reader.read_bytes() or None)
        node.flags, node.n_children = reader.read_integer(), reader.read_integer()
        children = [get_address(read_node()) for _ in range(node.n_children)]
        node.children = get_address((ctypes.c_void_p * len(children))(*children))
        node.dictionary = get_address(read_node()) if reader.read_integer() else None
        node.release = ctypes.cast(_mark_released, ctypes.c_void_p)
        return node

    return [Column(data_type, _create_decoder(data_type)) for data_type in pa.schema(read_node()).types]


def _create_decoder(data_type: pa.DataType) -> ArrayDecoder:
    """Inspect the type once per schema, so that decoding a chunk only slices buffers."""
    if isinstance(data_type, pa.BaseExtensionType):
        decode_storage = _create_decoder(data_type.storage_type)
        return lambda reader: data_type.wrap_array(decode_storage(reader))
    if pa.types.is_null(data_type):
        return lambda reader: pa.nulls(reader.read_integer())
    if pa.types.is_dictionary(data_type):
        decode_indices, decode_values = _create_decoder(data_type.index_type), _create_decoder(data_type.value_type)
        return lambda reader: pa.DictionaryArray.from_arrays(decode_indices(reader), decode_values(reader), safe=False)

    child_decoders = [_create_decoder(data_type.field(index).type) for index in range(data_type.num_fields)]
    has_validity = not pa.types.is_union(data_type)
    data_buffer_indices = range(1, data_type.num_buffers)

    def decode_array(reader: MessageReader) -> pa.Array:
        length = reader.read_integer()
        buffers = [reader.read_buffer() if has_validity else None]
        for _ in data_buffer_indices:
            buffers.append(reader.read_buffer() or _EMPTY_BUFFER)
        children = [decode_child(reader) for decode_child in child_decoders] if child_decoders else None
        return pa.Array.from_buffers(data_type, length, buffers, -1, 0, children)

    return decode_array
