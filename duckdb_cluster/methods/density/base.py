"""What DBSCAN and HDBSCAN share: limits, medoids, and prediction from exemplars."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_center_distances
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.graph_index import create_neighbor_index
from duckdb_cluster.distances.members import ClusterMembers, group_by_cluster
from duckdb_cluster.distances.metrics import MINKOWSKI_P
from duckdb_cluster.distances.neighbors import NeighborIndex, get_max_indexed_points, sort_spatially
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.medoids import estimate_medoids
from duckdb_cluster.methods.nearest import predict_nearest
from duckdb_cluster.methods.result import Assignment, ClusteringResult, ClusterState, Exemplars
from duckdb_cluster.parameters import Integer
from duckdb_cluster.runtime.limits import validate_row_count

ROW_COUNT = Integer(1, 10**12)
# The limit on points times neighbors per point.
MAX_NEIGHBOR_PAIRS = 10**10


def _compute_medoid_distances(dataset: WeightedDataset, labels: IntArray, medoids: FloatArray) -> FloatArray:
    """Return each point's distance to the medoid of its cluster, or NaN if it has none."""
    if not len(medoids):
        return np.full(len(labels), np.nan)
    distances = compute_center_distances(dataset, np.maximum(labels, 0), medoids)
    distances[labels < 0] = np.nan
    return distances


@dataclass(frozen=True, kw_only=True)
class DensityMethod(ClusteringMethod):
    """A method that finds the number of clusters itself, and labels the points of low density as noise."""

    has_noise = True
    accepts_distances = True

    p: float | None = MINKOWSKI_P.as_field()

    @property
    def has_quadratic_cost(self) -> bool:
        return True  # in many columns

    def build_index(self, dataset: WeightedDataset, min_samples: float) -> NeighborIndex:
        """Index the dataset, unless it is too large to search for `min_samples` neighbors per point."""
        point_count, column_count = dataset.points.shape
        hint = "Fit cluster_model on a USING SAMPLE of the rows, and label them all with cluster_predict"
        name = f"{self.name} in {column_count:,} column{'s' * (column_count != 1)}"
        validate_row_count(point_count, get_max_indexed_points(dataset.distance), name, hint)
        max_min_samples = int(MAX_NEIGHBOR_PAIRS / point_count * dataset.weights.mean())
        if dataset.distance.has_all_pairs and point_count**2 > MAX_NEIGHBOR_PAIRS and min_samples > max_min_samples:
            raise ClusterError(
                f"min_samples can be at most {max_min_samples:,} for {point_count:,} distinct rows, "
                f"not {min_samples:,.0f}",
                hint=t"Use a smaller value, such as {Argument('min_samples', min(100, max_min_samples))}",
                parameter="min_samples",
                value=min_samples,
            )
        return create_neighbor_index(dataset.points, dataset.distance)

    def create_result(
        self, dataset: WeightedDataset, labels: IntArray, exemplars: Exemplars, columns: Mapping[str, NDArray[Any]]
    ) -> ClusteringResult:
        """Add medoids and distances to labels that are NOISE or from 0 to k - 1. k may be 0."""
        k = max(int(labels.max()) + 1, 0)
        medoids: IntArray = np.empty(0, np.intp)
        if k:
            indices, weights, offsets = group_by_cluster(dataset.weights, np.where(labels < 0, k, labels), k + 1)
            members = ClusterMembers(indices[: offsets[k]], weights[: offsets[k]], offsets[:-1])
            medoids = estimate_medoids(dataset, members, self.seed)
        centers = dataset.points[medoids]
        assignment = Assignment(labels, _compute_medoid_distances(dataset, labels, centers), columns=columns)
        return ClusteringResult(ClusterState(centers, exemplars), assignment, medoids, centers_are_medoids=True)

    def predict(self, state: ClusterState, points: FloatArray, distance: DistanceFunction) -> Assignment:
        return self.create_predictor(state, distance)(points)

    def create_predictor(self, state: ClusterState, distance: DistanceFunction) -> Callable[[FloatArray], Assignment]:
        """Return the default prediction, with the exemplars of complete points found on a k-d tree."""
        if state.exemplars is None or not len(state.centers):
            return functools.partial(predict_nearest, state, distance=distance)
        exemplar_points = state.exemplars.points
        index = create_neighbor_index(np.require(exemplar_points, requirements=["C", "W"]), distance)

        def find_exemplars(points: FloatArray) -> tuple[IntArray, FloatArray]:
            nearest, distances = np.empty(len(points), np.intp), np.empty(len(points))
            is_incomplete = np.isnan(points).any(axis=1)
            if is_incomplete.any():
                nearest[is_incomplete], distances[is_incomplete] = distance.assign_with_missing(
                    points[is_incomplete], exemplar_points
                )
            if (rows := np.flatnonzero(~is_incomplete)).size:
                rows = rows[sort_spatially(points[rows])]
                slots, reduced_distances = index.find_nearest(points[rows])
                nearest[rows], distances[rows] = index.point_indices[slots], index.to_distances(reduced_distances)
            return nearest, distances

        return functools.partial(predict_nearest, state, distance=distance, find_exemplars=find_exemplars)

    def find_state_problem(self, state: ClusterState) -> str | None:
        has_radii = state.exemplars is not None and state.exemplars.radii is not None
        return None if has_radii or not len(state.centers) else "exemplars or exemplar_radii are missing"

    def build_label_sql(self, nearest_label_sql: str) -> str:
        return nearest_label_sql
