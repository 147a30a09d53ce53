"""Converts dataclasses and named tuples to JSON values and back, guided by their annotations.

A field that has its default value is omitted. Adding a field with a default therefore keeps stored models valid, and a
default must never change its meaning.
"""

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np


class UnknownFieldError(Exception):
    """A JSON object has a field that its class does not declare. The argument is the field's name."""


def _is_record_class(annotation: Any) -> bool:
    return isinstance(annotation, type) and (dataclasses.is_dataclass(annotation) or hasattr(annotation, "_fields"))


@functools.cache
def _get_field_defaults(record_class: Any) -> dict[str, Any]:
    """Return each field's encoded default, or MISSING."""
    if not dataclasses.is_dataclass(record_class):
        defaults = {name: record_class._field_defaults.get(name, dataclasses.MISSING) for name in record_class._fields}
    else:
        defaults = {
            field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            for field in dataclasses.fields(record_class)
            if field.init
        }
    return {name: value if value is dataclasses.MISSING else encode_value(value) for name, value in defaults.items()}


_get_annotations = functools.cache(typing.get_type_hints)


def encode_fields(record: Any, exclude: Collection[str] = ()) -> dict[str, Any]:
    """Return the record's fields that are neither excluded nor at their defaults."""
    defaults = _get_field_defaults(record.__class__)
    encoded = {name: encode_value(getattr(record, name)) for name in defaults if name not in exclude}
    return {name: value for name, value in encoded.items() if value != defaults[name]}


def encode_value(value: Any) -> Any:
    if _is_record_class(type(value)):
        return encode_fields(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): encode_value(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(encode_value, value))
    return list(map(encode_value, value)) if isinstance(value, list | tuple) else value


def format_json(value: Any) -> str | None:
    """Return the value as JSON text, or None if it is empty."""
    return json.dumps(encode_value(value), ensure_ascii=False) if value else None


def decode_fields(record_class: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return constructor arguments for `record_class`. Raise TypeError or ValueError for a value of the wrong type."""
    annotations = _get_annotations(record_class)
    for name in fields.keys() - _get_field_defaults(record_class).keys():
        raise UnknownFieldError(name)
    return {name: decode_value(annotations[name], value) for name, value in fields.items()}


def _require_type(value: Any, expected: Any) -> None:
    if not isinstance(value, expected):
        raise TypeError(f"unexpected value {value!r:.60}")


def _get_array_dtype(annotation: Any) -> type:
    """Return the element type that an `NDArray[...]` annotation names."""
    name = str(annotation)
    return np.intp if "numpy.int" in name else np.bool_ if "numpy.bool" in name else np.float64


def decode_value(annotation: Any, value: Any) -> Any:
    while isinstance(annotation, typing.TypeAliasType):
        annotation = annotation.__value__
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is types.UnionType:
        for alternative in arguments[:-1]:
            try:
                return decode_value(alternative, value)
            except TypeError:
                continue
        return decode_value(arguments[-1], value)
    if origin is typing.Literal:
        if value not in arguments:
            raise TypeError(f"unexpected value {value!r:.60}")
        return value
    if origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray":
        _require_type(value, list)
        return np.array(value, _get_array_dtype(annotation))
    if _is_record_class(origin):
        _require_type(value, dict)
        return origin(**decode_fields(origin, value))
    if origin in (dict, Mapping):
        _require_type(value, dict)
        return {arguments[0](key): decode_value(arguments[1], item) for key, item in value.items()}
    if origin is tuple and arguments[-1] is not ...:
        _require_type(value, list)
        return tuple(decode_value(*pair) for pair in zip(arguments, value, strict=True))
    if arguments:  # a homogeneous collection
        _require_type(value, list)
        collection_class = origin if origin in (list, set, frozenset) else tuple
        return collection_class(decode_value(arguments[0], item) for item in value)
    if origin is not Any:
        _require_type(value, int | float if origin is float else origin)
    return value
