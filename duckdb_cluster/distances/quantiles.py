"""Weighted quantiles of one column, overall or per cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.indexing import compute_offsets
from duckdb_cluster.distances.members import group_by_cluster
from duckdb_cluster.kernels.quantiles import compute_run_quantiles

QUARTILES = (0.25, 0.5, 0.75)


class SortedRuns(NamedTuple):
    """Concatenated sorted runs of weighted values. Weights must be rounded so that their sums are exact."""

    values: FloatArray
    weights: FloatArray
    offsets: IntArray

    def compute_quantiles(self, probabilities: Sequence[float]) -> FloatArray:
        result = np.empty((len(self.offsets) - 1, len(probabilities)))
        compute_run_quantiles(*self, np.array(probabilities), result)
        return result


def sort_unweighted_runs(values: FloatArray, offsets: IntArray) -> SortedRuns:
    """Return the distinct non-NaN values of each of a few long runs, with their counts as weights."""
    runs = [np.unique(run[~np.isnan(run)], return_counts=True) for run in np.split(values, offsets[1:-1])]
    distinct_values, counts = zip(*runs)
    return SortedRuns(
        np.concatenate(distinct_values),
        np.concatenate(counts, dtype=float),
        compute_offsets(np.array(list(map(len, counts)))),
    )


class SortedColumn:
    """A column's non-NaN values, sorted. `sort_ties_by_weight` makes sums independent of the input order."""

    def __init__(self, values: FloatArray, weights: FloatArray | None, sort_ties_by_weight: bool = False) -> None:
        present = np.flatnonzero(~np.isnan(values := np.ascontiguousarray(values)))
        present_weights = np.ones(len(present)) if weights is None else weights[present]
        order = np.lexsort((present_weights, values[present])) if sort_ties_by_weight else values[present].argsort()
        self._indices = present[order]
        self.single_run = SortedRuns(
            values[self._indices],
            present_weights if weights is None else present_weights[order],
            np.array([0, len(order)]),
        )

    def split_by_cluster(self, labels: IntArray, k: int) -> SortedRuns:
        """Return one run for each label in 0..k-1."""
        if k == 1:
            return self.single_run
        indices, weights, offsets = group_by_cluster(self.single_run.weights, labels[self._indices], k)
        return SortedRuns(self.single_run.values[indices], weights, offsets)
