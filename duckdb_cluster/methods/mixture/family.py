"""The interface of a component family: one kind of distribution, over some of a mixture's columns."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from duckdb_cluster.arrays import FloatArray, IntArray

# Named arrays whose first two axes are (S, k): S starts, which EM runs together, with k components each.
type Parameters = dict[str, FloatArray]

# The smallest divisor, so that a component without points keeps finite parameters.
MIN_SIZE = 1e-200


def select_starts(parameters: Parameters, indices: Any) -> Parameters:
    return {name: array[indices] for name, array in parameters.items()}


def concatenate_starts(*batches: Parameters) -> Parameters:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def flatten_starts(array: FloatArray) -> FloatArray:
    """Return an (S, k, ...) array as a contiguous (S * k, ...) array."""
    return np.ascontiguousarray(array).reshape(-1, *array.shape[2:])


class ComponentFamily(ABC):
    """Within a component, the columns of different families are independent.

    `tiles` are consecutive items of the result of `pack`. kernels/mixture.py describes the other shapes.
    """

    # Parameters that are probabilities. EM extrapolates their square roots, which keeps them non-negative.
    probability_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, column_indices: IntArray) -> None:
        self.column_indices = column_indices

    @property
    @abstractmethod
    def cost(self) -> float:
        """The approximate processor cycles of one EM iteration, for one point and one component."""

    @abstractmethod
    def count_parameters(self, k: int) -> int:
        """Return the number of free parameters of k components."""

    def get_min_row_count(self, k: int) -> int:
        """Return the fewest rows from which k components can be estimated."""
        return k

    @abstractmethod
    def pack(self, points: FloatArray) -> NDArray[Any]:
        """Return the family's columns of `points` in the kernels' layout, with one item per tile of 32 points."""

    @abstractmethod
    def prepare(self, parameters: Parameters, has_missing: bool) -> Any:
        """Return the parameters in the form that `add_log_densities` and `compute_moments` take."""

    @abstractmethod
    def add_log_densities(self, prepared: Any, tiles: NDArray[Any], log_densities: FloatArray) -> None:
        """Add each component's log density of each point's present values."""

    @abstractmethod
    def compute_moments(self, prepared: Any, tiles: NDArray[Any], responsibilities: FloatArray) -> FloatArray:
        """Return the sufficient statistics. Under the same parameters, those of disjoint sets of points add up."""

    @abstractmethod
    def maximize(self, moments: FloatArray, parameters: Parameters) -> Parameters:
        """Return the unconstrained estimates from the moments that were computed under `parameters`."""

    @abstractmethod
    def constrain(self, parameters: Parameters) -> Parameters:
        """Return the family's parameters, projected onto those that it allows."""

    @abstractmethod
    def create_starts(self, sample: FloatArray, weights: FloatArray, seeds: FloatArray) -> Parameters:
        """Return components around the complete points `seeds` (S, k, all columns), drawn from `sample`."""

    @abstractmethod
    def move_toward(self, parameters: Parameters, points: FloatArray, fractions: FloatArray) -> Parameters:
        """Return the parameters that change when components move by `fractions` (S, k) toward `points` (S, 1, d)."""

    def compute_collapse_gain(self, parameters: Parameters) -> FloatArray | float:
        """Return each start's log-likelihood per row that is only due to components on tied values."""
        return 0.0
