"""Typed access to a model table of any format version, and its migration to the current one."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.errors import ClusterError, format_values
from duckdb_cluster.models.schema import (
    COLUMNS_BY_VERSION,
    FORMAT_VERSION,
    MODEL_COLUMNS,
    OPTIONAL_COLUMNS,
    get_arrow_type,
)
from duckdb_cluster.preprocessing.features import to_numpy
from duckdb_cluster.quoting import quote_literal


def create_damage_error(reason: str, column: str | None = None) -> ClusterError:
    return ClusterError(
        f"the model is damaged: {reason}",
        hint="Use a whole table as cluster_model returns it",
        parameter="model",
        column=column,
    )


def create_newer_release_error(reason: str) -> ClusterError:
    return ClusterError(reason, hint="Upgrade duckdb-cluster", parameter="model")


def require_intact(condition: Any, reason: str, column: str | None = None) -> None:
    """Raise a damage error unless every element of `condition` is true."""
    if not np.all(condition):
        raise create_damage_error(reason, column)


class ModelTable:
    """A model table's columns in the current version and their declared types, which a file may have widened."""

    def __init__(self, rows: pa.StructArray) -> None:
        self._columns = {name.lower(): rows.field(index) for index, name in enumerate(rows.type.names)}
        self.row_count = len(rows)
        self._columns = dict.fromkeys(OPTIONAL_COLUMNS, pa.nulls(self.row_count)) | self._columns
        # The version in which the table was stored.
        self.version = self._read_version()
        absent = [name for name in COLUMNS_BY_VERSION[self.version] if name not in self._columns]
        if absent:
            reason = f"it lacks the column{'s' * (len(absent) > 1)} {format_values(absent)}"
            raise create_damage_error(reason, absent[0])
        if self.version == 1:
            self._migrate_version_1()

    def _read_version(self) -> int:
        if "format_version" not in self._columns:
            raise ClusterError(
                "the table has no column 'format_version', so it is not a model",
                hint="Name a table that cluster_model returned",
                parameter="model",
                column="format_version",
            )
        if not self.row_count:
            raise ClusterError("the model has no rows", hint="Fit it on a non-empty source", parameter="model")
        version = self.get_constant("format_version")
        require_intact(version and version >= 1, f"its format_version is {quote_literal(version)}", "format_version")
        if version > FORMAT_VERSION:
            raise create_newer_release_error(
                f"the model has format version {version}, and this release reads up to {FORMAT_VERSION}"
            )
        return version

    def _migrate_version_1(self) -> None:
        """Add the columns of version 2. Each cluster is one component, and there is no noise.

        Any columns of those names are the user's own, and are ignored.
        """
        partitions, numbers = self.encode_column("partition_values"), self.get_floats("cluster")
        pairs, pair_indices = np.unique(np.column_stack([partitions, numbers]), axis=0, return_inverse=True)
        components = (np.arange(len(pairs)) - pairs[:, 0].searchsorted(pairs[:, 0]) + 1)[pair_indices]
        sizes = self.get_floats("size")
        total_sizes = np.bincount(partitions, sizes * (self.get_floats("coordinate") == 1))[partitions]
        self._columns |= {
            name: pa.nulls(self.row_count) for name in MODEL_COLUMNS.keys() - COLUMNS_BY_VERSION[1].keys()
        }
        self._columns |= {
            "component": pa.array(components),
            "components": self._columns["clusters"],
            "share": pa.array(sizes / np.maximum(total_sizes, 1)),
        }

    def get_column(self, name: str) -> pa.Array:
        column, expected_type = self._columns[name], get_arrow_type(name)
        if column.type == expected_type:
            return column
        if column.null_count == len(column):
            column = pa.nulls(len(column), expected_type)
        elif pa.types.is_list(expected_type) and not pa.types.is_nested(column.type):
            raise ClusterError(
                f"the model's column {quote_literal(name)} holds no lists, as after a round trip through CSV",
                hint="Store a model in a table, or in a Parquet or JSON file",
                parameter="model",
                column=name,
            )
        try:
            self._columns[name] = column.cast(expected_type)
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            reason = f"its column {quote_literal(name)} is not of type {MODEL_COLUMNS[name]}"
            raise create_damage_error(reason, name) from None
        return self._columns[name]

    def get_floats(self, name: str, *, nullable: bool = False) -> FloatArray:
        values = to_numpy(self.get_column(name)).astype(float)
        is_valid = ~np.isinf(values) if nullable else np.isfinite(values)
        require_intact(is_valid, f"a value is missing in {quote_literal(name)}", name)
        return values

    def get_values(self, name: str, rows: IntArray) -> list[Any]:
        column = self.get_column(name)
        return (
            [None] * len(rows) if column.null_count == len(column) else [column[row].as_py() for row in rows.tolist()]
        )

    def get_number_lists(self, name: str, rows: IntArray) -> list[Any]:
        """Return a float array, with NaN for NULL, or None for each of the rows."""
        column = self.get_column(name)
        if column.null_count == len(column):
            return [None] * len(rows)
        lists = (column[row].values for row in rows.tolist())
        return [None if values is None else to_numpy(values).astype(float) for values in lists]

    def find_values(self, name: str, row_groups: IntArray) -> IntArray:
        """For a column that has a value in one row of each group, return that row, or any other if there is none."""
        rows = np.empty(row_groups.max() + 1, np.intp)
        rows[row_groups] = np.arange(self.row_count)
        valid_rows = np.flatnonzero(to_numpy(self.get_column(name).is_valid()))
        require_intact(np.bincount(row_groups[valid_rows]) <= 1, f"it repeats a value of {quote_literal(name)}", name)
        rows[row_groups[valid_rows]] = valid_rows
        return rows

    def encode_column(self, name: str) -> IntArray:
        """Return a code from 0 for each row. Equal values have equal codes."""
        column = self.get_column(name)
        if column.null_count == len(column):
            return np.zeros(len(column), np.intp)
        if pa.types.is_list(column.type):
            codes: dict[Any, int] = {}
            return np.array([codes.setdefault(tuple(value or ()), len(codes)) for value in column.to_pylist()])
        return to_numpy(column.dictionary_encode("encode").indices)

    def get_constant(self, name: str) -> Any:
        """Return the value that all rows must have."""
        reason = f"its rows disagree in {quote_literal(name)}, as those of two models would"
        require_intact(self.encode_column(name) == 0, reason, name)
        return self.get_column(name)[0].as_py()


def parse_json[T: (dict[str, Any], list[Any])](column: str, text: str | None, expected_type: type[T]) -> T:
    """Parse a value of one of the JSON columns. NULL stands for an empty object or array."""
    try:
        value = expected_type() if text is None else json.loads(text)
    except ValueError, RecursionError:
        value = None
    if not isinstance(value, expected_type):
        noun = "object" if expected_type is dict else "array"
        raise create_damage_error(f"{quote_literal(column)} does not hold a JSON {noun}", column)
    return value
