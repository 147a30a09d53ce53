"""A scalar UDF, declared once for every host."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from duckdb_cluster.udfs.arrow_types import normalize_array

ENDED_EARLY = (
    "duckdb_cluster: DuckDB ended a call early, as it does inside a subquery that depends on a column of an outer "
    "query. Move the call into a MATERIALIZED CTE of the outer query, and use partition_by := [...] for groups. "
    "If there is no such subquery, the optimizer is disabled (PRAGMA enable_optimizer) or the worker process "
    "terminated (run the query again)"
)


@dataclass(frozen=True)
class ScalarFunction:
    """`call` takes `arity` Arrow arrays of any types and equal length, NULLs included, and returns one."""

    name: str
    arity: int
    returns: str
    call: Callable[..., pa.Array]
    volatile: bool = True
    # The result has a finalizer, so it must stay alive until DuckDB releases it. Costs the extension a round trip.
    holds_resource: bool = False

    def __call__(self, *columns: pa.Array) -> pa.Array:
        return self.call(*map(normalize_array, columns))
