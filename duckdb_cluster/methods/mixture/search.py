"""The search for the best optimum of a mixture with a given number of components and structure.

Many short runs on a sample find the candidates, and ever larger samples refine the best of them.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.methods.kmeans import KMeans
from duckdb_cluster.methods.mixture.em import (
    LOOKAHEAD_CYCLES,
    Solutions,
    get_tolerance,
    run_em,
    run_variance_reduced_em,
)
from duckdb_cluster.methods.mixture.family import Parameters, concatenate_starts, select_starts
from duckdb_cluster.methods.mixture.gaussian import DIAGONAL_STRUCTURES
from duckdb_cluster.methods.mixture.model import MixtureModel, PackedPoints
from duckdb_cluster.methods.mixture.samples import Samples, draw_samples
from duckdb_cluster.methods.mixture.starts import (
    create_kmeans_start,
    create_random_starts,
    create_split_merge_starts,
)

# From this many columns, a covariance needs so many points per column before starts can be compared.
_MIN_WIDE_COLUMNS, _MIN_POINTS_PER_COLUMN = 20, 4

_MIN_SAMPLE_SIZE = 2048
# Budgets, in processor cycles for one iteration of all starts of a round. Below the first, starts cost less than
# the interpreter does.
_FREE_ROUND_COST, _MAX_ROUND_COST = 1.5e6, 2e7
_MIN_STARTS, _DEFAULT_STARTS, _MAX_STARTS = 2, 32, 96
# Up to this many starts in a round, one of them comes from k-means on wide points.
_MAX_STARTS_WITH_KMEANS = 8
# Two optima are the same if their scores differ by less than this per row.
SAME_OPTIMUM_TOLERANCE = 2e-5
# Similar ones may differ by more, if their sorted proportions differ by little in total.
_SIMILAR_OPTIMUM_TOLERANCE, _SIMILAR_PROPORTION_TOLERANCE = 2e-3, 0.02
_MAX_TOLERANCE, _SAMPLE_TOLERANCE, _SAMPLE_LOOKAHEAD = 1e-6, 1e-4, 10
# How many times smaller than the points the sample of variance-reduced EM is.
_MIN_SAMPLE_RATIO, _MAX_SAMPLE_RATIO = 8, 100
# With fewer, its iterations on the sample overshoot.
_MIN_POINTS_PER_PARAMETER = 40


class _Effort(NamedTuple):
    start_share: float
    finalist_count: int
    max_round_count: int
    tolerance_factor: float
    # The most rounds that must fail to improve on an optimum that few starts have reached. Costly rounds get 2.
    max_confirmation_count: int


_SCREENING = _Effort(0.25, 2, 3, 300, 1)
_THOROUGH = _Effort(1, 6, 16, 1, 5)
# For a larger sample, if the starts agreed on the smallest one but a close contender remained.
_CONFIRMING = _Effort(0.25, 2, 16, 1, 1)


class MixtureFit(NamedTuple):
    structure: str
    solution: Solutions  # of a single start
    bic: float

    @property
    def cluster_count(self) -> int:
        return self.solution.parameters["weights"].shape[1]


def compute_bic(log_likelihood: float, parameter_count: int, row_count: float) -> float:
    """Return the Bayesian information criterion (Schwarz, 1978). Lower is better."""
    return parameter_count * math.log(row_count) - 2 * log_likelihood


def get_bic_margin(row_count: float) -> float:
    """Return how much a better optimum can plausibly lower the BIC of a screened model."""
    return 30 + 0.01 * row_count


class MixtureSearch:
    """Fits one dataset. Fits for several k share their samples."""

    def __init__(
        self,
        dataset: WeightedDataset,
        models: Mapping[str, MixtureModel],
        restarts: int | None,
        max_iter: int,
        seed: int,
    ) -> None:
        """`models` holds a model for each structure, with the same columns. "diag" must be among them."""
        self.models, self.row_count = models, float(dataset.weights.sum())
        self._dataset, self._restarts, self._max_iter, self._seed = dataset, restarts, max_iter, seed
        self.points = models["diag"].pack(dataset)
        self._samples: dict[int, Samples] = {}
        self._continued: dict[tuple[str, int], Solutions] = {}
        self._screened: dict[tuple[str, int], Solutions] = {}

    def _get_samples(self, k: int) -> Samples:
        points_per_component = max(32, *(4 * model.families[-1].get_min_row_count(1) for model in self.models.values()))
        size = max(_MIN_SAMPLE_SIZE, 1 << (k * points_per_component - 1).bit_length())
        if size not in self._samples:
            self._samples[size] = draw_samples(self._dataset, self.points, self.models["diag"], size, self._seed)
        return self._samples[size]

    def _run_em(
        self,
        structure: str,
        points: PackedPoints,
        starts: Parameters,
        effort: _Effort = _THOROUGH,
        min_score: float = -math.inf,
    ) -> Solutions:
        model, (start_count, k), lookahead = self.models[structure], starts["weights"].shape, LOOKAHEAD_CYCLES
        if points is self.points:
            tolerance = min(effort.tolerance_factor * get_tolerance(points.point_count), _MAX_TOLERANCE)
        else:  # sampling costs about half a unit of log-likelihood per parameter, which dwarfs this
            tolerance, lookahead = _SAMPLE_TOLERANCE * model.count_parameters(k) / points.point_count, _SAMPLE_LOOKAHEAD
        min_size = max(points.point_count / _MAX_SAMPLE_RATIO, _MIN_POINTS_PER_PARAMETER * model.count_parameters(k))
        sample = next((stage for stage in self._get_samples(k).stages if stage.point_count >= min_size), points)
        is_large = points.point_count >= _MIN_SAMPLE_RATIO * sample.point_count
        if start_count == 1 and is_large and points.point_count * k * model.cost >= _MAX_ROUND_COST / 2:
            return run_variance_reduced_em(model, points, sample, starts, tolerance, self._max_iter, min_score)
        finalist_count = min(effort.finalist_count, self._count_starts(model, points, k, effort))
        return run_em(
            model,
            points,
            starts,
            tolerance,
            self._max_iter,
            finalist_count=finalist_count,
            min_score=min_score,
            lookahead=lookahead,
        )

    @staticmethod
    def _count_starts(model: MixtureModel, points: PackedPoints, k: int, effort: _Effort) -> int:
        cost = points.point_count * k * model.cost
        count = max(min(_MAX_ROUND_COST / cost, _DEFAULT_STARTS), min(_FREE_ROUND_COST / cost, _MAX_STARTS))
        return max(int(count * effort.start_share), _MIN_STARTS)

    def _match_first(self, solutions: Solutions, points: PackedPoints) -> BoolArray:
        """Return which solutions are at the first one's optimum. On a sample, a similar one will become the same."""
        deficits = np.abs(solutions.scores[0] - solutions.scores) / self.row_count
        if points is self.points:
            return deficits <= SAME_OPTIMUM_TOLERANCE
        proportions = np.sort(solutions.parameters["weights"])
        shifts = np.abs(proportions - proportions[0]).sum(axis=1)
        return (deficits <= _SIMILAR_OPTIMUM_TOLERANCE) & (shifts <= _SIMILAR_PROPORTION_TOLERANCE)

    def _keep_distinct(self, solutions: Solutions, points: PackedPoints, count: int) -> Solutions:
        """Return the best `count` different optima among solutions for `points`."""
        kept: list[int] = []
        remaining = np.arange(len(solutions.scores))
        while len(remaining) and len(kept) < count:
            kept.append(remaining[0])
            remaining = remaining[1:][~self._match_first(solutions.select(remaining), points)[1:]]
        return solutions.select(np.array(kept))

    def _find_contenders(self, structure: str, solutions: Solutions, sample: PackedPoints, max_count: int) -> Solutions:
        """Return the solutions that could be the best on more points: a spurious component explains their deficits."""
        k = solutions.parameters["weights"].shape[1]
        margin = (20 + self.models[structure].count_parameters(k) / k) * self.row_count / sample.point_count
        contenders = solutions.select(np.flatnonzero(solutions.scores >= solutions.scores[0] - margin))
        contenders = self._keep_distinct(contenders, sample, min(max_count, _THOROUGH.finalist_count))
        continued = self._continued.get((structure, k))
        if (
            continued
            and sample is self._get_samples(k).stages[0]
            and continued.scores[0] >= solutions.scores[0] - margin
        ):
            return self._keep_distinct(contenders.merge(continued), sample, len(contenders.scores) + 1)
        return contenders

    def _run_random_starts(self, structure: str, k: int, effort: _Effort, rng: np.random.Generator) -> Solutions:
        model, samples = self.models[structure], self._get_samples(k)
        batch_size = self._count_starts(model, samples.stages[0], k, effort)
        if k == 1:
            total = 1
        elif self._restarts:
            total = math.ceil(self._restarts * effort.start_share)
        else:  # if these disagree on a sample, `_improve` adds more
            is_halved = len(samples.stages) > 1 and effort is _THOROUGH
            total = max(batch_size // 2, _MIN_STARTS) if is_halved else batch_size
        best = None if structure in DIAGONAL_STRUCTURES else self._continue_diagonal(structure, k)
        for first in range(0, total, batch_size):
            starts = create_random_starts(model, samples.seed_sample, k, min(batch_size, total - first), rng)
            if not best and k > 1 and batch_size <= _MAX_STARTS_WITH_KMEANS and self._is_wide():
                # In many columns, EM keeps nearly every first partition, whereas k-means searches among them cheaply.
                start = create_kmeans_start(model, samples, KMeans(seed=self._seed), samples.seed_sample, k, rng)
                starts = concatenate_starts(start, select_starts(starts, slice(1, None)))
            min_score = best.scores[0] if best and batch_size <= 2 * _MIN_STARTS else -math.inf
            solutions = self._run_em(structure, samples.stages[0], starts, effort, min_score)
            best = best.merge(solutions).select(slice(batch_size)) if best else solutions
        assert best is not None
        return best

    def _continue_diagonal(self, structure: str, k: int) -> Solutions:
        """Run from the best diagonal solution. In many columns, free covariances freeze any first partition."""
        if (structure, k) not in self._continued:
            start = self.models[structure].constrain(self._screen_on_sample("diag", k).select(slice(1)).parameters)
            self._continued[structure, k] = self._run_em(structure, self._get_samples(k).stages[0], start, _SCREENING)
        return self._continued[structure, k]

    def _is_wide(self) -> bool:
        return self._dataset.points.shape[1] >= _MIN_WIDE_COLUMNS

    def _is_overfitting(self, structure: str, k: int) -> bool:
        """Whether there are so few points per covariance that the highest likelihoods belong to singular ones."""
        min_count = _MIN_POINTS_PER_COLUMN * self.models[structure].families[-1].get_min_row_count(k)
        return self._is_wide() and structure not in DIAGONAL_STRUCTURES and self.points.point_count < min_count

    def _has_useful_correlations(self, structure: str, k: int) -> bool:
        """Whether the structure comes close to the BIC of "diag" on the sample, from that one's solution."""
        row_count = min(self._get_samples(k).stages[0].point_count / self.points.point_count, 1) * self.row_count
        bics = [
            compute_bic(
                solutions.log_likelihoods[0] * row_count / self.row_count,
                self.models[name].count_parameters(k),
                row_count,
            )
            for name, solutions in (
                (structure, self._continue_diagonal(structure, k)),
                ("diag", self._screen_on_sample("diag", k)),
            )
        ]
        return bics[0] <= bics[1] + get_bic_margin(row_count)

    def _search_sample(
        self, structure: str, k: int, effort: _Effort, rng: np.random.Generator
    ) -> tuple[Solutions, bool]:
        """Return the best solutions on the smallest sample, and whether there is no doubt about the first."""
        if structure not in DIAGONAL_STRUCTURES and (
            self._is_overfitting(structure, k)
            or (effort is _SCREENING and not self._has_useful_correlations(structure, k))
        ):
            return self._continue_diagonal(structure, k), True
        solutions = self._run_random_starts(structure, k, effort, rng)
        return self._improve(structure, solutions, self._get_samples(k).stages[0], effort, rng)

    def _improve(
        self, structure: str, solutions: Solutions, points: PackedPoints, effort: _Effort, rng: np.random.Generator
    ) -> tuple[Solutions, bool]:
        """Try rounds of moves from the best solutions. Also return whether several starts agree on the best."""
        model, k = self.models[structure], solutions.parameters["weights"].shape[1]
        if k == 1:
            return solutions, True
        samples, count = self._get_samples(k), self._count_starts(model, points, k, effort)
        round_cost = count * points.point_count * k * model.cost
        confirmation_count = min(max(int(_MAX_ROUND_COST / round_cost), 1) + 1, effort.max_confirmation_count)
        # On a sample, fewer starts need to agree, because a larger one decides close contests.
        quorum = min(effort.finalist_count, max(count // (4 if points is self.points else 8), 1))
        failure_count, is_agreed = 0, np.count_nonzero(self._match_first(solutions, points)) >= quorum
        for _ in range(effort.max_round_count):
            # After each failure, the moves start from the next best optimum.
            base = self._keep_distinct(solutions, points, failure_count + 1).select(slice(-1, None)).parameters
            posterior = model.compute_posterior(samples.packed_seed_sample, base)
            random_count = count // 2 if failure_count else 0
            move_count = min(count, max(quorum * 2, k, count // 4)) if is_agreed else count - random_count
            starts = create_split_merge_starts(model, base, samples.seed_sample, posterior, move_count, rng)
            if random_count:
                random_starts = create_random_starts(model, samples.seed_sample, k, random_count, rng)
                starts = concatenate_starts(starts, random_starts)
            found = self._run_em(structure, points, starts, effort, solutions.scores[0])
            is_same = self._match_first(solutions.select(slice(1)).merge(found.select(slice(1))), points).all()
            failure_count = 0 if found.scores[0] > solutions.scores[0] and not is_same else failure_count + 1
            is_agreed &= failure_count > 0
            solutions = solutions.merge(found).select(slice(4 * effort.finalist_count))
            if points is not self.points and failure_count:
                is_agreed = np.count_nonzero(self._match_first(solutions, points)) >= quorum
            if is_agreed or failure_count >= confirmation_count:
                break
        return solutions, bool(is_agreed)

    def _create_rng(self, k: int, effort: _Effort) -> np.random.Generator:
        return np.random.default_rng((self._seed, k, effort is _THOROUGH))

    def _screen_on_sample(self, structure: str, k: int) -> Solutions:
        if (structure, k) not in self._screened:
            rng = self._create_rng(k, _SCREENING)
            self._screened[structure, k], _ = self._search_sample(structure, k, _SCREENING, rng)
        return self._screened[structure, k]

    def _create_fit(self, structure: str, solutions: Solutions) -> MixtureFit:
        parameter_count = self.models[structure].count_parameters(solutions.parameters["weights"].shape[1])
        bic = compute_bic(solutions.log_likelihoods[0], parameter_count, self.row_count)
        return MixtureFit(structure, solutions.select(slice(1)), bic)

    def estimate_bic(self, structure: str, k: int) -> float:
        """Return the BIC of a quick fit to the smallest sample, scaled up to all rows."""
        return self._create_fit(structure, self._screen_on_sample(structure, k)).bic

    def screen(self, structure: str, k: int, max_bic: float) -> MixtureFit:
        """Return a quick fit to all points. It is left unfinished if its BIC cannot get below `max_bic`."""
        solutions = self._screen_on_sample(structure, k)
        min_score = (compute_bic(0, self.models[structure].count_parameters(k), self.row_count) - max_bic) / 2
        for points in self._get_samples(k).stages[:0:-2][::-1]:  # every other stage, ending with all points
            starts = select_starts(solutions.parameters, slice(1))
            solutions = self._run_em(
                structure, points, starts, _SCREENING, min_score if points is self.points else -math.inf
            )
        return self._create_fit(structure, solutions)

    def search_thoroughly(self, structure: str, k: int) -> MixtureFit:
        """Search the smallest sample, then carry the contenders through the larger ones, or only every other one."""
        model, rng, stages = self.models[structure], self._create_rng(k, _THOROUGH), self._get_samples(k).stages
        solutions, is_agreed = self._search_sample(structure, k, _THOROUGH, rng)
        previous, effort = stages[0], _CONFIRMING if is_agreed else _THOROUGH
        for stage, points in enumerate(stages[1:], 1):
            affordable_count = int(_MAX_ROUND_COST / (points.point_count * k * model.cost))
            contenders = self._find_contenders(structure, solutions, previous, 2 * affordable_count + 1 + (stage == 1))
            is_agreed &= len(contenders.scores) == 1
            if is_agreed and (len(stages) - stage) % 2 == 0:
                continue
            solutions, previous = self._run_em(structure, points, contenders.parameters), points
            if not is_agreed and affordable_count >= 2 * _MIN_STARTS:
                solutions, is_agreed = self._improve(structure, solutions, points, effort, rng)
        continued = self._continued.get((structure, k))
        if continued and continued.converged[0] and continued.scores[0] == solutions.scores[0]:
            solutions = self._run_em(structure, self.points, continued.parameters)  # it had the screening's tolerance
        return self._create_fit(structure, solutions)

    def refine_probabilities(self, structure: str, probabilities: FloatArray) -> MixtureFit:
        """Run EM from (n, k) membership probabilities."""
        model, k = self.models[structure], probabilities.shape[1]
        start = create_random_starts(model, self._get_samples(k).seed_sample, k, 1, self._create_rng(k, _THOROUGH))
        # The random start only centers the moments and imputes missing values, which the second step does better.
        for _ in range(2):
            start = model.maximize(model.compute_fixed_statistics(self.points, start, probabilities), start)
        return self.refine_parameters(structure, start)

    def refine_parameters(self, structure: str, start: Parameters) -> MixtureFit:
        return self._create_fit(structure, self._run_em(structure, self.points, start))
