"""What gaussian_mixture and latent_class share: identification, the fit's result, prediction, refits and passes."""

import bisect
import dataclasses
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import DatasetColumns, WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.members import argmin_by_cluster
from duckdb_cluster.distances.metrics import METRICS, Metric
from duckdb_cluster.distances.sampling import sample_points
from duckdb_cluster.errors import Argument, ClusterError, Message, TooManyClustersError
from duckdb_cluster.methods.base import ClusteringMethod, Fitter, StateUpdate
from duckdb_cluster.methods.mixture.family import MIN_SIZE
from duckdb_cluster.methods.mixture.gaussian import compute_variance_floors
from duckdb_cluster.methods.mixture.identification import find_identification_problem
from duckdb_cluster.methods.mixture.label_sql import get_sql_constants
from duckdb_cluster.methods.mixture.model import MixtureModel, PackedPoints
from duckdb_cluster.methods.mixture.search import MixtureFit, MixtureSearch, compute_bic
from duckdb_cluster.methods.mixture.selection import MAX_AUTO_CLUSTERS, find_best_fit
from duckdb_cluster.methods.mixture.state import FittedMixture, decode_state, encode_state, is_valid_state
from duckdb_cluster.methods.result import UNASSIGNED, Assignment, ClusteringResult, ClusterState
from duckdb_cluster.parameters import MAX_ITER, RESTARTS, K
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.runtime.limits import validate_memory_size

_FLOOR_SAMPLE_VALUES, _MIN_FLOOR_SAMPLE_SIZE, _MAX_FLOOR_SAMPLE_SIZE = 2**16, 512, 4096
# In scaled units. New points are clipped to it, so that their squared distances stay finite.
_MAX_COORDINATE = 1e100
_BYTES_PER_PARAMETER = 256
# A refit replaces the old clusters if that lowers BIC by more than this: very strong evidence (Kass and Raftery, 1995).
_MIN_REFIT_BIC_GAIN = 10


def get_columns(dataset: WeightedDataset) -> DatasetColumns:
    assert dataset.columns is not None
    return dataset.columns


