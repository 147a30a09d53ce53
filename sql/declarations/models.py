"""The functions that make a model table, and those that apply one."""

from duckdb_cluster.functions.initial_centers import CENTERS
from duckdb_cluster.functions.model import fit_model_table
from duckdb_cluster.functions.refit import refit_model
from duckdb_cluster.methods.auto import AUTO
from duckdb_cluster.methods.registry import METHOD, METHOD_PARAMETERS, METHODS
from duckdb_cluster.models.collector import RefitCollector, SamplingCollector
from duckdb_cluster.models.prediction import PREDICT_PARAMETERS
from duckdb_cluster.models.schema import MODEL_COLUMNS
from duckdb_cluster.parameters import Choice, Parameter
from duckdb_cluster.sql.declaration import Handler, SqlFunction, add_shared_parameters, omit_parameters

_METHOD = Parameter(
    Choice((*METHODS, AUTO)), METHOD.default, "The clustering method. 'auto' stores the choice of cluster_auto."
)

FUNCTIONS = (
    SqlFunction(
        "cluster_model",
        "Fit clusters and return them as a small table, from a sample where the source exceeds memory.",
        "FROM cluster_model('survey', method := 'kmeans', k := 3)",
        "cluster_model",
        omit_parameters(add_shared_parameters(METHOD_PARAMETERS | {"method": _METHOD}), "silhouette")
        | {"centers": CENTERS},
        Handler("model", fit_model_table, MODEL_COLUMNS, SamplingCollector),
    ),
    SqlFunction(
        "cluster_predict",
        "Give each row its cluster under a model, with its distance and outlier score. Streams.",
        "WITH model AS (FROM cluster_model('survey')) FROM cluster_predict('survey', 'model')",
        "cluster_predict",
        PREDICT_PARAMETERS,
        required=("source", "model"),
    ),
    SqlFunction(
        "cluster_refit",
        "Fit a model again on other rows, so that its clusters keep their numbers.",
        "WITH model AS (FROM cluster_model('survey')) FROM cluster_refit('survey', 'model')",
        "cluster_refit",
        handler=Handler("model", refit_model, MODEL_COLUMNS, RefitCollector),
        required=("source", "model"),
    ),
    SqlFunction(
        "cluster_model_sql",
        "Write a model as a SQL expression for cluster, which runs in a plain DuckDB.",
        "WITH model AS (FROM cluster_model('survey')) FROM cluster_model_sql('model')",
        "cluster_model_sql",
        required=("model",),
    ),
)
