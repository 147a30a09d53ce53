"""k-medoids (Kaufman and Rousseeuw, 1990)."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.members import group_by_cluster
from duckdb_cluster.distances.metrics import METRIC, MINKOWSKI_P
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.methods.base import register_method
from duckdb_cluster.methods.center_based import CenterFit, PointFilter
from duckdb_cluster.methods.kmedoids.estimation import estimate_medoid_points
from duckdb_cluster.methods.kmedoids.search import (
    MAX_AUTO_PAM_ROWS,
    create_clara_search,
    create_pam_search,
    create_sampled_search,
    refine_medoids,
)
from duckdb_cluster.methods.medoids import find_central_members, select_best_medoids
from duckdb_cluster.methods.size_bounded import CenterUpdate, SizeBoundedMethod
from duckdb_cluster.parameters import Choice, Integer, Parameter

_DEFAULT_CANDIDATE_COUNT = 5
# The members of each cluster that a size-bounded fit scores exactly as its medoid.
_MEDOID_CANDIDATE_COUNT = 256


@register_method
@dataclass(frozen=True, kw_only=True)
class KMedoids(SizeBoundedMethod):
    name = "kmedoids"
    description = "Cluster rows around k real rows, by PAM, CLARA or a fast search."
    example = "FROM kmedoids('survey', k := 3, metric := 'manhattan')"
    supports_passes = True
    accepts_distances = True
    estimation_sample_size = 20_000

    metric: str = METRIC.with_default("manhattan").as_field()
    p: float | None = MINKOWSKI_P.as_field()
    algorithm: str = Parameter(
        Choice(("auto", "pam", "clara")),
        "auto",
        f"'auto' is PAM up to {MAX_AUTO_PAM_ROWS:,} distinct rows, and a sampled swap search above.",
    ).as_field()
    samples: int | None = Parameter(
        Integer(1, 10_000), None, "CLARA's number of samples (10). Passing it makes 'auto' mean CLARA."
    ).as_field()
    sample_size: int | None = Parameter(
        Integer(1, 100_000), None, "The distinct rows in each of CLARA's samples (500, or 80 + 4k if that is more)."
    ).as_field()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in ("samples", self.samples), ("sample_size", self.sample_size):
            if value is not None and self.algorithm == "pam":
                raise ClusterError(
                    t"{Argument(name, value)} applies only to CLARA, not to {Argument('algorithm', 'pam')}",
                    hint=t"Leave it out, or use {Argument('algorithm', 'clara')}",
                    parameter=name,
                    value=value,
                )

    @property
    def has_quadratic_cost(self) -> bool:
        return self.algorithm == "pam"

    @property
    def uses_clara(self) -> bool:
        return self.algorithm == "clara" or bool(self.samples or self.sample_size)

    def create_center_search(self, dataset: WeightedDataset) -> Callable[[int], CenterFit]:
        if self.uses_clara:
            return create_clara_search(dataset, self.samples, self.sample_size, self.seed)
        if self.algorithm == "pam" or len(dataset.points) <= MAX_AUTO_PAM_ROWS:
            return create_pam_search(dataset)
        return create_sampled_search(dataset, self.seed)

    def refine_centers(self, dataset: WeightedDataset, centers: FloatArray) -> CenterFit:
        return refine_medoids(dataset, centers, self.seed)

    @property
    def supports_estimation(self) -> bool:
        return super().supports_estimation and self.algorithm == "auto" and not self.uses_clara

    def estimate_centers(
        self,
        dataset: WeightedDataset,
        sample: WeightedDataset,
        k: int,
        initial_centers: FloatArray | None = None,
        is_available: PointFilter | None = None,
    ) -> FloatArray:
        return estimate_medoid_points(dataset, sample, k, self.seed, initial_centers, is_available)

    def create_center_update(self, dataset: WeightedDataset) -> CenterUpdate:
        def update_centers(labels: IntArray, previous: CenterFit) -> CenterFit:
            members = group_by_cluster(dataset.weights, labels, len(previous.centers))
            rng = np.random.default_rng(self.seed)
            candidates = find_central_members(dataset, members, _MEDOID_CANDIDATE_COUNT, rng, previous.medoids)
            medoids = select_best_medoids(dataset, *candidates, members)
            return CenterFit(dataset.points[medoids], medoids)

        return update_centers

    def get_candidate_methods(self) -> list[Self]:
        """As in CLARA, several searches of the sample propose medoids, which are then scored on all rows."""
        if self.algorithm == "pam":
            return [self]
        return [
            dataclasses.replace(self, seed=(self.seed + offset) % 2**63, samples=1 if self.uses_clara else None)
            for offset in range(self.samples or _DEFAULT_CANDIDATE_COUNT)
        ]
