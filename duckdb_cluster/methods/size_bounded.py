"""`min_share` and `max_share`: center-based clustering with an optimal bounded assignment (Bradley et al., 2000)."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_center_distances
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.members import argmin_by_cluster
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.methods.base import Fitter
from duckdb_cluster.methods.center_based import CenterBasedMethod, CenterFit
from duckdb_cluster.methods.iteration import iterate_until_converged
from duckdb_cluster.methods.restarts import REFINED_RESTART_COUNT, search_with_restarts
from duckdb_cluster.methods.result import Assignment, ClusteringResult, ClusterState
from duckdb_cluster.methods.transportation import Transport, TransportSolver, round_transport
from duckdb_cluster.parameters import MAX_ITER, Number, Parameter

# Returns the centers of non-empty clusters, given the points' labels and the previous centers.
type CenterUpdate = Callable[[IntArray, CenterFit], CenterFit]

MAX_BOUNDED_CLUSTERS = 500
# A bound on shares that is missed by less than this is met, so that 0.333333333 stands for a third.
_SHARE_TOLERANCE = 1e-9
_RELATIVE_COST_TOLERANCE = 1e-6
_REFINEMENT_BUDGET = 1e6  # points x k x starts that continue on all points
_CONFIRMATION_COUNT, _CONFIRMATION_TOLERANCE = 4, 1e-4
# The least steps, in weights of the heaviest point, by which successive attempts tighten a bound that rounding breaks.
_TIGHTENING_STEPS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 1, 1)


def _compute_violations(dataset: WeightedDataset, labels: IntArray, bounds: FloatArray) -> FloatArray:
    """Return (2, k): the weight by which each cluster is below its lower bound, and above its upper one."""
    loads = np.bincount(labels, dataset.weights, bounds.shape[1])
    violations = np.array([bounds[0] - loads, loads - bounds[1]])
    return np.where(violations > _SHARE_TOLERANCE * loads.sum(), violations, 0)


def _fill_empty_clusters(dataset: WeightedDataset, labels: IntArray, centers: FloatArray) -> IntArray:
    """Give each empty cluster its nearest point among those that are not alone in their cluster."""
    for cluster in np.flatnonzero(np.bincount(labels, minlength=len(centers)) == 0):
        distances = dataset.distance.compute_matrix(centers[[cluster]], dataset.points)[0]
        labels = labels.copy()
        labels[np.where(np.bincount(labels)[labels] > 1, distances, np.inf).argmin()] = cluster
    return labels


class _SearchState(NamedTuple):
    fit: CenterFit
    # The solution for the centers before `fit`.
    transport: Transport | None = None


class _BoundedSearch:
    """Lloyd's algorithm on one dataset, under (2, k) `bounds` on the clusters' weights."""

    def __init__(self, method: SizeBoundedMethod, bounds: FloatArray, dataset: WeightedDataset) -> None:
        self._dataset, self._bounds = dataset, bounds
        self._solver = TransportSolver(dataset, method.cost_power)
        self._update_centers = method.create_center_update(dataset)
        self._max_iter = method.get_arguments().get("max_iter", MAX_ITER.default)

    def _run_iteration(self, state: _SearchState) -> tuple[_SearchState, bool]:
        fit, previous = state
        transport = self._solver.solve(fit.centers, self._bounds, None if previous is None else previous.prices)
        if previous and transport.cost >= previous.cost * (1 - _RELATIVE_COST_TOLERANCE):
            return _SearchState(fit, transport), True
        labels = _fill_empty_clusters(self._dataset, transport.labels, fit.centers)
        return _SearchState(self._update_centers(labels, fit), transport), False

    def __call__(self, centers: FloatArray) -> tuple[float, CenterFit]:
        # k-means++ returns fewer seeds where the other points are all at distance 0 from them.
        start = _SearchState(CenterFit(np.resize(centers, (self._bounds.shape[1], centers.shape[1]))))
        (fit, transport), iterations, converged = iterate_until_converged(self._run_iteration, start, self._max_iter)
        assert transport is not None
        return transport.cost, fit._replace(iterations=iterations, converged=converged)

    def _assign_whole_points(self, centers: FloatArray) -> IntArray:
        """Where rounding the split points breaks a bound, tighten it and solve again, while that is feasible."""
        dataset, bounds, prices, attempts = self._dataset, self._bounds, None, []
        for step in _TIGHTENING_STEPS:
            transport = self._solver.solve(centers, bounds, prices)
            labels, prices = _fill_empty_clusters(dataset, round_transport(transport), centers), transport.prices
            violations = _compute_violations(dataset, labels, self._bounds)
            attempts.append((violations.max(), labels))
            bounds = bounds + np.sign(violations) * np.maximum(violations, step * dataset.weights.max()) * [[1], [-1]]
            is_feasible = (bounds[0] <= bounds[1]).all() and bounds[0].sum() <= dataset.weights.sum() <= bounds[1].sum()
            if not (violations.any() and is_feasible):
                break
        return min(attempts, key=lambda attempt: attempt[0])[1]

    def create_result(self, fit: CenterFit) -> ClusteringResult:
        labels = self._assign_whole_points(fit.centers)
        centers, medoids, *_ = self._update_centers(labels, fit)
        distances = compute_center_distances(self._dataset, labels, centers)
        return ClusteringResult(
            ClusterState(centers),
            Assignment(labels, distances),
            argmin_by_cluster(distances, labels, len(centers)) if medoids is None else medoids,
            centers_are_medoids=medoids is not None,
            iteration_count=fit.iterations,
            converged=fit.converged,
        )


@dataclass(frozen=True, kw_only=True)
class SizeBoundedMethod(CenterBasedMethod):
    accepts_centers = True

    min_share: float | None = Parameter(
        Number(0, 1), None, "The least share of the rows, by weight, that each cluster must have."
    ).as_field()
    max_share: float | None = Parameter(
        Number(0, 1), None, "The greatest share of the rows, by weight, that a cluster may have."
    ).as_field()

    @abstractmethod
    def create_center_update(self, dataset: WeightedDataset) -> CenterUpdate:
        """Return the step that minimizes the cost for fixed labels."""

    @property
    def has_size_bounds(self) -> bool:
        return self.min_share is not None or self.max_share is not None

    @property
    def supports_estimation(self) -> bool:
        return not self.has_size_bounds

    def _validate_shares(self, k: int, heaviest_share: float) -> None:
        min_share, max_share = self.min_share or 0, 1 if self.max_share is None else self.max_share
        if k > MAX_BOUNDED_CLUSTERS:
            raise ClusterError(
                f"min_share and max_share take a k of at most {MAX_BOUNDED_CLUSTERS}, not {k:,}",
                hint=t"Split the rows with {Argument('partition_by', [...])}",
                parameter="k",
                value=k,
            )
        cause = f"with k = {k}"
        if heaviest_share > 1 / k:
            cause += f", where one row and those equal to it have {heaviest_share:.1%} of the weight"
        greatest_minimum = min(1 / k, (1 - heaviest_share) / (k - 1) if k > 1 else 1)
        least_maximum = max(1 / k, heaviest_share)
        for name, value, violation, limit, direction in (
            (
                "min_share",
                min_share,
                min_share - greatest_minimum,
                math.floor(greatest_minimum * 1e6 + 1e-4) / 1e6,
                "less",
            ),
            ("max_share", max_share, least_maximum - max_share, math.ceil(least_maximum * 1e6 - 1e-4) / 1e6, "more"),
        ):
            if violation > _SHARE_TOLERANCE:
                raise ClusterError(
                    t"{Argument(name, value)} is infeasible {cause}",
                    hint=t"Use {Argument(name, limit)} or {direction}",
                    parameter=name,
                    value=value,
                )

    def is_feasible(self, dataset: WeightedDataset, k: int) -> bool:
        try:
            if self.has_size_bounds:
                self._compute_bounds(dataset, k)
        except ClusterError:
            return False
        return True

    def _compute_bounds(self, dataset: WeightedDataset, k: int) -> FloatArray:
        """Return the (2, k) bounds on the clusters' weights. Integer bounds keep points of weight 1 from splitting."""
        weights, total = dataset.weights, float(dataset.weights.sum())
        self._validate_shares(k, float(weights.max()) / total)
        lower = max((self.min_share or 0) * total, float(weights.min()))
        upper, lowest_upper, highest_lower = (self.max_share or 1) * total, total / k, total / k
        if (weights == weights.round()).all():
            lower, highest_lower = math.ceil(lower * (1 - 1e-12)), math.floor(total / k)
            upper, lowest_upper = math.floor(upper * (1 + 1e-12)), math.ceil(total / k)
        return np.array([[min(lower, highest_lower)], [max(upper, lowest_upper)]], float).repeat(k, axis=1)

    def create_fitter(self, dataset: WeightedDataset) -> Fitter:
        fit_unbounded = super().create_fitter(dataset)

        def fit(k: int | None) -> ClusteringResult:
            assert k is not None
            bounds = self._compute_bounds(dataset, k)
            result = fit_unbounded(k)
            if result.cluster_count < k or not _compute_violations(dataset, result.assignment.labels, bounds).any():
                return result
            best = search_with_restarts(
                dataset,
                k,
                functools.partial(_BoundedSearch, self, bounds),
                restarts=self.get_arguments().get("restarts"),
                seed=self.seed,
                power=self.cost_power,
                given_starts=[result.state.centers],
                confirmation_count=_CONFIRMATION_COUNT,
                cost_tolerance=_CONFIRMATION_TOLERANCE,
                refined_count=min(REFINED_RESTART_COUNT, math.ceil(_REFINEMENT_BUDGET / (len(dataset.points) * k))),
            )
            return _BoundedSearch(self, bounds, dataset).create_result(best)

        return fit if self.has_size_bounds else fit_unbounded

    def refine(self, dataset: WeightedDataset, state: ClusterState) -> ClusteringResult:
        if not self.has_size_bounds:
            return super().refine(dataset, state)
        search = _BoundedSearch(self, self._compute_bounds(dataset, len(state.centers)), dataset)
        return search.create_result(search(state.centers)[1])
