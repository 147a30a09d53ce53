"""The functions that explain a segmentation, type new rows, and track it over time."""

import functools

from duckdb_cluster.functions.crosstab import CROSSTAB_COLUMNS, tabulate_clusters
from duckdb_cluster.functions.drift import DRIFT_COLUMNS, create_drift_collector, measure_drift
from duckdb_cluster.functions.model_editing import PARTITION_VALUES
from duckdb_cluster.functions.rules import RULE_COLUMNS, find_rules
from duckdb_cluster.functions.typing_model import TYPING_COLUMNS, fit_typing_model
from duckdb_cluster.models.schema import MODEL_COLUMNS
from duckdb_cluster.parameters import ColumnName, ColumnNames, Integer, Parameter
from duckdb_cluster.sql.declaration import Handler, SqlFunction
from duckdb_cluster.sql.declarations.evaluation import LABEL_COLUMNS, LABELED_TABLE_PARAMETERS

_BASIS = Parameter(
    ColumnNames(), None, "The columns that made the clusters, as names or patterns. They get no significance tests."
)
_MAX_DEPTH = Parameter(Integer(1, 8), 3, "The maximum number of conditions in a rule.")
_QUESTIONS = Parameter(Integer(1, 50), 8, "The number of columns to select, if there are that many.")

_declare_labeled = functools.partial(SqlFunction, required=("result",), reads=("features", "results"))
_WITH_MODEL = "WITH model AS (FROM cluster_model('survey'))"

FUNCTIONS = (
    _declare_labeled(
        "cluster_crosstab",
        "List each cluster's means and shares, with indices, effect sizes and significance tests.",
        "FROM cluster_crosstab('segments', columns := ['region'], basis := [])",
        "cluster_crosstab",
        {"basis": _BASIS} | LABELED_TABLE_PARAMETERS,
        Handler("crosstab", tabulate_clusters, LABEL_COLUMNS | CROSSTAB_COLUMNS),
    ),
    _declare_labeled(
        "cluster_rules",
        "Describe the clusters by SQL predicates that do not overlap.",
        "FROM cluster_rules('segments', max_depth := 3)",
        "each_label",
        {"max_depth": _MAX_DEPTH} | LABELED_TABLE_PARAMETERS,
        Handler("rules", find_rules, LABEL_COLUMNS | RULE_COLUMNS),
    ),
    _declare_labeled(
        "cluster_typing",
        "Return a model that assigns the clusters from the best few columns, with its cross-validated accuracy.",
        "FROM cluster_typing('segments', questions := 3)",
        "result_only",
        {"questions": _QUESTIONS} | LABELED_TABLE_PARAMETERS,
        Handler("typing", fit_typing_model, MODEL_COLUMNS | TYPING_COLUMNS),
    ),
    SqlFunction(
        "cluster_names",
        "List each cluster's stored name, or else one that is made from its center.",
        f"{_WITH_MODEL} FROM cluster_names('model')",
        "model_only",
        required=("model",),
    ),
    SqlFunction(
        "cluster_rename",
        "Return a model with names for its clusters.",
        f"{_WITH_MODEL} FROM cluster_rename('model', MAP {{1: 'Loyal'}})",
        "model_only",
        {"partition_values": PARTITION_VALUES},
        required=("model", "names"),
    ),
    SqlFunction(
        "cluster_merge",
        "Return a model in which some clusters are one, which predicts the union of their rows.",
        f"{_WITH_MODEL} FROM cluster_merge('model', [2, 3])",
        "model_only",
        {"partition_values": PARTITION_VALUES},
        required=("model", "clusters"),
    ),
    SqlFunction(
        "cluster_drift",
        "Compare a table with a model's training rows: the clusters' shares, means and outliers.",
        f"{_WITH_MODEL} FROM cluster_drift('survey', 'model')",
        "cluster_refit",
        {"weight": Parameter(ColumnName(), None, "The column of row weights. By default, that of the model.")},
        Handler("drift", measure_drift, DRIFT_COLUMNS, create_drift_collector),
        required=("source", "model"),
    ),
    SqlFunction(
        "cluster_migration",
        "Count the rows that stayed, moved, arrived and departed between two labeled tables.",
        "WITH later AS (FROM kmeans('survey')) FROM cluster_migration('segments', 'later', 'respondent_id')",
        "cluster_migration",
        {
            "label": LABELED_TABLE_PARAMETERS["label"],
            "weight": Parameter(ColumnName(), None, "The column of row weights. By default, row_weight if present."),
            "partition_by": Parameter(ColumnNames(), None, "Columns whose groups are compared separately."),
        },
        required=("before", "after", "key"),
    ),
)
