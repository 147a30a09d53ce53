"""The base of the methods that optimize k centers and assign each point to the nearest."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_center_distances, relocate_empty_centers
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.members import argmin_by_cluster
from duckdb_cluster.methods.base import ClusteringMethod, Fitter
from duckdb_cluster.methods.result import Assignment, ClusteringResult, ClusterState
from duckdb_cluster.parameters import DEFAULT_K, K

# Maps point indices to a mask of them.
type PointFilter = Callable[[IntArray], BoolArray]


class CenterFit(NamedTuple):
    """The centers that an algorithm found, before the points are assigned."""

    centers: FloatArray  # (k, d)
    # (k,) The indices of the points that the centers are, for k-medoids.
    medoids: IntArray | None = None
    iterations: int = 0
    converged: bool = True
    # (n,) Each point's nearest center where the algorithm has proved it, and -1 elsewhere.
    certain_labels: IntArray | None = None


@dataclass(frozen=True, kw_only=True)
class CenterBasedMethod(ClusteringMethod):
    # The size of the sample for `estimate_centers`.
    estimation_sample_size: ClassVar[int] = 40_000

    k: int | None = K.with_default(DEFAULT_K).as_field()

    @abstractmethod
    def create_center_search(self, dataset: WeightedDataset) -> Callable[[int], CenterFit]:
        """Do the work that all k share, and return the search for one k."""

    @abstractmethod
    def refine_centers(self, dataset: WeightedDataset, centers: FloatArray) -> CenterFit:
        """Optimize locally from the given centers."""

    @property
    def supports_estimation(self) -> bool:
        """Whether `estimate_centers` approximates a fit with these arguments."""
        return True

    def estimate_centers(
        self,
        dataset: WeightedDataset,
        sample: WeightedDataset,
        k: int,
        initial_centers: FloatArray | None = None,
        is_available: PointFilter | None = None,
    ) -> FloatArray:
        """Approximate the centers of a fit to `dataset` from its `sample`, locally if `initial_centers` are given.

        Where centers are points of `dataset`, `is_available` masks those that may be chosen.
        """
        if initial_centers is None:
            return self.create_center_search(sample)(k).centers
        return self.refine_centers(sample, initial_centers).centers

    def fit(self, dataset: WeightedDataset, k: int | None) -> ClusteringResult:
        return self.create_fitter(dataset)(k)

    def create_fitter(self, dataset: WeightedDataset) -> Fitter:
        get_search = functools.cache(lambda: self.create_center_search(dataset))

        def fit(k: int | None) -> ClusteringResult:
            assert k is not None
            if k == len(dataset.points) and dataset.missing_counts is None:
                return assign_to_centers(dataset, CenterFit(dataset.points, np.arange(k)))
            return assign_to_centers(dataset, get_search()(k))

        return fit

    def refine(self, dataset: WeightedDataset, state: ClusterState) -> ClusteringResult:
        return assign_to_centers(dataset, self.refine_centers(dataset, state.centers))


def assign_to_centers(dataset: WeightedDataset, fit: CenterFit) -> ClusteringResult:
    """Label each point by its nearest center. An empty cluster is relocated, or dropped if no point is left for it."""
    centers, medoids = fit.centers, fit.medoids
    while True:
        if fit.certain_labels is None or centers is not fit.centers:
            labels, distances = dataset.distance.assign_points(dataset.points, centers)
        else:
            labels, near_ties = fit.certain_labels.copy(), np.flatnonzero(fit.certain_labels < 0)
            labels[near_ties] = dataset.distance.assign_points(dataset.points[near_ties], centers)[0]
            distances = compute_center_distances(dataset, labels, centers)
        sizes = np.bincount(labels, minlength=len(centers))
        if sizes.all():
            break
        if medoids is None and distances.any():
            centers = relocate_empty_centers(dataset, centers, np.flatnonzero(sizes == 0)[:1])
        else:
            centers, medoids = centers[sizes > 0], None if medoids is None else medoids[sizes > 0]
    return ClusteringResult(
        ClusterState(centers),
        Assignment(labels, distances),
        argmin_by_cluster(distances, labels, len(centers)) if medoids is None else medoids,
        centers_are_medoids=medoids is not None,
        iteration_count=int(fit.iterations),
        converged=bool(fit.converged),
    )
