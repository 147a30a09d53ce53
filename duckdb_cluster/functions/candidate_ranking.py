"""Fits, scores and ranks the candidates of cluster_auto. docs/auto.md describes the rule."""

import contextlib
import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.evaluation.structure import (
    MAX_LEAKAGE,
    MIN_NATURAL_GAIN,
    assess_separation,
    compute_gaussian_evidence,
    measure_leakage,
)
from duckdb_cluster.functions.candidates import Candidate, Search, plan_searches
from duckdb_cluster.functions.labeled_points import (
    compute_labeled_silhouettes,
    select_clustered_points,
    summarize_silhouettes,
)
from duckdb_cluster.functions.stability import compute_cluster_stability
from duckdb_cluster.methods.auto import AutoMethod
from duckdb_cluster.methods.result import UNASSIGNED, ClusteringResult
from duckdb_cluster.models.clustering import PartitionClustering, create_partition_fitter, fit_partition
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData
from duckdb_cluster.runtime.execution import parallel_map, report_progress

_RESAMPLE_COUNT, _SCREENING_RESAMPLE_COUNT, _SCREENING_MARGIN = 8, 2, 0.1
_MAX_K, _MAX_CONTINUUM_K, _MIN_ROWS_PER_CLUSTER = 10, 6, 5
_MIN_SHARE = 0.04
# Conditions for 'natural', besides separation.
_MIN_STABILITY, _MAX_NOISE_SHARE = 0.7, 0.05
# Penalties, in log-likelihood per row. The last applies to a transform, and to a search without `can_slice`.
_LEAKAGE_PENALTY, _NOISE_PENALTY, _COMPLEXITY_PENALTY = 2, 2, 0.01
# Density clusters are curved if a gap separates them, and yet Gaussians misassign more than this share of the rows.
_MAX_CONVEX_ERROR_RATE = 0.02
# A search ends after this many consecutive values of k without valleys. That of the default method never does.
_MAX_FAILURES = 3
# With more duplicates than this allows, every frequent row would be a density peak.
_MIN_DISTINCT_SHARE = 0.8


class _SampleFit(NamedTuple):
    data: PreprocessedData
    result: ClusteringResult
    # Equal for fits that divide the sample in the same way.
    partition_key: bytes


@dataclass(eq=False)
class ScoredCandidate:
    candidate: Candidate
    k: int
    smallest_share: float
    silhouette: float = math.nan
    separation: float = math.nan
    stability: float = math.nan
    structure: str = "none"
    score: float = math.nan
    can_slice: bool = False
    is_curved: bool = False
    fit: _SampleFit | None = None

    @property
    def is_large_enough(self) -> bool:
        return self.smallest_share >= _MIN_SHARE * min(1, _MAX_K / self.k)

    def get_sort_key(self) -> tuple[int, float]:
        """Natural groups come first, then slices of a continuum, then one cluster, then everything else."""
        is_usable = self.is_large_enough and not math.isnan(self.score)
        tier = ("natural", "continuum", "none").index(self.structure) if is_usable else 4
        return tier + (tier == 2 and self.k > 1), math.inf if math.isnan(self.score) else -round(self.score, 9)

    @property
    def slice_score(self) -> float:
        return self.stability + self.separation / 2

    def measure_stability(self, min_stability: float = 0) -> None:
        """Leave a mixture's `stability` NaN if its first resamples are far below `min_stability`."""
        if not self.fit or not math.isnan(self.stability):
            return
        resample = functools.partial(compute_cluster_stability, self.fit.data, self.candidate.method, self.fit.result)
        is_screened = min_stability > _SCREENING_MARGIN and self.candidate.method.selection_score
        if is_screened and resample(_SCREENING_RESAMPLE_COUNT).mean() < min_stability - _SCREENING_MARGIN:
            return
        self.stability = float(np.nan_to_num(resample(_RESAMPLE_COUNT)).mean())

    def measure_silhouette(self) -> None:
        if self.fit:
            labeled = select_clustered_points(self.fit.data, self.fit.result)
            silhouettes = compute_labeled_silhouettes(labeled, "auto", self.candidate.method.seed)
            self.silhouette = summarize_silhouettes(labeled, silhouettes)["silhouette"]


