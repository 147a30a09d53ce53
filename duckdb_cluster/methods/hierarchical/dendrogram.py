"""Building a dendrogram, numbering its nodes, and cutting it."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.union_find import label_merges
from duckdb_cluster.methods.hierarchical.linkages import LINKAGES
from duckdb_cluster.methods.hierarchical.merges import Dendrogram


class DendrogramNodes(NamedTuple):
    """Each merge's two child nodes and leaf count, and each leaf's root node."""

    children: IntArray
    sizes: IntArray
    roots: IntArray


def build_dendrogram(dataset: WeightedDataset, linkage: str) -> Dendrogram:
    return (
        LINKAGES[linkage].build_dendrogram(dataset, f"{linkage} linkage")
        if len(dataset.points) > 1
        else Dendrogram.allocate(1)
    )


def label_nodes(pairs: IntArray, leaf_count: int) -> DendrogramNodes:
    parents, sizes = np.arange(leaf_count + len(pairs)), np.ones(leaf_count + len(pairs), np.intp)
    children = np.empty(pairs.shape, np.intp)
    label_merges(pairs, parents, sizes, children)
    return DendrogramNodes(children, sizes[leaf_count:], parents[:leaf_count])


def count_clusters_at_height(heights: FloatArray, height: float) -> int:
    """Cut before the first merge above `height`, because an inversion after that merge contains it."""
    higher_merges = np.flatnonzero(heights > height * (1 + TIE_TOLERANCE))
    return len(heights) + 1 - higher_merges[0] if higher_merges.size else 1
