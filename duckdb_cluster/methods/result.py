"""What a method's `fit` and `predict` return. Coordinates and distances are in the dataset's scaled units."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray

# Labels beside 0..k-1. In SQL, UNASSIGNED is NULL and NOISE is cluster 0.
UNASSIGNED = -1
NOISE = -2


def map_labels(labels: IntArray, new_labels: IntArray) -> IntArray:
    """Return new_labels[label] for each label. NOISE and UNASSIGNED are preserved."""
    return np.concatenate([new_labels, (NOISE, UNASSIGNED)])[labels]


@dataclass(frozen=True)
class Assignment:
    """The clusters of n points."""

    labels: IntArray  # (n,)
    distances: FloatArray  # (n,), NaN where the label is NOISE or UNASSIGNED
    probabilities: FloatArray | None = None  # (n, k) membership probabilities
    # The method's other result columns, each (n,).
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def select_points(self, indices: IntArray | BoolArray) -> Assignment:
        probabilities = None if self.probabilities is None else self.probabilities[indices]
        columns = {name: values[indices] for name, values in self.columns.items()}
        return Assignment(self.labels[indices], self.distances[indices], probabilities, columns)

    def reorder_clusters(self, order: IntArray) -> Self:
        """Return the assignment in which the former cluster order[c] has the label c."""
        probabilities = None if self.probabilities is None else self.probabilities.take(order, axis=1)
        return dataclasses.replace(self, labels=map_labels(self.labels, np.argsort(order)), probabilities=probabilities)


class Exemplars(NamedTuple):
    """Labeled points that stand for clusters which their centers do not describe."""

    points: FloatArray  # (m, d)
    labels: IntArray  # (m,)
    # (m,) The distance beyond which a point is noise, for a density method.
    radii: FloatArray | None = None


@dataclass(frozen=True)
class ClusterState:
    """Everything that `predict` needs, and therefore what a model stores."""

    centers: FloatArray  # (k, d)
    exemplars: Exemplars | None = None
    # Further fitted arrays, such as covariances. The first axis of each is the cluster.
    components: Mapping[str, FloatArray] = field(default_factory=dict)

    def reorder_clusters(self, order: IntArray) -> ClusterState:
        exemplars = self.exemplars and self.exemplars._replace(
            labels=map_labels(self.exemplars.labels, np.argsort(order))
        )
        return ClusterState(
            self.centers[order], exemplars, {name: array[order] for name, array in self.components.items()}
        )


@dataclass(frozen=True)
class ClusteringResult:
    """A fit to one dataset. The method may have chosen the number of clusters.

    Only a method with membership probabilities can leave a cluster empty: no point has it as its most probable one.
    """

    state: ClusterState
    assignment: Assignment
    # (k,) For each cluster, the index of its medoid, or else of the point that is nearest to its center; -1 if empty.
    medoid_indices: IntArray
    centers_are_medoids: bool = False
    iteration_count: int = 0
    converged: bool = True
    # The method's own measures of the fit, named as in its `score_columns`.
    scores: Mapping[str, float | str] = field(default_factory=dict)
    # For a dendrogram cut: the height of the next merge, which would leave k - 1 clusters.
    height: float = math.nan

    @property
    def cluster_count(self) -> int:
        return len(self.state.centers)

    def reorder_clusters(self, order: IntArray) -> Self:
        return dataclasses.replace(
            self,
            state=self.state.reorder_clusters(order),
            assignment=self.assignment.reorder_clusters(order),
            medoid_indices=self.medoid_indices[order],
        )
