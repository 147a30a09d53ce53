"""The iterate-until-converged loop of every alternating optimization."""

from collections.abc import Callable
from typing import NamedTuple

from duckdb_cluster.runtime.execution import report_progress


class IterationResult[State](NamedTuple):
    state: State
    iteration_count: int
    converged: bool


def iterate_until_converged[State](
    step: Callable[[State], tuple[State, bool]], state: State, max_iter: int
) -> IterationResult[State]:
    """Apply `step`, which returns the next state and whether it has converged, at most `max_iter` times."""
    for iteration in range(1, max_iter + 1):
        report_progress(f"iteration {iteration}")
        state, converged = step(state)
        if converged:
            return IterationResult(state, iteration, True)
    return IterationResult(state, max_iter, False)
