"""DBSCAN (Ester, Kriegel, Sander and Xu 1996), with border points assigned to their nearest core point."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import take_rows
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.methods.base import register_method
from duckdb_cluster.methods.density.base import ROW_COUNT, DensityMethod
from duckdb_cluster.methods.result import NOISE, ClusteringResult, Exemplars
from duckdb_cluster.parameters import Number, Parameter

# The k-distance curve ends at this multiple of this quantile, so that a few extreme outliers do not move its knee.
_OUTLIER_FACTOR, _OUTLIER_QUANTILE = 3, 0.98
# The slope at the knee, relative to the mean slope. At a slope of 1, clusters of uniform density still fragment.
_KNEE_SLOPE = 2


def find_knee_distance(core_distances: FloatArray, weights: FloatArray) -> float:
    """Return the knee of the sorted k-distance curve: where a line of _KNEE_SLOPE touches it from below.

    The curve omits the distances that are 0 or infinite. If it is empty, the result is 0.
    """
    indices = np.flatnonzero((core_distances > 0) & (core_distances < np.inf))
    if not len(indices):
        return 0.0
    indices = indices[core_distances[indices].argsort()]
    ranks, curve = weights[indices].cumsum(), core_distances[indices]
    stop = curve.searchsorted(_OUTLIER_FACTOR * curve[ranks.searchsorted(_OUTLIER_QUANTILE * ranks[-1])], "right")
    ranks, curve = ranks[:stop], curve[:stop]
    depths = ranks * (_KNEE_SLOPE * (curve[-1] - curve[0]) / ranks[-1]) - curve
    return float(curve[depths >= depths.max() - TIE_TOLERANCE * curve[-1]][-1])


@register_method
@dataclass(frozen=True, kw_only=True)
class Dbscan(DensityMethod):
    name = "dbscan"
    description = "Find the regions in which rows have min_samples neighbors within eps. Cluster 0 is noise."
    example = "FROM dbscan('survey', eps := 1.5, min_samples := 5)"
    result_columns: ClassVar = {"is_core": "BOOLEAN"}
    column_descriptions: ClassVar = {"is_core": "Whether the row has `min_samples` rows within `eps`."}

    eps: float | None = Parameter(
        Number(0),
        None,
        "The neighborhood radius, in the source's units unless scale is given. "
        "By default, the knee of the k-distance curve of the scaled rows.",
    ).as_field()
    min_samples: int = Parameter(
        ROW_COUNT, 5, "The number of rows within eps, itself included, that makes a row a core row."
    ).as_field()

    @property
    def needs_source_units(self) -> bool:
        return self.eps is not None and self.metric != "gower"

    def get_row_count_dependency(self) -> str | None:
        return None if self.eps is None else "eps"

    def scale_distances(self, unit: float) -> Self:
        return self if self.eps is None else dataclasses.replace(self, eps=self.eps / unit)

    def fit(self, dataset: WeightedDataset, k: int | None) -> ClusteringResult:
        index = self.build_index(dataset, self.min_samples)
        weights, eps = index.to_slot_order(dataset.weights), self.eps
        if eps is None:
            core_distances = index.compute_core_distances(weights, self.min_samples)
            eps = find_knee_distance(index.to_distances(core_distances), weights)
            is_core = core_distances <= index.reduce_radius(eps)
        else:
            is_core = index.find_core_points(weights, self.min_samples, index.reduce_radius(eps))

        # With `radius` as every core distance, all edges within it tie, and each search ends at its first edge.
        radius = index.reduce_radius(eps)
        components = index.build_spanning_forest(np.where(is_core, radius, np.inf), radius).components
        roots = np.flatnonzero(is_core & (components == np.arange(len(components))))
        root_labels = np.full(len(components), NOISE)
        root_labels[roots] = np.arange(len(roots))
        labels = root_labels[components]
        if len(roots) and (others := np.flatnonzero(~is_core)).size:
            nearest, _ = index.find_nearest(take_rows(dataset.points, index.point_indices[others]), radius, is_core)
            labels[others] = np.where(nearest >= 0, labels[nearest], NOISE)

        labels, is_core = index.to_point_order(labels), index.to_point_order(is_core)
        del index
        cores = np.flatnonzero(is_core)
        exemplars = Exemplars(take_rows(dataset.points, cores), labels[cores], np.full(len(cores), eps))
        return self.create_result(dataset, labels, exemplars, {"is_core": is_core})
