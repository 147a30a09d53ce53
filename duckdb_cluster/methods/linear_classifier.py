"""The method of a typing model: one linear score for each cluster. It predicts, but is no clustering function."""

from dataclasses import dataclass

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.metrics import METRIC
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.result import UNASSIGNED, Assignment, ClusteringResult, ClusterState


def compute_scores(state: ClusterState, points: FloatArray) -> FloatArray:
    """Return (k, n) scores. Each is summed in column order, so it does not depend on the other points."""
    coefficients, level_scores = state.components["coefficients"], state.components["level_scores"]
    scores = np.repeat(state.components["intercept"][:, None], len(points), axis=1)
    for column, values in enumerate(np.ascontiguousarray(points.T)):
        scores += coefficients[:, column, None] * values
        if level_scores[:, column].any():
            is_known = (values >= 0) & (values < level_scores.shape[2])
            scores += level_scores[:, column, np.where(is_known, values, 0).astype(np.intp)] * is_known
    return scores


@dataclass(frozen=True, kw_only=True)
class LinearClassifier(ClusteringMethod):
    """A state has `intercept` (k,), `coefficients` (k, d), and `level_scores` (k, d, levels) for the categories."""

    name = "typing"
    metrics = ("gower",)
    result_columns = {"probability": "DOUBLE", "probabilities": "DOUBLE[]"}  # noqa: RUF012

    metric: str = METRIC.with_default("gower").as_field()

    def fit(self, dataset: WeightedDataset, k: int | None) -> ClusteringResult:
        raise ClusterError(
            "a typing model learns from labels, so it cannot be refitted on unlabeled rows",
            hint="Refit the model that made the clusters, and pass its predictions to cluster_typing",
            parameter="model",
        )

    @np.errstate(over="ignore", invalid="ignore")
    def predict(self, state: ClusterState, points: FloatArray, distance: DistanceFunction) -> Assignment:
        scores = compute_scores(state, points)
        labels, odds = scores.argmax(axis=0), np.exp(scores - scores.max(axis=0))
        is_assigned = np.isfinite(scores).all(axis=0)
        # Gower distance to the cluster's center. Its parameter caps a category's difference at 1.
        differences = np.minimum(np.abs(points - state.centers[labels]), distance.parameters[: points.shape[1]])
        distances = np.where(is_assigned, differences.mean(axis=1), np.nan)
        return Assignment(np.where(is_assigned, labels, UNASSIGNED), distances, (odds / odds.sum(axis=0)).T)

    def find_state_problem(self, state: ClusterState) -> str | None:
        shape = state.centers.shape
        for name, dimension_count in ("intercept", 1), ("coefficients", 2), ("level_scores", 3):
            array = state.components.get(name)
            if array is None or array.ndim != dimension_count or array.shape[:2] != shape[:dimension_count]:
                return f"its {name} is missing, or does not match its features"
        return None

    def build_label_sql(self, nearest_label_sql: str) -> str:
        term = "x * state['coefficients'][c][i] + coalesce(state['level_scores'][c][i][TRY_CAST(x + 1 AS INTEGER)], 0)"
        scores = (
            f"list_transform(state['intercept'], lambda b, c: b + list_sum(list_transform(point, lambda x, i: {term})))"
        )
        label = f"list_transform([{scores}], lambda scores: list_position(scores, list_max(scores)))[1]"
        return f"CASE WHEN list_count(point) = len(point) THEN {label} END"
