"""HDBSCAN's condensed tree and cluster selection (Campello, Moulavi, Zimek and Sander 2015).

A level is a mutual reachability distance, and its inverse a density. Clusters are numbered in order of creation from
the lowest level up, so that a child precedes its parent.
"""

from typing import NamedTuple

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.boruvka import find_root
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.simd import prefetch


class CondensedTree(NamedTuple):
    # (n,) The cluster that each point joins first, or -1, and the level at which it does.
    point_clusters: IntArray
    point_levels: FloatArray
    # By cluster: its parent or -1, its final weight, and the sum of weight / level over the points and children.
    parents: IntArray
    weights: FloatArray
    masses: FloatArray
    # By cluster: the lowest positive level at which it gains weight, and the level at which it ends in its parent.
    min_levels: FloatArray
    max_levels: FloatArray


# The columns of `links`, a union-find with a point's fields in one cache line. A root has its component's cluster, or
# -1 while that is too light. The points that are in no cluster yet form a circular list, whose root has its tail or -1.
PARENT, CLUSTER, TAIL, SUCCESSOR = range(4)
# The columns of `weights`.
_POINT_WEIGHT, _COMPONENT_WEIGHT = range(2)
_PREFETCH_DISTANCE = 16  # edges


@helper
def _add_weight(tree: CondensedTree, cluster: int, weight: float, level: float) -> None:
    tree.weights[cluster] += weight
    tree.masses[cluster] += weight / level
    if tree.min_levels[cluster] == 0:
        tree.min_levels[cluster] = level


@helper
def _add_child(tree: CondensedTree, parent: int, child: int, level: float) -> None:
    tree.parents[child], tree.max_levels[child] = parent, level
    _add_weight(tree, parent, tree.weights[child], level)


@helper
def _unite(links: IntArray, weights: FloatArray, a: int, b: int) -> None:
    """Merge the components with the roots a and b, by weight, and concatenate their lists."""
    if weights[a, _COMPONENT_WEIGHT] < weights[b, _COMPONENT_WEIGHT]:
        a, b = b, a
    links[b, PARENT] = a
    weights[a, _COMPONENT_WEIGHT] += weights[b, _COMPONENT_WEIGHT]
    tail, other_tail = links[a, TAIL], links[b, TAIL]
    if tail < 0:
        links[a, TAIL] = other_tail
    elif other_tail >= 0:
        links[tail, SUCCESSOR], links[other_tail, SUCCESSOR] = links[other_tail, SUCCESSOR], links[tail, SUCCESSOR]


@kernel
def condense_tree(
    pairs: IntArray,
    lengths: FloatArray,
    weights: FloatArray,
    min_weight: float,
    links: IntArray,
    pending: IntArray,
    tree: CondensedTree,
) -> int:
    """Fill `tree` from spanning tree edges in ascending order, and return the number of clusters.

    pairs is (m, 2) and lengths (m,). A point of at least `min_weight` needs a self-loop at its core distance. Tied
    edges merge at once, so the result is the same for every minimum spanning tree. Also writes weights (n, 2) and links
    (n, 4), which must start as singletons, and the buffer pending (clusters, 2). The cluster arrays start as zeros.
    """
    parents, clusters = links[:, PARENT], links[:, CLUSTER]
    cluster_count, stop = 0, 0
    while stop < len(lengths):
        start, level, pending_count, first_new_cluster = stop, lengths[stop], 0, cluster_count
        # Merge the components, and detach the clusters that they had below this level.
        while stop < len(lengths) and lengths[stop] <= level * (1 + TIE_TOLERANCE):
            if stop + 2 * _PREFETCH_DISTANCE < len(lengths):
                for side in range(2):
                    point = pairs[stop + 2 * _PREFETCH_DISTANCE, side]
                    prefetch(links, (point,))
                    prefetch(weights, (point,))
                    prefetch(links, (parents[pairs[stop + _PREFETCH_DISTANCE, side]],))
            a, b = find_root(parents, pairs[stop, 0]), find_root(parents, pairs[stop, 1])
            for root in a, b:
                if clusters[root] >= 0:
                    pending[pending_count, 0], pending[pending_count, 1] = root, clusters[root]
                    clusters[root], pending_count = -1, pending_count + 1
            if a != b:
                _unite(links, weights, a, b)
            stop += 1

        # A component continues its only cluster, or becomes the parent of several.
        for index in range(pending_count):
            root, cluster = find_root(parents, pending[index, 0]), pending[index, 1]
            if clusters[root] < 0:
                clusters[root] = cluster
                continue
            if clusters[root] < first_new_cluster:
                _add_child(tree, cluster_count, clusters[root], level)
                clusters[root], tree.parents[cluster_count], cluster_count = cluster_count, -1, cluster_count + 1
            _add_child(tree, clusters[root], cluster, level)

        for edge in range(start, stop):
            root = find_root(parents, pairs[edge, 0])
            tail = links[root, TAIL]
            if tail < 0 or weights[root, _COMPONENT_WEIGHT] < min_weight:
                continue
            if clusters[root] < 0:
                clusters[root], tree.parents[cluster_count], cluster_count = cluster_count, -1, cluster_count + 1
            point, links[root, TAIL] = tail, -1
            while True:
                tree.point_clusters[point], tree.point_levels[point] = clusters[root], level
                _add_weight(tree, clusters[root], weights[point, _POINT_WEIGHT], level)
                point = links[point, SUCCESSOR]
                if point == tail:
                    break
    return cluster_count


@kernel
def select_clusters(
    tree: CondensedTree, leaves_only: bool, child_stabilities: FloatArray, selected: IntArray, peak_levels: FloatArray
) -> None:
    """Select by excess of mass, or select the leaves. The root, whose max_level is 0, is never selected.

    Arrays are (cluster_count,). Writes `selected`, each cluster's selected ancestor or itself or -1, and peak_levels,
    the lowest positive level in its subtree. They must start as -1 and infinity, and child_stabilities as -1.
    """
    for cluster in range(len(selected)):
        parent, is_leaf = tree.parents[cluster], child_stabilities[cluster] < 0
        if tree.min_levels[cluster] > 0:
            peak_levels[cluster] = min(peak_levels[cluster], tree.min_levels[cluster])
        if parent < 0:
            continue
        stability = max(tree.masses[cluster] - tree.weights[cluster] / tree.max_levels[cluster], 0.0)
        if is_leaf or (not leaves_only and stability * (1 + TIE_TOLERANCE) >= child_stabilities[cluster]):
            selected[cluster] = cluster
        child_stabilities[parent] = max(child_stabilities[parent], 0.0) + max(stability, child_stabilities[cluster])
        peak_levels[parent] = min(peak_levels[parent], peak_levels[cluster])
    for cluster in range(len(selected) - 1, -1, -1):
        parent = tree.parents[cluster]
        if parent >= 0 and selected[parent] >= 0:
            selected[cluster] = selected[parent]
