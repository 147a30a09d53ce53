"""The EM algorithm (Dempster, Laird and Rubin, 1977), accelerated by SQUAREM (Varadhan and Roland, 2008)."""

import math
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.methods.iteration import iterate_until_converged
from duckdb_cluster.methods.mixture.family import Parameters, concatenate_starts, select_starts
from duckdb_cluster.methods.mixture.model import MixtureModel, PackedPoints

# A SQUAREM cycle has two plain iterations, and one from the extrapolated parameters.
_CYCLE_LENGTH = 3
_INITIAL_STEP_LIMIT, _STEP_LIMIT_FACTOR = 4.0, 4.0
# A start is abandoned if this many more cycles at its current rate would not reach the best score.
LOOKAHEAD_CYCLES = 30
# Likewise for the corrected iterations of `run_variance_reduced_em`, each of which gains most of what remains.
_LOOKAHEAD_CORRECTIONS = 5
_MAX_CORRECTION_RATIO = 0.5
# Its iterations on the sample end when they move the parameters by this share of the last iteration on all points.
_MIN_RELATIVE_SHIFT = 0.01
# From this iteration on, each cycle abandons the worse half of the starts.
_FIRST_HALVING_ITERATION = 5
_MAX_FAST_RATIO = 0.25
_MAX_RELAXATION = 20


class Solutions(NamedTuple):
    """The outcomes of S starts."""

    parameters: Parameters
    log_likelihoods: FloatArray
    # The log-likelihoods without what collapsed components gain. These rank the starts.
    scores: FloatArray
    iteration_counts: IntArray
    converged: BoolArray

    def select(self, indices: IntArray | slice) -> Solutions:
        return Solutions._make([select_starts(self.parameters, indices), *(array[indices] for array in self[1:])])

    def merge(self, other: Solutions) -> Solutions:
        """Return the solutions of both, the best first."""
        arrays = map(np.concatenate, zip(self[1:], other[1:]))
        return Solutions._make([concatenate_starts(self.parameters, other.parameters), *arrays]).sort()

    def sort(self) -> Solutions:
        return self.select(np.argsort(-self.scores, kind="stable"))


def get_tolerance(point_count: int) -> float:
    """Return the gain in log-likelihood per row below which an iteration has converged. It is tighter on few points."""
    return min(max(1e-12 * point_count, 1e-9), 1e-7)


def _estimate_remaining_gains(gains: FloatArray, previous_gains: FloatArray) -> FloatArray:
    """Return the last gains or, where they fall fast, the rest of their geometric series (Aitken's estimate)."""
    ratios = np.where(np.isfinite(previous_gains) & (previous_gains > 0), np.abs(gains / previous_gains), 1)
    return np.abs(gains) * np.where(ratios < _MAX_FAST_RATIO, ratios / (1 - ratios), 1)


def _to_coordinates(model: MixtureModel, parameters: Parameters) -> FloatArray:
    """Return (S, m) coordinates, in which any linear combination has non-negative probabilities."""
    arrays = (
        np.sqrt(array) if name in model.probability_names else array for name, array in sorted(parameters.items())
    )
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)


def _from_coordinates(model: MixtureModel, coordinates: FloatArray, template: Parameters) -> Parameters:
    parameters, start = {}, 0
    for name, array in sorted(template.items()):
        values = coordinates[:, start : (start := start + array[0].size)].reshape(array.shape)
        parameters[name] = values * values if name in model.probability_names else values.copy()
    return model.constrain(parameters)


def _extrapolate(model: MixtureModel, path: list[Parameters], step_limits: FloatArray) -> tuple[Parameters, FloatArray]:
    """Return SQUAREM's extrapolation of three consecutive iterates, and each start's step length."""
    first, second, third = (_to_coordinates(model, parameters) for parameters in path)
    velocity = second - first
    acceleration = third - second - velocity
    ratios = np.square(velocity).sum(axis=1) / (np.square(acceleration).sum(axis=1) + 1e-300)
    steps = np.clip(np.sqrt(ratios), 1, step_limits)[:, None]
    return _from_coordinates(model, first + steps * (2 * velocity + steps * acceleration), path[0]), steps[:, 0]


