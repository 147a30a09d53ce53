"""A classification tree by Gini impurity (Breiman, Friedman, Olshen and Stone, 1984), for describing clusters."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.runtime.execution import parallel_map

# A leaf has at least this many rows, and this share of all rows, unless that exceeds half of the smallest class.
_MIN_LEAF_SIZE = 5
_MIN_LEAF_SHARE = 0.005


class Split(NamedTuple):
    """A test on one column. Rows go left if their value is at most `threshold`, or for a category in `left_codes`."""

    column: int
    threshold: float
    left_codes: FloatArray | None
    is_missing_left: bool

    def find_left_rows(self, values: FloatArray) -> BoolArray:
        is_left = values <= self.threshold if self.left_codes is None else np.isin(values, self.left_codes)
        return is_left | np.isnan(values) if self.is_missing_left else is_left


class Branch(NamedTuple):
    split: Split
    left: Node
    right: Node


# A leaf is its class.
type Node = Branch | int


def _round_threshold(low: float, high: float) -> float:
    """Return a number with few digits in [low, high). It is in the lower half, so that it also separates FLOATs."""
    middle = low / 2 + high / 2
    for digits in range(16):
        for candidate in (float(f"{value:.{digits}e}") for value in (low, low / 2 + middle / 2)):
            if low <= candidate < middle:
                return candidate + 0
    return low


def _compute_purity(sums: FloatArray) -> FloatArray:
    """Return weight times (1 - Gini impurity), for class weights along the first axis."""
    return np.einsum("i...,i...->...", sums, sums) / np.maximum(sums.sum(axis=0), 1e-300)


class _TreeBuilder:
    def __init__(self, values: FloatArray, is_category: BoolArray, labels: IntArray, weights: FloatArray) -> None:
        self._columns, self._is_category = np.ascontiguousarray(values.T), is_category
        self._labels, self._weights, self._class_count = labels, weights, int(labels.max()) + 1
        min_leaf_size = max(_MIN_LEAF_SIZE, int(len(labels) * _MIN_LEAF_SHARE))
        self._min_leaf_size = max(1, min(min_leaf_size, np.bincount(labels).min() // 2))

    def _find_split(self, column: int, rows: IntArray) -> tuple[float, Split | None]:
        """Return the best split on `column`, and its children's total purity."""
        distinct, codes, counts = np.unique(self._columns[column, rows], return_inverse=True, return_counts=True)
        k, present_count = self._class_count, len(distinct) - int(np.isnan(distinct[-1]))
        cells = self._labels[rows] * len(distinct) + codes
        sums = np.bincount(cells, self._weights[rows], k * len(distinct)).reshape(k, -1)
        totals, missing_sums = sums.sum(axis=1, keepdims=True), sums[:, present_count:].sum(axis=1, keepdims=True)
        missing_count, sums = counts[present_count:].sum(), sums[:, :present_count]
        # Ordering a category's levels by one class's share finds the best subset for that class against the others.
        orders = np.argsort(-sums / sums.sum(axis=0), kind="stable") if self._is_category[column] else [slice(None)]
        best: tuple[float, Split | None] = -np.inf, None
        for order in orders if present_count else ():
            present_sums, present_counts = sums[:, order].cumsum(axis=1), counts[:present_count][order].cumsum()
            for is_missing_left in (False, True) if missing_count else (False,):
                left_sums = present_sums + missing_sums if is_missing_left else present_sums
                left_counts = present_counts + missing_count * is_missing_left
                purities = _compute_purity(left_sums) + _compute_purity(totals - left_sums)
                purities[np.minimum(left_counts, len(rows) - left_counts) < self._min_leaf_size] = -np.inf
                if purities[index := int(purities.argmax())] <= best[0]:
                    continue
                left_codes = distinct[order][: index + 1] if self._is_category[column] else None
                threshold = _round_threshold(*distinct[index : index + 2]) if index + 1 < present_count else np.inf
                best = purities[index], Split(column, threshold, left_codes, is_missing_left)
        return best

    def build_node(self, rows: IntArray, depth: int) -> Node:
        totals = np.bincount(self._labels[rows], self._weights[rows], self._class_count)
        if not depth or np.count_nonzero(totals) == 1:
            return int(totals.argmax())
        candidates = parallel_map(lambda column: self._find_split(column, rows), range(len(self._columns)), "splitting")
        if (split := max(candidates, key=lambda candidate: candidate[0])[1]) is None:
            return int(totals.argmax())
        is_left = split.find_left_rows(self._columns[split.column, rows])
        left, right = self.build_node(rows[is_left], depth - 1), self.build_node(rows[~is_left], depth - 1)
        return left if isinstance(left, int) and left == right else Branch(split, left, right)


def build_decision_tree(
    values: FloatArray, is_category: BoolArray, labels: IntArray, weights: FloatArray, max_depth: int
) -> Node:
    """Grow a tree on (n, d) `values`, with NaN for missing ones. Sibling leaves of one class are merged."""
    return _TreeBuilder(values, is_category, labels, weights).build_node(np.arange(len(labels)), max_depth)
