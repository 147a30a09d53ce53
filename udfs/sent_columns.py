"""Decides which of a source's columns leave DuckDB. A macro asks at bind time, when it knows only their names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from duckdb_cluster.functions.result_arrays import to_arrow
from duckdb_cluster.preprocessing.result_columns import FIT_RESULT_COLUMNS
from duckdb_cluster.preprocessing.source import may_select_column
from duckdb_cluster.udfs.scalar_function import ScalarFunction

_RESULT_COLUMN_NAMES = {*FIT_RESULT_COLUMNS, "row_weight"}


def _get_names(request: Mapping[str, Any], *parameters: str) -> set[str]:
    """Return the lower-case names in these arguments. The job rejects any value that is not a name."""
    values = [request.get(parameter) for parameter in parameters]
    items = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
    return {item.lower() for item in items if isinstance(item, str)}


def _select_sent_columns(names: pa.Array, requests: pa.Array) -> pa.Array:
    """A request has the arguments that name columns, and whether the handler reads `features` and a fit's `results`."""
    request = requests[0].as_py()
    named = _get_names(request, "partition_by", "weight", "label", "key")
    if request["features"]:
        named |= _get_names(request, "columns")
    if request["results"]:
        named |= _RESULT_COLUMN_NAMES
    sends_all, excluded = (
        request["features"] and request.get("columns") is None and request.get("distances") is None,
        _get_names(request, "exclude"),
    )

    if request.get("model") is not None:  # only the job reads the model, so any column may be its weight
        sends_all = True

    def is_sent(name: str) -> bool:
        if name.startswith("__cluster_"):
            return name == "__cluster_placeholder"  # so that the struct is never empty
        return (sends_all and name.lower() not in excluded) or may_select_column(named, name)

    return to_arrow(np.array(list(map(is_sent, names.to_pylist()))), "BOOLEAN")


IS_SENT = ScalarFunction("__cluster_is_sent", 2, "BOOLEAN", _select_sent_columns, volatile=False)
