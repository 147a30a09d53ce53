"""Partitioning around medoids (PAM; Kaufman and Rousseeuw, 1990): BUILD, then SWAP until no swap lowers the cost.

On large inputs, costs of lower precision shortlist the candidates, and float64 costs choose among them. The medoids
are those that float64 alone would give.
"""

import functools
from collections.abc import Iterator

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import pack_tiles
from duckdb_cluster.distances.members import argmin_by_cluster
from duckdb_cluster.distances.screening import CandidatePairs
from duckdb_cluster.distances.separable_sums import compute_total_distances
from duckdb_cluster.kernels.nearest import NEAREST_DISTANCE, SECOND_DISTANCE, TIE_TOLERANCE
from duckdb_cluster.methods.kmedoids.cost_table import CostTable
from duckdb_cluster.runtime.execution import report_progress

# The error that screening may have, as a share of an average cluster's cost. More would lengthen the shortlists.
_SCREENING_TOLERANCE = 0.02
# With fewer medoids for each swap, most points are near a swapped one.
_MIN_MEDOIDS_PER_SWAP = 9


class Pam:
    """Chooses medoids among points[candidates] to minimize the weighted distance sum of the `reference` points."""

    def __init__(self, points: FloatArray, candidates: IntArray, reference: WeightedDataset) -> None:
        self._points, self._candidates, self._reference = points, candidates, reference
        self._pairs = CandidatePairs(points, candidates, reference)
        self._built_medoids: list[int] = []
        self._build_table: CostTable | None = None
        self._coincides_with_medoid = np.zeros(len(candidates), bool)
        self._nearest_distances = np.full(len(reference.points), np.inf)

    @functools.cached_property
    def _reference_tiles(self) -> FloatArray:
        return pack_tiles(self._reference.points)

    def _update_table(self, table: CostTable | None, ranking: FloatArray, k: int, medoid_count: int) -> CostTable:
        """Return `table` updated for the `ranking` of k medoids, or a new table if another precision suits them."""
        cost = self._reference.compute_weighted_sum(ranking[NEAREST_DISTANCE])
        operands = self._pairs.select_operands(cost, _SCREENING_TOLERANCE / k) if k else self._pairs.exact
        if table is None or table.operands is not operands:
            table = CostTable(self._reference, operands, len(self._candidates), medoid_count)
        table.update_ranking(ranking)
        return table

    def _compute_exact_table(self, shortlist: IntArray, ranking: FloatArray, medoid_count: int) -> CostTable:
        operands = CandidatePairs(self._points, self._candidates[shortlist], self._reference).exact
        table = CostTable(self._reference, operands, len(shortlist), medoid_count)
        table.update_ranking(ranking)
        return table

    def _compute_nearest_distances(self, medoids: IntArray) -> FloatArray:
        """Return each reference point's distance to the nearest of `medoids`. Stored tiles are faster for a few."""
        distance, points = self._reference.distance, self._reference.points
        if len(medoids) > 4:
            return distance.find_nearest(points, self._points[medoids]).distances
        return distance.compute_matrix_to_tiles(self._points[medoids], self._reference_tiles, len(points)).min(axis=0)

    def _find_best_addition(self) -> int:
        reference = self._reference
        if not self._built_medoids and reference.points is self._points:  # some metrics need no pairwise distances here
            costs = compute_total_distances(reference, "choosing medoids")[self._candidates]
            return int((costs <= costs.min() + TIE_TOLERANCE * abs(costs.min())).argmax())
        ranking = np.zeros((3, len(self._nearest_distances)))
        ranking[NEAREST_DISTANCE] = self._nearest_distances
        table = self._build_table = self._update_table(self._build_table, ranking, len(self._built_medoids), 0)
        costs = np.where(self._coincides_with_medoid, np.inf, table.addition_costs)
        shortlist = table.find_possible_minima(costs, abs(float(costs.min())))
        if len(shortlist) > 1 and table.operands is not self._pairs.exact:
            costs = (table := self._compute_exact_table(shortlist, ranking, 0)).addition_costs
            shortlist = shortlist[table.find_possible_minima(costs, abs(float(costs.min())))]
        return int(shortlist[0])

    def build_medoids(self, k: int) -> IntArray:
        """BUILD: add medoids greedily. A larger k continues from a smaller one.

        Returns fewer than k indices if every candidate coincides with a medoid.
        """
        distance, tiles = self._reference.distance, self._pairs.exact.candidate_tiles
        while len(self._built_medoids) < k and not self._coincides_with_medoid.all():
            report_progress("choosing medoids", len(self._built_medoids) / k)
            medoid = self._candidates[self._find_best_addition()]
            self._built_medoids.append(medoid)
            self._nearest_distances = np.minimum(
                self._nearest_distances, self._compute_nearest_distances(np.array([medoid]))
            )
            distances = distance.compute_matrix_to_tiles(self._points[[medoid]], tiles, len(self._candidates))
            self._coincides_with_medoid |= distances[0] == 0
        return np.array(self._built_medoids[:k])

    def swap_medoids(self, medoids: IntArray, batch_swaps: bool = False) -> tuple[IntArray, int]:
        """SWAP: return medoids that no single swap improves, and the step count.

        `batch_swaps` applies independent swaps in one step, and proposes them by the screening costs alone. That is
        faster, but is not classic PAM.
        """
        reference, step_count, table = self._reference, 0, None
        ranking: FloatArray = np.array(
            reference.distance.find_nearest(reference.points, self._points[medoids]), np.float64
        )
        cost = reference.compute_weighted_sum(ranking[NEAREST_DISTANCE])
        while len(medoids) > 1 and cost > 0:
            report_progress("swapping medoids")
            table = self._update_table(table, ranking, len(medoids), len(medoids))
            for swaps in self._propose_swaps(table, medoids, ranking, cost, batch_swaps):
                trial = medoids.copy()
                trial[list(swaps)] = self._candidates[list(swaps.values())]
                trial_ranking = self._update_ranking(medoids, trial, ranking)
                trial_cost = reference.compute_weighted_sum(trial_ranking[NEAREST_DISTANCE])
                if trial_cost < cost * (1 - TIE_TOLERANCE):
                    break
            else:
                break
            medoids, ranking, cost, step_count = trial, trial_ranking, trial_cost, step_count + 1
        return medoids, step_count

    def _propose_swaps(
        self, table: CostTable, medoids: IntArray, ranking: FloatArray, cost: float, batch_swaps: bool
    ) -> Iterator[dict[int, int]]:
        """Yield the swaps to try in turn, as {removed medoid: candidate}. The last is the best single swap."""
        costs = np.where(np.isin(self._candidates, medoids, kind="sort"), np.inf, table.swap_costs)
        if costs.min() >= cost * (1 - TIE_TOLERANCE) + table.compute_error(cost):
            return
        if batch_swaps:
            if len(batch := self._select_independent_swaps(table, costs, medoids, cost)) > 1:
                yield batch
            if costs[best := int(costs.argmin())] < cost:
                yield {int(table.get_removal_losses(best).argmin()): best}
            return
        shortlist = table.find_possible_minima(costs, cost)
        removals = table.find_possible_minima(table.get_removal_losses(shortlist[0]), cost)
        if len(shortlist) + len(removals) > 2 and table.operands is not self._pairs.exact:
            table = self._compute_exact_table(shortlist, ranking, len(medoids))
            best = table.find_possible_minima(table.swap_costs, cost)[0]
            shortlist, removals = shortlist[best:], table.find_possible_minima(table.get_removal_losses(best), cost)
        yield {removals[0]: shortlist[0]}

    def _select_independent_swaps(
        self, table: CostTable, costs: FloatArray, medoids: IntArray, cost: float
    ) -> dict[int, int]:
        """Return improving swaps that affect disjoint clusters, as {removed medoid: candidate}."""
        max_cost = cost * (1 - TIE_TOLERANCE)
        improving = np.flatnonzero(costs < max_cost)
        candidate_labels = self._reference.distance.find_nearest(
            self._points, self._points[medoids], self._candidates[improving]
        ).labels
        best = argmin_by_cluster(costs[improving], candidate_labels, len(medoids))
        best = best[best >= 0]
        swaps, is_affected = {}, np.zeros(len(medoids), bool)
        best = best[np.argsort(costs[improving[best]], kind="stable")]
        for candidate, label in zip(improving[best].tolist(), candidate_labels[best].tolist()):
            if is_affected[label]:
                continue
            losses = np.where(is_affected, np.inf, table.get_removal_losses(candidate))
            removed_medoid = int(losses.argmin())
            if table.addition_costs[candidate] + losses[removed_medoid] < max_cost:
                swaps[removed_medoid] = candidate
                is_affected[removed_medoid] = is_affected[label] = True
        return swaps

    def _update_ranking(self, medoids: IntArray, trial: IntArray, ranking: FloatArray) -> FloatArray:
        """Return the ranking for `trial`. After few swaps, only the points near a swapped medoid are recomputed."""
        changed, indices, ranking = (medoids != trial).nonzero()[0], None, ranking.copy()
        distance, points = self._reference.distance, self._reference.points
        if _MIN_MEDOIDS_PER_SWAP * len(changed) <= len(medoids):
            swapped = np.append(medoids[changed], trial[changed])
            distances = self._compute_nearest_distances(swapped)
            indices = (distances <= ranking[SECOND_DISTANCE] * (1 + 4 * TIE_TOLERANCE)).nonzero()[0]
        ranking[:, slice(None) if indices is None else indices] = distance.find_nearest(
            points, self._points[trial], indices
        )
        return ranking
