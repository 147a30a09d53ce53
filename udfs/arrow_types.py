"""Converts arrays to one Arrow type for each SQL type, whatever the connection's `arrow_...` settings."""

import re
from decimal import Decimal

import pyarrow as pa

_NON_DEFAULT_TYPE = re.compile(r"extension<|_view|decimal32|decimal64")
_BIGNUM_HEADER_SIZE = 3
_DEFAULT_TYPE_IDS = {kind.id for kind in (pa.int64(), pa.uint64(), pa.string())}


def normalize_array(values: pa.Array) -> pa.Array:
    """Return the array as DuckDB sends it by default, except that a BIGNUM becomes its digits."""
    data_type = values.type
    if data_type.id in _DEFAULT_TYPE_IDS or not _NON_DEFAULT_TYPE.search(str(data_type)):
        return values
    if isinstance(values, pa.ExtensionArray):
        return _unwrap_extension(values)
    has_mask = values.null_count and pa.types.is_nested(data_type) and not pa.types.is_union(data_type)
    mask = values.is_null() if has_mask else None
    if pa.types.is_struct(data_type):
        # flatten() would abort the process on a union inside a struct with NULLs.
        fields = [normalize_array(values.field(index)) for index in range(data_type.num_fields)]
        return pa.StructArray.from_arrays(fields, names=data_type.names, mask=mask)
    if pa.types.is_map(data_type):
        return values
    if isinstance(
        data_type, pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType | pa.FixedSizeListType
    ):
        offsets = [0, *values.value_lengths().fill_null(0).to_numpy().cumsum().tolist()]
        return pa.LargeListArray.from_arrays(offsets, normalize_array(values.flatten()), mask=mask)
    if pa.types.is_decimal(data_type):
        return values.cast(pa.decimal128(data_type.precision, data_type.scale))
    return values.cast(
        {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(data_type, data_type)
    )


def _unwrap_extension(values: pa.ExtensionArray) -> pa.Array:
    match getattr(values.type, "type_name", values.type.extension_name):
        case "arrow.bool8":
            return values.storage.cast(pa.bool_())
        case "hugeint" | "uhugeint":
            return values.storage.view(pa.decimal128(38, 0))
        case "bignum":
            return pa.array(
                [encoded and _decode_bignum(encoded) for encoded in values.storage.to_pylist()], pa.string()
            )
        case "arrow.uuid":
            return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    return normalize_array(values.storage)


def _decode_bignum(encoded: bytes) -> str:
    """The header's first bit is set for a positive number. A negative one has every bit inverted."""
    magnitude = int.from_bytes(encoded[_BIGNUM_HEADER_SIZE:])
    value = magnitude if encoded[0] & 0x80 else magnitude - (256 ** (len(encoded) - _BIGNUM_HEADER_SIZE) - 1)
    return f"{Decimal(value):f}"  # str() refuses integers of over 4,300 digits