class _Batch(NamedTuple):
    """The starts that are still running."""

    indices: IntArray
    parameters: Parameters
    # The current cycle's earlier iterates. After an extrapolation, the last one is its fallback.
    path: list[Parameters]
    # At the iterate before `parameters`, and at the start of the previous cycle's extrapolation.
    log_likelihoods: FloatArray
    cycle_log_likelihoods: FloatArray
    step_limits: FloatArray
    # Of the previous iteration, or infinite if that was not a plain one.
    gains: FloatArray

    def select(self, is_kept: BoolArray) -> _Batch:
        path = [select_starts(item, is_kept) for item in self.path]
        arrays = (array[is_kept] for array in self[3:])
        return _Batch(self.indices[is_kept], select_starts(self.parameters, is_kept), path, *arrays)


def run_em(
    model: MixtureModel,
    points: PackedPoints,
    starts: Parameters,
    tolerance: float,
    max_iter: int,
    *,
    finalist_count: int = 1,
    min_score: float = -math.inf,
    lookahead: int = LOOKAHEAD_CYCLES,
) -> Solutions:
    """Run all starts together, and return their solutions, the best first.

    Starts are halved down to `finalist_count`, as in em-EM (Biernacki, Celeux and Govaert, 2003). One that cannot reach
    the best start's score or `min_score` is abandoned. `tolerance` is as returned by `get_tolerance`.
    """
    count = len(starts["weights"])
    solutions = Solutions(
        {name: array.copy() for name, array in starts.items()},
        np.full(count, -np.inf),
        np.full(count, -np.inf),
        np.zeros(count, np.intp),
        np.zeros(count, bool),
    )
    iteration = 0

    def step(batch: _Batch) -> tuple[_Batch, bool]:
        nonlocal iteration
        iteration += 1
        statistics = model.compute_statistics(points, batch.parameters)
        updated, log_likelihoods = model.maximize(statistics, batch.parameters), statistics.log_likelihoods
        if len(batch.path) == _CYCLE_LENGTH:
            return _accept_extrapolation(batch, updated, log_likelihoods), False

        total_weight, gains = statistics.sizes[0].sum(), log_likelihoods - batch.log_likelihoods
        # Many iterations mean a flat likelihood. On many points, its last digits are not worth their time.
        relaxation = max(min((iteration / 10) ** 2, points.point_count / 20_000, _MAX_RELAXATION), 1)
        converged = _estimate_remaining_gains(gains, batch.gains) <= tolerance * relaxation * total_weight
        batch = batch._replace(
            parameters=updated, path=[*batch.path, batch.parameters], log_likelihoods=log_likelihoods, gains=gains
        )
        ends_cycle = len(batch.path) == _CYCLE_LENGTH - 1
        if not (ends_cycle or converged.any() or iteration == max_iter):
            return batch, False

        scores = log_likelihoods - total_weight * model.compute_collapse_gain(updated)
        for name, array in updated.items():
            solutions.parameters[name][batch.indices] = array
        for field, values in zip(solutions[1:], (log_likelihoods, scores, np.array(iteration), converged)):
            field[batch.indices] = values
        is_running = ~converged
        if ends_cycle:
            cycle_gains = np.abs(log_likelihoods - batch.cycle_log_likelihoods)
            is_running &= scores + lookahead * cycle_gains >= solutions.scores.max()
            is_running &= log_likelihoods + lookahead * np.minimum(cycle_gains, 10 * np.abs(gains)) >= min_score
            if iteration >= _FIRST_HALVING_ITERATION:
                ranks = np.argsort(np.argsort(-scores, kind="stable"))
                is_running &= ranks < max(len(ranks) // 2, finalist_count)
        if not is_running.any():
            return batch, True
        if not is_running.all():
            batch = batch.select(is_running)
        return _start_extrapolation(model, batch) if ends_cycle else batch, False

    lowest = np.full(count, -np.inf)
    batch = _Batch(np.arange(count), starts, [], lowest, lowest, np.full(count, _INITIAL_STEP_LIMIT), -lowest)
    iterate_until_converged(step, batch, max_iter)
    return solutions.sort()


def _start_extrapolation(model: MixtureModel, batch: _Batch) -> _Batch:
    path = [*batch.path, batch.parameters]
    extrapolated, steps = _extrapolate(model, path, batch.step_limits)
    step_limits = np.where(steps == batch.step_limits, steps * _STEP_LIMIT_FACTOR, batch.step_limits)
    return batch._replace(
        parameters=extrapolated, path=path, cycle_log_likelihoods=batch.log_likelihoods, step_limits=step_limits
    )


def _accept_extrapolation(batch: _Batch, updated: Parameters, log_likelihoods: FloatArray) -> _Batch:
    """Continue from `updated` where the extrapolation raised the likelihood, and else from the plain iterate."""
    is_rejected = ~(log_likelihoods >= batch.log_likelihoods)
    for name, array in updated.items():
        array[is_rejected] = batch.path[-1][name][is_rejected]
    reduced_limits = np.maximum(batch.step_limits / _STEP_LIMIT_FACTOR**2, 2)
    return batch._replace(
        parameters=updated,
        path=[],
        gains=np.full(len(is_rejected), np.inf),
        log_likelihoods=np.where(is_rejected, batch.log_likelihoods, log_likelihoods),
        step_limits=np.where(is_rejected, reduced_limits, batch.step_limits),
    )


def _anticipate_iterations(
    model: MixtureModel, sample: PackedPoints, parameters: Parameters, updated: Parameters, max_iter: int
) -> Parameters:
    """Iterate on `sample`, and correct each M step by the sample's error in the step from `parameters` to `updated`."""

    def iterate_on_sample(current: Parameters) -> FloatArray:
        return _to_coordinates(model, model.maximize(model.compute_statistics(sample, current), current))

    coordinates = _to_coordinates(model, updated)
    correction = coordinates - iterate_on_sample(parameters)
    min_shift = _MIN_RELATIVE_SHIFT**2 * np.square(coordinates - _to_coordinates(model, parameters)).sum()

    def step(current: Parameters) -> tuple[Parameters, bool]:
        corrected = iterate_on_sample(current) + correction
        shift = np.square(corrected - _to_coordinates(model, current)).sum()
        return _from_coordinates(model, corrected, current), shift <= min_shift

    return iterate_until_converged(step, updated, max_iter).state


def run_variance_reduced_em(
    model: MixtureModel,
    points: PackedPoints,
    sample: PackedPoints,
    start: Parameters,
    tolerance: float,
    max_iter: int,
    min_score: float = -math.inf,
) -> Solutions:
    """Run one start to the optimum of `run_em`, with most iterations on a small sample of `points`.

    Each iteration on all points is the control variate of the following ones on the sample (Chen, Zhu, Teh and Zhang,
    2018). If those lower the likelihood or converge slowly, `run_em` takes over.
    """
    previous_gains, best = np.full(1, np.inf), None

    def step(parameters: Parameters) -> tuple[Parameters, bool]:
        nonlocal previous_gains, best
        statistics = model.compute_statistics(points, parameters)
        log_likelihoods, min_gain = statistics.log_likelihoods, tolerance * statistics.sizes.sum()
        gains = log_likelihoods - (best.log_likelihoods if best else -np.inf)
        counts = best.iteration_counts + 1 if best else np.ones(1, np.intp)
        if best and not -min_gain <= gains[0] <= max(_MAX_CORRECTION_RATIO * previous_gains[0], min_gain):
            if gains[0] > 0:
                best = best._replace(parameters=model.maximize(statistics, parameters))
            if counts[0] < max_iter:
                rest = run_em(model, points, best.parameters, tolerance, max_iter - counts[0], min_score=min_score)
                best = rest._replace(iteration_counts=rest.iteration_counts + counts)
            return parameters, True
        converged = _estimate_remaining_gains(gains, previous_gains) <= min_gain
        updated, previous_gains = model.maximize(statistics, parameters), gains
        scores = log_likelihoods - statistics.sizes.sum() * model.compute_collapse_gain(updated)
        best = Solutions(updated, log_likelihoods, scores, counts, converged)
        is_hopeless = log_likelihoods[0] + _LOOKAHEAD_CORRECTIONS * abs(gains[0]) < min_score
        if converged[0] or is_hopeless or counts[0] == max_iter:
            return updated, True
        sample_iteration_count = points.point_count // sample.point_count // 2
        return _anticipate_iterations(model, sample, parameters, updated, sample_iteration_count), False

    iterate_until_converged(step, start, max_iter)
    assert best is not None
    return best