def estimate_variance_floors(dataset: WeightedDataset, column_indices: IntArray) -> FloatArray:
    sample_size = min(max(_FLOOR_SAMPLE_VALUES // len(column_indices), _MIN_FLOOR_SAMPLE_SIZE), _MAX_FLOOR_SAMPLE_SIZE)
    sample = sample_points(dataset.weights, sample_size, np.random.default_rng(0))
    values = dataset.points[np.ix_(sample.indices, column_indices)]
    if (is_too_large := (np.abs(values) > _MAX_COORDINATE).any(axis=0)).any():
        name = get_columns(dataset).names[column_indices[is_too_large.argmax()]]
        raise ClusterError(
            f"{quote_literal(name)} has values beyond {_MAX_COORDINATE:g}, whose squares can overflow",
            hint=t"Use {Argument('scale', 'auto')}",
            parameter="scale",
            column=name,
        )
    return compute_variance_floors(values, sample.weights)


def count_present_values(dataset: WeightedDataset) -> FloatArray:
    """Return each column's total weight of the points that have a value in it."""
    counts = np.full(dataset.points.shape[1], dataset.weights.sum())
    if dataset.missing_counts is not None:
        incomplete = np.flatnonzero(dataset.missing_counts)
        counts -= np.einsum("i,ij->j", dataset.weights[incomplete], np.isnan(dataset.points[incomplete]))
    return counts


def compute_log_jacobian(dataset: WeightedDataset, mixture: FittedMixture) -> float:
    """Return what converts a log-likelihood of the scaled points to the source's units, if added."""
    if not (gaussian := mixture.gaussian):
        return 0.0
    terms = count_present_values(dataset) * np.log(get_columns(dataset).scale)
    return -math.fsum(terms[gaussian.column_indices].tolist())


@dataclass(frozen=True, kw_only=True)
class MixtureMethod(ClusteringMethod):
    result_columns: ClassVar[Mapping[str, str]] = {"probability": "DOUBLE", "probabilities": "DOUBLE[]"}
    score_columns: ClassVar[Mapping[str, str]] = {
        "log_likelihood": "DOUBLE",
        "parameters": "BIGINT",
        "bic": "DOUBLE",
        "aic": "DOUBLE",
        "entropy": "DOUBLE",
    }
    column_descriptions: ClassVar[Mapping[str, str]] = {
        "probability": "The probability that the row belongs to its cluster.",
        "probabilities": "The row's probability for each cluster, by cluster number.",
        "log_likelihood": "Mixtures: the log-likelihood, in the source's units.",
        "parameters": "Mixtures: the number of free parameters.",
        "bic": "Mixtures: parameters * ln(rows) - 2 * log_likelihood. The lowest is best.",
        "aic": "Mixtures: 2 * parameters - 2 * log_likelihood.",
        "entropy": "Mixtures: relative entropy, from 0 to 1, where every row is assigned with certainty.",
    }
    selection_score = "bic"
    supports_passes = True

    k: int | None = dataclasses.replace(
        K, description="The number of clusters. By default, that of lowest BIC."
    ).as_field()
    restarts: int | None = RESTARTS.as_field()
    max_iter: int = MAX_ITER.with_default(1000).as_field()

    def get_metric(self) -> Metric:
        return _get_likelihood_metric(self.metric)

    @property
    def structures(self) -> tuple[str, ...]:
        """The covariance structures among which BIC decides."""
        return ("diag",)

    @abstractmethod
    def create_models(self, dataset: WeightedDataset) -> Mapping[str, MixtureModel]:
        """Return a model for each of `structures` that the dataset allows, and for "diag"."""

    @abstractmethod
    def compute_distances(
        self,
        mixture: FittedMixture,
        centers: FloatArray,
        dataset: WeightedDataset,
        points: PackedPoints,
        labels: IntArray,
    ) -> FloatArray:
        """Return each point's distance to its cluster. `points` is `dataset`, packed."""

    def create_identification_hint(
        self, models: Mapping[str, MixtureModel], dataset: WeightedDataset, k: int, max_k: int
    ) -> Message:
        return t"Use {Argument('k', max_k)} or less"

    def _find_identified_structures(
        self, models: Mapping[str, MixtureModel], dataset: WeightedDataset, k: int
    ) -> list[str]:
        structures = [name for name in self.structures if name in models]
        identified = [name for name in structures if not find_identification_problem(models[name], dataset, k)]
        return identified or structures[: k == 1]  # the variance floors make one component well defined

    def _list_candidates(
        self, models: Mapping[str, MixtureModel], dataset: WeightedDataset, k: int | None
    ) -> dict[int, list[str]]:
        find_structures = functools.partial(self._find_identified_structures, models, dataset)
        counts = [k] if k else range(1, MAX_AUTO_CLUSTERS + 1)
        if candidates := {count: structures for count in counts if (structures := find_structures(count))}:
            return candidates
        assert k is not None
        max_k = bisect.bisect_left(range(1, k), True, key=lambda count: not find_structures(count))
        problem = find_identification_problem(models[self.structures[0]], dataset, k)
        raise TooManyClustersError(
            t"the data cannot identify a model with {Argument('k', k)}: {problem}",
            k=k,
            max_k=max_k,
            hint=self.create_identification_hint(models, dataset, k, max_k),
        )

    def _create_search(self, dataset: WeightedDataset) -> MixtureSearch:
        return MixtureSearch(dataset, self.create_models(dataset), self.restarts, self.max_iter, self.seed)

    def fit(self, dataset: WeightedDataset, k: int | None) -> ClusteringResult:
        return self.create_fitter(dataset)(k)

    def create_fitter(self, dataset: WeightedDataset) -> Fitter:
        search = self._create_search(dataset)

        def fit(k: int | None) -> ClusteringResult:
            if k:
                # The probabilities exist by point and by row. EM holds several copies of the parameters.
                parameter_count = max(model.count_parameters(k) for model in search.models.values())
                size = 16 * k * len(dataset.points) + _BYTES_PER_PARAMETER * min(parameter_count, dataset.points.size)
                validate_memory_size(size, f"a mixture of {k:,} clusters", "Use a smaller k, or fewer rows or columns")
            candidates = self._list_candidates(search.models, dataset, k)
            return self._create_result(dataset, search, find_best_fit(search, candidates))

        return fit

    def _create_result(self, dataset: WeightedDataset, search: MixtureSearch, fit: MixtureFit) -> ClusteringResult:
        mixture = FittedMixture(search.models[fit.structure], fit.solution.parameters)
        state, posterior = encode_state(mixture), mixture.model.compute_posterior(search.points, mixture.parameters)
        distances = self.compute_distances(mixture, state.centers, dataset, search.points, posterior.labels)
        medoid_ranks = distances  # a more complete point is a better medoid
        if dataset.missing_counts is not None:
            medoid_ranks = distances + dataset.missing_counts * (distances.max() + 1)
        log_likelihood = dataset.compute_weighted_sum(posterior.log_likelihoods) + compute_log_jacobian(
            dataset, mixture
        )
        return ClusteringResult(
            state,
            Assignment(posterior.labels, distances, posterior.probabilities),
            argmin_by_cluster(medoid_ranks, posterior.labels, mixture.cluster_count),
            iteration_count=int(fit.solution.iteration_counts[0]),
            converged=bool(fit.solution.converged[0]),
            scores=self.compute_scores(
                mixture, log_likelihood, dataset.compute_weighted_sum(posterior.entropies), search.row_count
            ),
        )

    def compute_scores(
        self, mixture: FittedMixture, log_likelihood: float, entropy: float, row_count: float
    ) -> dict[str, float | str]:
        """`entropy` is the weighted sum over the points. The relative entropy follows Ramaswamy et al. (1993)."""
        k = mixture.cluster_count
        parameter_count = mixture.model.count_parameters(k)
        return {
            "log_likelihood": log_likelihood,
            "parameters": parameter_count,
            "bic": compute_bic(log_likelihood, parameter_count, row_count),
            "aic": 2 * (parameter_count - log_likelihood),
            "entropy": min(max(1 - entropy / (row_count * math.log(k)), 0.0), 1.0) if k > 1 else math.nan,
        }

    def predict(self, state: ClusterState, points: FloatArray, distance: DistanceFunction) -> Assignment:
        return self.create_predictor(state, distance)(points)

    def create_predictor(self, state: ClusterState, distance: DistanceFunction) -> Callable[[FloatArray], Assignment]:
        mixture = decode_state(state)

        def predict(points: FloatArray) -> Assignment:
            if not len(points):
                return Assignment(np.empty(0, np.intp), np.empty(0), np.empty((0, mixture.cluster_count)))
            points = points.clip(-_MAX_COORDINATE, _MAX_COORDINATE)
            missing_counts = np.count_nonzero(np.isnan(points), axis=1)
            dataset = WeightedDataset(points, np.ones(len(points)), distance, missing_counts)
            packed = mixture.model.pack(dataset)
            probabilities, labels, *_ = mixture.model.compute_posterior(packed, mixture.parameters)
            distances = self.compute_distances(mixture, state.centers, dataset, packed, labels)
            is_empty = missing_counts == points.shape[1]
            labels[is_empty], distances[is_empty], probabilities[is_empty] = UNASSIGNED, np.nan, np.nan
            return Assignment(labels, distances, probabilities)

        return predict

    def find_state_problem(self, state: ClusterState) -> str | None:
        return None if is_valid_state(state) else "component_parameters does not describe a mixture"

    def refine_assignment(self, dataset: WeightedDataset, assignment: Assignment) -> ClusteringResult | None:
        assert assignment.probabilities is not None
        search, k = self._create_search(dataset), assignment.probabilities.shape[1]
        probabilities = np.nan_to_num(assignment.probabilities, nan=1 / k)
        structures = self._find_identified_structures(search.models, dataset, k)
        fits = [search.refine_probabilities(structure, probabilities) for structure in structures]
        return self._create_result(dataset, search, min(fits, key=lambda fit: fit.bic)) if fits else None

    def prefers_fresh_fit(self, dataset: WeightedDataset, fresh: ClusteringResult, refined: ClusteringResult) -> bool:
        return float(fresh.scores["bic"]) < float(refined.scores["bic"]) - _MIN_REFIT_BIC_GAIN

    def get_sql_constants(self, state: ClusterState) -> Mapping[str, FloatArray | IntArray]:
        return get_sql_constants(decode_state(state))

    def compute_statistics(
        self, dataset: WeightedDataset, state: ClusterState, assignment: Assignment
    ) -> dict[str, Any]:
        assert assignment.probabilities is not None
        mixture, probabilities = decode_state(state), assignment.probabilities
        dataset = dataset._replace(missing_counts=np.count_nonzero(np.isnan(dataset.points), axis=1))
        statistics = mixture.model.compute_statistics(mixture.model.pack(dataset), mixture.parameters)
        entropies = -np.einsum("ic,ic->i", probabilities, np.log(np.maximum(probabilities, MIN_SIZE)))
        return {
            "em": statistics,
            "log_jacobian": compute_log_jacobian(dataset, mixture),
            "entropy": dataset.compute_weighted_sum(entropies),
        }

    def update_state(self, state: ClusterState, statistics: Mapping[str, Any]) -> StateUpdate:
        """One EM iteration."""
        mixture, totals = decode_state(state), statistics["em"]
        updated = mixture._replace(parameters=mixture.model.maximize(totals, mixture.parameters))
        log_likelihood = float(totals.log_likelihoods[0])
        scores = self.compute_scores(
            mixture, log_likelihood + statistics["log_jacobian"], statistics["entropy"], float(totals.sizes.sum())
        )
        return StateUpdate(encode_state(updated), -log_likelihood, scores)


@functools.cache
def _get_likelihood_metric(name: str) -> Metric:
    return dataclasses.replace(METRICS[name], fits_incomplete_rows=True)