def _score_fit(search: Search, data: PreprocessedData, clustering: PartitionClustering) -> ScoredCandidate:
    """Return the scores that need no resampling. `structure` is 'natural' subject to the stability, or else 'none'."""
    method, k = search.candidate.method, clustering.result.cluster_count
    method = method if method.has_noise else dataclasses.replace(method, k=k)
    labels = np.full(len(search.points), UNASSIGNED)
    labels[np.concatenate([data.rows, data.assignment_only_rows])] = clustering.get_row_labels(data)
    shares = np.bincount(labels[labels >= 0], minlength=k) / np.count_nonzero(labels != UNASSIGNED)
    _, first_rows, codes = np.unique(labels, return_index=True, return_inverse=True)
    is_separated, valley = assess_separation(
        search.points, labels, is_dependent=search.has_dependent_columns, is_density_based=method.has_noise
    )
    scored = ScoredCandidate(
        search.candidate._replace(method=method),
        k,
        shares.min(),
        separation=valley.depth,
        can_slice=search.can_slice,
        fit=_SampleFit(data, clustering.result, first_rows[codes].tobytes()),
    )
    noise_share = 1 - shares.sum()
    if is_separated and scored.is_large_enough and noise_share <= _MAX_NOISE_SHARE:
        evidence, leakage = compute_gaussian_evidence(search.points, labels), measure_leakage(search.neighbors, labels)
        # The square spares groups that touch, and penalizes those that are intermixed in most directions.
        score = evidence.gain - _LEAKAGE_PENALTY * leakage**2 - _NOISE_PENALTY * noise_share
        scored.is_curved = method.has_noise and leakage <= MAX_LEAKAGE and evidence.error_rate > _MAX_CONVEX_ERROR_RATE
        if score >= MIN_NATURAL_GAIN or scored.is_curved:
            scored.structure, scored.score = "natural", score
    return scored


