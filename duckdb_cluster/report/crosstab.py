"""The rows of cluster_crosstab as a table with one column for each cluster."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from duckdb_cluster.functions.crosstab import SIGNIFICANCE_LEVEL
from duckdb_cluster.preprocessing.features import get_type_family
from duckdb_cluster.report.fit import LabeledSource
from duckdb_cluster.report.privacy import DisclosurePolicy
from duckdb_cluster.report.variables import Variable
from duckdb_cluster.report.workspace import Row, Workspace


class CrosstabRow(NamedTuple):
    # None for a mean.
    level: str | None
    overall: float | None
    # The rows of cluster_crosstab by cluster, with `direction`: 1 or -1 for a significant difference, and else 0.
    cells: Mapping[int, Row]


class CrosstabVariable(NamedTuple):
    name: str
    is_basis: bool
    # "date" and "interval" values are in seconds.
    type_family: str
    value_labels: Mapping[str, str]
    rows: list[CrosstabRow]


def _get_direction(row: Row) -> int:
    if row["p_adjusted"] is None or row["p_adjusted"] >= SIGNIFICANCE_LEVEL:
        return 0
    return 1 if row["value"] > row["overall"] else -1


def tabulate_variables(
    workspace: Workspace, labeled: LabeledSource, variables: Sequence[Variable], policy: DisclosurePolicy
) -> list[CrosstabVariable]:
    """Return `variables` in their order. `labeled` is one partition."""
    if not variables:
        return []
    call = labeled.build_description_call(
        "cluster_crosstab",
        [variable.name for variable in variables],
        basis=[variable.name for variable in variables if variable.is_used],
    )
    rows = [row | {"variable": labeled.get_source_name(row["variable"])} for row in workspace.fetch_rows(call)]
    cells: dict[str, dict[str | None, dict[int, Row]]] = defaultdict(lambda: defaultdict(dict))
    for row in policy.filter_profile(rows):
        cells[row["variable"]][row["level"]][row["cluster"]] = row | {"direction": _get_direction(row)}
    column_types = workspace.get_column_types(labeled.table)
    return [
        CrosstabVariable(
            variable.name,
            variable.is_used,
            get_type_family(column_types[labeled.table_names[variable.name]]),
            variable.value_labels,
            [
                CrosstabRow(
                    level and variable.value_labels.get(level, "Yes" if level == "true" else level),
                    next(iter(by_cluster.values()))["overall"],
                    by_cluster,
                )
                for level, by_cluster in cells[variable.name].items()
            ],
        )
        for variable in variables
        if variable.name in cells
    ]
