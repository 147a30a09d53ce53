"""Arguments that give a value for each of some features, such as MAP {'income': 3, 'q*': 2}."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from duckdb_cluster.errors import ClusterError, format_values
from duckdb_cluster.parameters import ParameterType
from duckdb_cluster.preprocessing.column_names import matches_name_pattern
from duckdb_cluster.preprocessing.features import Feature
from duckdb_cluster.quoting import quote_literal


class ColumnValues(dict[str, Any]):
    """Values by column name or pattern. Hashable, like every parsed argument, so it must not be modified."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@dataclass(frozen=True)
class ColumnMap(ParameterType):
    """A MAP from column names or patterns to values. With `accepts_scalar`, also one value for all columns."""

    value_type: ParameterType
    example: str
    accepts_scalar: bool = False

    @property
    def sql_type(self) -> str:  # type: ignore[override]
        return f"MAP(VARCHAR, {self.value_type.sql_type})"

    def describe(self) -> str:
        if self.accepts_scalar:
            return f"{self.value_type.describe()}, or a MAP from column names to those, such as {self.example}"
        return f"a MAP from column names to {self.value_type.describe()}, such as {self.example}"

    def convert(self, value: Any) -> Any:
        items = list(value.items()) if isinstance(value, Mapping) else value
        if not isinstance(items, list | tuple):
            return self.value_type.convert(value) if self.accepts_scalar else None
        if not all(isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str) for item in items):
            return None
        values = ColumnValues((name, self.value_type.convert(item)) for name, item in items)
        return None if None in values.values() else values


def resolve_column_map[Value](
    values: Mapping[str, Value], features: Sequence[Feature], parameter: str
) -> dict[str, Value]:
    """Return the values by feature name. A name takes precedence over a pattern."""
    names = [feature.name for feature in features]
    by_name: dict[str, Value] = {}
    by_pattern: dict[str, Value] = {}
    for key, value in values.items():
        exact = [name for name in names if name.lower() == key.lower()]
        if not (matches := exact or [name for name in names if matches_name_pattern(name, key)]):
            raise ClusterError(
                f"{parameter} names {quote_literal(key)}, which is not among the features ({format_values(names)})",
                hint="Correct the name, or list the column in the argument columns too",
                parameter=parameter,
                column=key,
            )
        for name in matches:
            if (previous := (by_name if exact else by_pattern).setdefault(name, value)) != value:
                raise ClusterError(
                    f"{parameter} gives {quote_literal(name)} two values: {format_values([previous, value])}",
                    hint="Remove one of the entries",
                    parameter=parameter,
                    column=name,
                )
    return by_pattern | by_name
