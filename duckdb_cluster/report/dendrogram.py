"""The layout of a truncated dendrogram."""

from collections.abc import Mapping
from typing import Any, NamedTuple

MAX_LEAVES = 30


class Branch(NamedTuple):
    """A node at (`x`, `height`), and the position of its parent."""

    x: float
    height: float
    parent_x: float
    parent_height: float
    # 0 if the node spans several clusters.
    cluster: int
    size: int
    # Whether it is a leaf of the truncated dendrogram.
    is_leaf: bool


def layout_dendrogram(merges: Mapping[str, Any]) -> list[Branch]:
    """Lay out the last merges. `merges` holds the columns of hclust_tree, with the cluster label as `key`."""
    point_count = len(merges["height"]) + 1
    first_visible_node = max(point_count, 2 * point_count - MAX_LEAVES)
    branches: list[Branch] = []

    def find_cluster(step: int, side: str) -> int:
        while (node := merges[f"{side}_node"][step]) >= point_count:
            step, side = node - point_count, "left"
        return int(merges[f"{side}_key"][step])

    def layout_merge(step: int, next_leaf_x: int) -> tuple[float, int, int]:
        """Append the merge's two branches. Return its x, its cluster and the updated `next_leaf_x`."""
        children = []
        for side in "left", "right":
            node = int(merges[f"{side}_node"][step])
            child_step = node - point_count
            if is_leaf := node < first_visible_node:
                x, cluster, next_leaf_x = float(next_leaf_x), find_cluster(step, side), next_leaf_x + 1
            else:
                x, cluster, next_leaf_x = layout_merge(child_step, next_leaf_x)
            height = 0 if is_leaf else merges["height"][child_step]
            size = merges["size"][child_step] if child_step >= 0 else 1
            children.append(Branch(x, float(height), 0, float(merges["height"][step]), cluster, int(size), is_leaf))
        left, right = children
        parent_x = (left.x + right.x) / 2
        branches.extend(child._replace(parent_x=parent_x) for child in children)
        return parent_x, left.cluster if left.cluster == right.cluster else 0, next_leaf_x

    if point_count > 1:
        layout_merge(point_count - 2, 0)
    return branches
