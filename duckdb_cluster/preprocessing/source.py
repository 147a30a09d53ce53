"""Source: the rows that DuckDB sent, as a table whose columns are found by name."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from duckdb_cluster.errors import ClusterError, find_closest_name
from duckdb_cluster.preprocessing.column_names import is_name_pattern, matches_name_pattern
from duckdb_cluster.preprocessing.result_columns import get_name_variants, identify_result_columns
from duckdb_cluster.quoting import quote_literal

# From this size on, freed Arrow memory is returned to the system, so that numpy can reuse it.
_MIN_ROWS_TO_RELEASE_POOL = 50_000


def may_select_column(names: Collection[str], column_name: str) -> bool:
    """Whether one of the lower-case names or patterns `names` can select a column, whatever the other columns are."""
    variants = get_name_variants(column_name)
    patterns = filter(is_name_pattern, names)
    return any(variant in names for variant in variants) or any(
        matches_name_pattern(variant, pattern) for pattern in patterns for variant in variants
    )


@dataclass(frozen=True)
class Column:
    name: str
    sql_type: str
    # The name before a result column displaced it: `distance` for `distance_1`.
    source_name: str
    is_result: bool
    # A result column that may as well be the user's own.
    is_ambiguous: bool = False


class Source:
    """Every column's name and type, and the values of the columns that the call needs."""

    def __init__(
        self, types: dict[str, str], chunks: list[pa.StructArray], row_hashes: list[pa.Array], rows_seen: int = 0
    ) -> None:
        self.row_count = sum(map(len, chunks))
        # Greater than `row_count` if the rows are a sample.
        self.rows_seen = rows_seen or self.row_count
        self._values = dict(zip(chunks[0].type.names, pa.chunked_array(chunks).flatten())) if chunks else {}
        self._row_hashes = row_hashes
        result_names, ambiguous_names, source_names = identify_result_columns(types, self._is_all_null)
        self.columns = [
            Column(name, sql_type, source_names.get(name, name), name in result_names, name in ambiguous_names)
            for name, sql_type in types.items()
        ]
        self._by_name = {column.name: column for column in self.columns}
        self._by_lower_name = {column.name.lower(): column for column in self.columns}
        self._by_source_name = {c.source_name.lower(): c for c in self.columns if c.is_ambiguous}
        self._by_source_name |= {c.source_name.lower(): c for c in self.columns if not c.is_result}

    def _is_all_null(self, name: str) -> bool:
        return name in self._values and self._values[name].null_count == self.row_count

    def get_column(self, name: str, *, prefer_result: bool = False) -> Column | None:
        """Return the column `name`, in any case. A name that a result took still means the source's own column."""
        displaced = self._by_source_name.get(name.lower())
        named = self._by_name.get(name) or self._by_lower_name.get(name.lower())
        return (displaced or named) if named and named.is_result and not prefer_result else (named or displaced)

    def find_column(self, name: str, parameter: str, *, prefer_result: bool = False) -> Column:
        """Like `get_column`, but raise an error that names `parameter` if there is no such column."""
        if (column := self.get_column(name, prefer_result=prefer_result)) is None:
            raise ClusterError(
                f"{parameter} names {quote_literal(name)}, which is no column",
                hint=f"Did you mean {quote_literal(find_closest_name(name, self._by_name))}?",
                parameter=parameter,
                column=name,
            )
        return column

    def find_columns(self, names: Iterable[str], parameter: str) -> list[Column]:
        """Return the columns that names or patterns select. A column whose name equals a pattern is its only match."""
        columns = []
        for name in names:
            if not is_name_pattern(name) or self.get_column(name):
                columns.append(self.find_column(name, parameter))
            elif matches := [column for column in self.columns if matches_name_pattern(column.source_name, name)]:
                columns += matches
            else:
                raise ClusterError(
                    f"{parameter} has the pattern {quote_literal(name)}, which matches no column",
                    hint="DESCRIBE lists the columns",
                    parameter=parameter,
                    value=name,
                )
        return list(dict.fromkeys(columns))

    def has_values(self, column: Column) -> bool:
        """Whether the macro sent this column's values."""
        return column.name in self._values

    def get_values(self, column: Column) -> pa.ChunkedArray:
        """Return a column's values. All columns have the same chunk boundaries."""
        if not self.row_count:
            return pa.chunked_array([], pa.null())
        if column.name not in self._values or column.name.startswith("__cluster_"):
            raise ClusterError(
                f"cannot read the column {quote_literal(column.name)}",
                hint="Rename it, or exclude it",
                column=column.name,
            )
        return self._values[column.name]

    def get_row_hashes(self) -> np.ndarray:
        """Return a hash of each whole row, which breaks ties among rows that are equal in the features."""
        return np.concatenate([np.from_dlpack(chunk) for chunk in self._row_hashes])

    @property
    def is_released(self) -> bool:
        return not self._values

    def release(self) -> None:
        """Free the values and row hashes, once they have been copied."""
        self._values, self._row_hashes = {}, []
        if self.row_count > _MIN_ROWS_TO_RELEASE_POOL:
            pa.default_memory_pool().release_unused()
