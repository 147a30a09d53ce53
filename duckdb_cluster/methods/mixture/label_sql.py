"""A mixture's most probable component as a SQL expression, for cluster_model_sql.

The expressions read `point` and `state`, as `ClusteringMethod.build_label_sql` describes. They omit the terms of the
log densities that are equal for all components.
"""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.methods.mixture.gaussian import factorize_covariances
from duckdb_cluster.methods.mixture.state import FittedMixture
from duckdb_cluster.quoting import bind_variable

# For each nominal column, the index of the point's level among those of all columns, or NULL.
_LEVELS = """list_transform(state['nominal_columns'], lambda j, i: state['level_offsets'][i] + list_position(
 list_transform(state['level_values'][state['level_offsets'][i] + 1:state['level_offsets'][i + 1]],
  lambda v: abs(v - point[j]) <= state['level_tolerances'][i]), true))"""
_CATEGORICAL = "coalesce(list_sum(list_transform(levels, lambda l: state['log_probabilities'][c][l])), 0)"

# The Gaussian terms are -2 times the log density. A missing value has the residual NULL.
_RESIDUALS = "list_transform(state['continuous_columns'], lambda j, i: point[j] - state['means'][c][i])"
_DIAGONAL = """coalesce(list_sum(list_transform(residuals,
 lambda r, i: r * r / state['variances'][c][i] + ln(state['variances'][c][i]))), 0)"""
_COMPLETE = """state['log_determinants'][c]
 + list_sum(list_transform(state['whiteners'][c],
 lambda w, i: pow(list_sum(list_transform(w[:i], lambda v, j: v * residuals[j])), 2)))"""
# Gaussian elimination of the present columns' covariances, bordered by their residuals, leaves minus the squared
# Mahalanobis distance in the corner. The logarithms of the pivots are subtracted there too.
_PRESENT = "list_filter(range(1, len(point) + 1), lambda j: point[j] IS NOT NULL)"
_BORDERED = """list_append(
 list_transform(present, lambda a: list_append(list_select(state['covariances'][c][a], present), residuals[a])),
 list_append(list_select(residuals, present), 0))"""
_INCOMPLETE = f"""-list_reduce(list_prepend({_BORDERED}, list_transform(present, lambda a: []::DOUBLE[][])),
 lambda m, unused: list_transform(m[2:], lambda x, a: list_transform(x[2:], lambda v, b:
  v - x[1] * m[1][b + 1] / m[1][1] - CASE WHEN least(a, b) + 1 = len(x) THEN ln(m[1][1]) ELSE 0 END)))[1][1]"""


def get_sql_constants(mixture: FittedMixture) -> dict[str, FloatArray | IntArray]:
    """Return every array that the expressions read. Those of an absent family or structure are empty."""
    parameters = {name: array[0] for name, array in mixture.parameters.items()}
    categorical, gaussian = mixture.categorical, mixture.gaussian
    no_indices, no_values = np.empty(0, np.intp), np.empty((0, 0))
    covariances = parameters.get("covariances", np.empty((0, 0, 0)))
    whiteners, log_determinants = factorize_covariances(covariances)
    return {
        "log_proportions": np.log(parameters["weights"]),
        "nominal_columns": categorical.column_indices + 1 if categorical else no_indices,
        "level_offsets": categorical.offsets if categorical else no_indices,
        "level_values": categorical.level_values if categorical else np.empty(0),
        "level_tolerances": categorical.tolerances if categorical else np.empty(0),
        "log_probabilities": np.log(parameters.get("level_probabilities", no_values)),
        "continuous_columns": gaussian.column_indices + 1 if gaussian else no_indices,
        "means": parameters.get("means", no_values),
        "variances": parameters.get("variances", no_values),
        "covariances": covariances,
        "whiteners": np.tril(whiteners),
        "log_determinants": log_determinants,
    }


def _build_argmax(score: str) -> str:
    scores = f"list_transform(state['log_proportions'], lambda log_proportion, c: log_proportion + {score})"
    label = bind_variable("scores", scores, "list_position(scores, list_max(scores))")
    return f"CASE WHEN list_count(point) > 0 THEN {label} END"


def build_latent_class_sql() -> str:
    gaussian = bind_variable("residuals", _RESIDUALS, _DIAGONAL)
    return bind_variable("levels", _LEVELS, _build_argmax(f"{_CATEGORICAL} - {gaussian} / 2"))


def build_gaussian_mixture_sql() -> str:
    cases = (
        f"CASE WHEN len(state['variances']) > 0 THEN {_DIAGONAL}\n"
        f"WHEN list_count(point) = len(point) THEN {_COMPLETE}\n"
        f"ELSE {bind_variable('present', _PRESENT, _INCOMPLETE)} END"
    )
    return _build_argmax(f"-0.5 * {bind_variable('residuals', _RESIDUALS, cases)}")
