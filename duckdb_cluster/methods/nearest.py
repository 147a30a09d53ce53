"""Prediction by the nearest center or exemplar, and the choice of exemplars."""

from collections.abc import Callable

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_center_distances
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.methods.result import NOISE, UNASSIGNED, Assignment, ClusterState, Exemplars
from duckdb_cluster.runtime.execution import report_progress

# Each round of condensing adds at most this share of the exemplars so far. More would add redundant ones.
_EXEMPLAR_GROWTH_RATE = 0.1


def predict_nearest(
    state: ClusterState,
    points: FloatArray,
    distance: DistanceFunction,
    find_exemplars: Callable[[FloatArray], tuple[IntArray, FloatArray]] | None = None,
) -> Assignment:
    """Label each point by its nearest exemplar if there are any, and else by its nearest center.

    A point beyond that exemplar's radius is noise. Without radii, a point that could not have taken part in the fit
    because it is incomplete goes to its nearest center. Distances are always to the center of the point's cluster.
    `find_exemplars` replaces the brute-force search for the nearest exemplars.
    """
    if not len(state.centers):
        is_assignable = 2 * np.isnan(points).sum(axis=1) <= points.shape[1]
        return Assignment(np.where(is_assignable, NOISE, UNASSIGNED), np.full(len(points), np.nan))
    if (exemplars := state.exemplars) is None:
        return Assignment(*distance.assign_with_missing(points, state.centers))

    indices, exemplar_distances = (
        find_exemplars(points) if find_exemplars else distance.assign_with_missing(points, exemplars.points)
    )
    labels, distances = np.where(indices < 0, UNASSIGNED, exemplars.labels[indices]), np.full(len(points), np.nan)
    if exemplars.radii is not None:
        labels[exemplar_distances > exemplars.radii[indices] * (1 + TIE_TOLERANCE)] = NOISE
    is_incomplete = np.isnan(points).any(axis=1) & (not distance.metric.accepts_missing)
    if (rows := np.flatnonzero((labels >= 0) & ~is_incomplete)).size:
        dataset = WeightedDataset(points[rows], np.ones(len(rows)), distance)
        distances[rows] = compute_center_distances(dataset, labels[rows], state.centers)
    if exemplars.radii is None and is_incomplete.any():
        labels[is_incomplete], distances[is_incomplete] = distance.assign_with_missing(
            points[is_incomplete], state.centers
        )
    elif exemplars.radii is not None:
        for label in np.unique(labels[is_incomplete & (labels >= 0)]).tolist():
            rows = np.flatnonzero(is_incomplete & (labels == label))
            distances[rows] = distance.assign_with_missing(points[rows], state.centers[[label]])[1]
    return Assignment(labels, distances)


def condense_exemplars(dataset: WeightedDataset, labels: IntArray, seed_indices: IntArray, max_count: int) -> Exemplars:
    """Return a subset of the points whose nearest-neighbor rule reproduces `labels` (Hart, 1968).

    Starts from `seed_indices` and adds misclassified points in rounds. Stops early above `max_count` exemplars.
    """
    points, distance = dataset.points, dataset.distance
    is_exemplar = np.zeros(len(points), bool)
    nearest_labels, nearest_distances = np.full(len(points), UNASSIGNED), np.full(len(points), np.inf)
    added = np.unique(seed_indices)
    while len(added):
        is_exemplar[added] = True
        exemplar_indices = np.flatnonzero(is_exemplar)
        if len(exemplar_indices) > max_count:
            break
        report_progress(f"{len(exemplar_indices):,} exemplars")
        indices, distances = distance.assign_points(points, points[added])
        is_nearer = distances < nearest_distances
        nearest_labels[is_nearer], nearest_distances[is_nearer] = (
            labels[added[indices[is_nearer]]],
            distances[is_nearer],
        )
        misclassified = np.flatnonzero((nearest_labels != labels) & ~is_exemplar)
        if not len(misclassified):  # the incremental update breaks ties in another way than prediction does
            indices, nearest_distances = distance.assign_points(points, points[exemplar_indices])
            nearest_labels = labels[exemplar_indices[indices]]
            added = np.flatnonzero((nearest_labels != labels) & ~is_exemplar)
        else:
            step = int(np.ceil(len(misclassified) / (1 + _EXEMPLAR_GROWTH_RATE * len(exemplar_indices))))
            added = misclassified[step // 2 :: step]
    return Exemplars(points[is_exemplar], labels[is_exemplar])