def _run_search(search: Search, fixed_k: int | None) -> list[ScoredCandidate]:
    method, row_count = search.candidate.method, len(search.points)
    counts = [fixed_k] if fixed_k else range(2, min(_MAX_K, row_count // _MIN_ROWS_PER_CLUSTER) + 1)
    fits: list[ScoredCandidate] = []
    # The method does not apply to these options, or the sample supports no larger k.
    with contextlib.suppress(ClusterError):
        data = search.candidate.preprocess(search.sample, search.sample.partitions[0])
        fit = create_partition_fitter(data, method, allow_fewer_clusters=False)
        if method.has_noise:
            is_continuous = len(data.dataset.points) >= _MIN_DISTINCT_SHARE * row_count
            if is_continuous and (clustering := fit(None)).result.cluster_count in counts:
                return [_score_fit(search, data, clustering)]
            return []
        failure_count, previous_bic = 0, math.inf
        for k in counts:
            fits.append(_score_fit(search, data, clustering := fit(k)))
            failure_count = 0 if fits[-1].structure == "natural" else failure_count + 1
            if method.selection_score:
                bic = float(clustering.result.scores[method.selection_score])
                if failure_count >= (_MAX_FAILURES if bic < previous_bic else 1):
                    break
                previous_bic = bic
            elif failure_count >= _MAX_FAILURES and not search.can_slice:
                break
    return fits


def _compare_scores(separated: list[ScoredCandidate], options: PreprocessingOptions) -> None:
    """Adjust the scores so that the simplest candidate for a partition wins, and curved clusters win over all."""
    best_scores: dict[bytes, float] = {}
    keys = [fit.fit.partition_key for fit in separated if fit.fit]
    for key, fit in zip(keys, separated, strict=True):
        best_scores[key] = max(best_scores.get(key, -math.inf), fit.score)
    for key, fit in zip(keys, separated):
        # Gaussians cannot measure the likelihood of curved clusters. They only approximate it, with many components.
        score = max(best_scores.values()) + 3 * _COMPLEXITY_PENALTY if fit.is_curved else best_scores[key]
        fit.score = score - _COMPLEXITY_PENALTY * ((not fit.can_slice) + (fit.candidate.options != options))


def _find_stable_fit(separated: list[ScoredCandidate]) -> ScoredCandidate | None:
    """Resample the fits, best first, until one is stable."""
    for fit in sorted(separated, key=ScoredCandidate.get_sort_key):
        report_progress("resampling")
        fit.measure_stability()
        if fit.stability >= _MIN_STABILITY:
            return fit
    return None


def _resample_slices(slices: list[ScoredCandidate]) -> None:
    """Measure the stability of the slices that can win. Those of the lowest k are usually the ones to beat."""
    leaders = [fit for fit in slices if fit.k == slices[0].k]
    parallel_map(ScoredCandidate.measure_stability, leaders, "resampling")
    min_score = max((fit.slice_score for fit in leaders if fit.is_large_enough), default=0)
    parallel_map(lambda fit: fit.measure_stability(min_score - fit.separation / 2), slices, "resampling")


def _rank_candidates(
    table: FeatureTable,
    preprocessed: PreprocessedData,
    auto: AutoMethod,
    options: PreprocessingOptions,
    *,
    is_listed: bool,
) -> list[ScoredCandidate]:
    """Return the candidates, best first. Without `is_listed`, skip the scores that cannot change the first one."""
    report_progress("sampling")
    searches = plan_searches(table, preprocessed, auto, options)
    is_dependent = searches[0].has_dependent_columns
    default = searches[0].candidate._replace(method=dataclasses.replace(searches[0].candidate.method, k=auto.k or 1))
    listed = [] if auto.k and auto.k > 1 else [ScoredCandidate(default, 1, 1, stability=1, score=0)]
    if auto.k == 1:
        return listed

    results = parallel_map(lambda search: _run_search(search, auto.k), searches, "fitting candidates")
    separated = [fit for fits in results for fit in fits if fit.structure == "natural"]
    _compare_scores(separated, options)
    if (natural := _find_stable_fit(separated)) and not is_listed:
        return [natural]

    slices = [fit for fits in results for fit in fits if fit.can_slice and (auto.k or fit.k <= _MAX_CONTINUUM_K)]
    for fits in results:
        best = min(fits, key=lambda fit: (fit.get_sort_key(), -fit.separation), default=None)
        listed += [fit for fit in fits if fit is best or fit in slices or not math.isnan(fit.stability)]
    if is_listed:  # Resampling a mixture is expensive, so it is done only where it can change the choice.
        pending = [fit for fit in listed if not fit.candidate.method.selection_score]
        parallel_map(ScoredCandidate.measure_stability, pending, "resampling")
    if not natural and (is_dependent or auto.k):
        _resample_slices(slices)

    for fit in listed:
        if fit.k > 1 and (fit.structure != "natural" or fit.stability < _MIN_STABILITY):
            fit.structure = "continuum" if is_dependent else "none"
            fit.score = fit.slice_score if fit in slices else math.nan
    if not listed:  # k exceeds the sample's distinct rows. This raises if it also exceeds those of the source.
        clustering = fit_partition(preprocessed, default.method, allow_fewer_clusters=bool(options.partition_by))
        return [ScoredCandidate(default, clustering.result.cluster_count, math.nan)]
    return sorted(listed, key=ScoredCandidate.get_sort_key)


def choose_candidate(
    table: FeatureTable, preprocessed: PreprocessedData, auto: AutoMethod, options: PreprocessingOptions
) -> Candidate:
    """Return the first of `score_candidates`, with less work."""
    return _rank_candidates(table, preprocessed, auto, options, is_listed=False)[0].candidate


def score_candidates(
    table: FeatureTable, preprocessed: PreprocessedData, auto: AutoMethod, options: PreprocessingOptions
) -> list[ScoredCandidate]:
    """Return the candidates for one partition, best first."""
    candidates = _rank_candidates(table, preprocessed, auto, options, is_listed=True)
    parallel_map(ScoredCandidate.measure_silhouette, candidates)
    return candidates
