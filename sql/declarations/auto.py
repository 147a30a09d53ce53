"""The functions that choose the method, the transforms and k."""

from duckdb_cluster.functions.auto import SCORE_COLUMNS, fit_auto_clusters, list_candidates
from duckdb_cluster.methods.auto import AUTO, AutoMethod
from duckdb_cluster.preprocessing.result_columns import FIT_RESULT_COLUMNS
from duckdb_cluster.sql.declaration import ROW_REFERENCE, Handler, SqlFunction, add_shared_parameters

_PARAMETERS = add_shared_parameters(AutoMethod.get_parameters())
_CANDIDATE_COLUMNS = {
    "partition_row": ROW_REFERENCE,
    "method": "VARCHAR",
    "k": "INTEGER",
    **dict.fromkeys(SCORE_COLUMNS, "DOUBLE"),
    "structure": "VARCHAR",
    "is_best": "BOOLEAN",
    "sql": "VARCHAR",
}

FUNCTIONS = (
    SqlFunction(
        "cluster_auto",
        "Choose the method, the transforms and k, and cluster the rows.",
        "FROM cluster_auto('survey')",
        "fit",
        _PARAMETERS,
        Handler("fit", fit_auto_clusters, {**FIT_RESULT_COLUMNS, "row_weight": "DOUBLE"}, is_per_row=True),
        fixed_arguments={"method": AUTO},
    ),
    SqlFunction(
        "cluster_candidates",
        "List the solutions that cluster_auto compares, best first, each with the call that reproduces it.",
        "FROM cluster_candidates('survey')",
        "cluster_candidates",
        _PARAMETERS,
        Handler("candidates", list_candidates, _CANDIDATE_COLUMNS),
        fixed_arguments={"method": AUTO},
    ),
)
