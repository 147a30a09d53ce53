"""Finds a model's columns in another table, and validates their types."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.errors import ClusterError, find_closest_name
from duckdb_cluster.preprocessing import text
from duckdb_cluster.preprocessing.features import UNSEEN_LEVEL, Feature, get_type_family
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Column, Source
from duckdb_cluster.quoting import quote_literal

_SCALAR_FAMILIES = ("number", "boolean", "text", "enum")
# For each kind of feature: the type families that it can read, and the type to suggest for any other.
_READABLE_TYPES = {
    "number": (_SCALAR_FAMILIES, "DOUBLE"),
    "boolean": (_SCALAR_FAMILIES, "BOOLEAN"),
    "checkbox": (_SCALAR_FAMILIES, "VARCHAR"),
    "date": (("date",), "TIMESTAMP"),
    "interval": (("interval",), "INTERVAL"),
    "embedding": (("embedding",), "DOUBLE[]"),
    "ordinal": (_SCALAR_FAMILIES, "VARCHAR"),
    "category": (_SCALAR_FAMILIES, "VARCHAR"),
}


def is_list_type(arrow_type: pa.DataType) -> bool:
    return pa.types.is_list(arrow_type) or pa.types.is_fixed_size_list(arrow_type) or pa.types.is_large_list(arrow_type)


def _get_sql_type(arrow_type: pa.DataType) -> str:
    """Return a SQL type of the same family, which is enough for finding and validating a column."""
    if is_list_type(arrow_type):
        return _get_sql_type(arrow_type.value_type) + "[]"
    if pa.types.is_integer(arrow_type) or pa.types.is_null(arrow_type):
        return "INTEGER" if arrow_type == pa.int32() else "BIGINT"
    for is_of_type, sql_type in (
        (pa.types.is_floating, "DOUBLE"),
        (pa.types.is_decimal, "DOUBLE"),
        (pa.types.is_boolean, "BOOLEAN"),
        (pa.types.is_date, "DATE"),
        (pa.types.is_time, "TIME"),
        (pa.types.is_timestamp, "TIMESTAMP"),
        (pa.types.is_interval, "INTERVAL"),
    ):
        if is_of_type(arrow_type):
            return sql_type
    return "VARCHAR" if text.is_text(pa.nulls(0, arrow_type)) else str(arrow_type)


def create_empty_source(row_type: pa.StructType) -> Source:
    """Return a source without rows, for looking up the columns of batches of this type."""
    return Source({field.name: _get_sql_type(field.type) for field in row_type}, [], [])


def get_fit_column_names(features: Sequence[Feature], options: PreprocessingOptions) -> list[str]:
    """Return the names of all columns that a fit reads, the features first."""
    weight_names = () if options.weight is None else (options.weight,)
    return [*(feature.name for feature in features), *(options.partition_by or ()), *weight_names]


def _create_result_column_error(name: str) -> ClusterError:
    return ClusterError(
        f"the model needs the column {quote_literal(name)}, and the source's seems to be a result column",
        hint="If it is your own, drop the result columns beside it, such as 'cluster'",
        column=name,
    )


def validate_ambiguous_columns(source: Source, columns: Sequence[Column], rows: pa.StructArray) -> None:
    """A `distance` beside `cluster` alone is the source's own only while `cluster` is empty."""
    for column in columns:
        if column.is_ambiguous:
            cluster = source.get_column("cluster", prefer_result=True)
            if not cluster or cluster.name not in rows.type.names or rows.field(cluster.name).null_count < len(rows):
                raise _create_result_column_error(column.name)


def find_model_columns(source: Source, names: Sequence[str]) -> list[Column]:
    """Return the source's columns of these names. Check each batch with `validate_ambiguous_columns`."""
    columns = []
    for name in names:
        try:
            column = source.find_column(name, "the model")
        except ClusterError:
            others = [other.name for other in source.columns if other.name not in names]
            rename = (
                f", or rename {quote_literal(find_closest_name(name, others))} if that is the one" if others else ""
            )
            raise ClusterError(
                f"the model needs the column {quote_literal(name)}, which the source lacks",
                hint=f"Add it{rename}",
                column=name,
            ) from None
        if column.is_result and not column.is_ambiguous and name.lower() != "cluster":
            raise _create_result_column_error(name)
        columns.append(column)
    return columns


def get_level_types(feature: Feature) -> set[str]:
    """Return which of "number", "boolean" and "DATE" can represent one of the feature's levels."""
    values = set(map(text.parse_value, feature.levels))
    patterns = {"number": text.NUMBER_PATTERN, "DATE": r"\d{4}-\d\d-\d\d$"}
    types = {name for name in patterns if any(text.matches_pattern(level, patterns[name]) for level in feature.levels)}
    return types | ({"number", "boolean"} if values & {0, 1} else set())


def _can_read_type(feature: Feature, sql_type: str) -> bool:
    """A category can read a type other than text only if one of its levels is a value of that type."""
    family = get_type_family(sql_type)
    if feature.kind in ("category", "ordinal") and family not in ("text", "enum"):
        return ("DATE" if sql_type == "DATE" else family) in get_level_types(feature)
    return family in _READABLE_TYPES[feature.kind][0]


class FeatureColumnReader:
    """Validates that a feature can read one source column."""

    def __init__(self, feature: Feature, column: Column) -> None:
        self._feature, self._column, self._is_readable = feature, column, _can_read_type(feature, column.sql_type)

    def convert(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return values that `Feature.read` accepts."""
        feature = self._feature
        if self._is_readable:
            return values
        if values.null_count == len(values):  # a file reader gives an empty column an arbitrary type
            null_type = pa.list_(pa.float64()) if feature.kind == "embedding" else pa.null()
            return pa.chunked_array([pa.nulls(len(chunk), null_type) for chunk in values.chunks], null_type)
        article = "an" if feature.kind[0] in "eio" else "a"
        raise ClusterError(
            f"the model reads {quote_literal(feature.name)} as {article} {feature.kind}, "
            f"and in the source it is of type {self._column.sql_type[:60]}",
            hint=f"Give it the type {_READABLE_TYPES[feature.kind][1]}, by a cast or with read_csv's types",
            column=feature.name,
            value=self._column.sql_type,
        )


def recode_categories(
    values: FloatArray, old_features: Sequence[Feature], new_features: Sequence[Feature]
) -> FloatArray:
    """Return a copy of (n, coordinates) values with the category codes of `new_features`."""
    values, columns = values.copy(), np.cumsum([0, *(feature.width for feature in new_features)])
    for old_feature, new_feature, column in zip(old_features, new_features, columns):
        if new_feature.kind == "category":
            indices = map(text.TextIndex(new_feature.levels).find_index, old_feature.levels)
            new_codes = np.array([*(UNSEEN_LEVEL if index is None else index for index in indices), np.nan])
            values[:, column] = new_codes[np.nan_to_num(values[:, column], nan=-1).astype(np.intp)]
    return values
