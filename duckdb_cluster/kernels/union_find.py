"""Union-find with path halving, which converts merges of point pairs to dendrogram nodes."""

from duckdb_cluster.arrays import IntArray
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.simd import prefetch

_PREFETCH_DISTANCE = 16  # merges


@kernel
def label_merges(pairs: IntArray, parents: IntArray, sizes: IntArray, children: IntArray) -> None:
    """Merge i of `pairs` (m, 2) creates node n + i, as in SciPy. Write its two nodes to `children` (m, 2).

    `parents` (n + m,) holds each node's own index on entry, and its root on exit. `sizes` (n + m,) holds each leaf's
    size on entry, and each node's on exit.
    """
    leaf_count = len(parents) - len(pairs)
    for step in range(len(pairs)):
        node = leaf_count + step
        sizes[node] = 0
        for side in range(2):
            if step + 2 * _PREFETCH_DISTANCE < len(pairs):
                prefetch(parents, (pairs[step + 2 * _PREFETCH_DISTANCE, side],))
                parent = parents[pairs[step + _PREFETCH_DISTANCE, side]]
                prefetch(parents, (parent,))
                prefetch(sizes, (parent,))
            root = pairs[step, side]
            while parents[root] != root:
                parents[root] = parents[parents[root]]
                root = parents[root]
            children[step, side], parents[root] = root, node
            sizes[node] += sizes[root]
    for node in range(len(parents) - 1, -1, -1):
        parents[node] = parents[parents[node]]
