"""A dendrogram as a sequence of merges."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.indexing import take_rows


class Dendrogram(NamedTuple):
    """The n - 1 merges in order. Each row of `pairs` holds one point index from each of the two merged clusters."""

    pairs: IntArray
    heights: FloatArray

    @classmethod
    def allocate(cls, point_count: int) -> Dendrogram:
        return cls(np.empty((point_count - 1, 2), np.intp), np.empty(point_count - 1))

    def sort_by_height(self) -> Dendrogram:
        order = self.heights.argsort()  # several times faster than a stable sort, which only ties need
        heights = take_rows(self.heights, order)
        if (heights[1:] == heights[:-1]).any():
            order = self.heights.argsort(kind="stable")
        return Dendrogram(take_rows(self.pairs, order), heights)
