"""Independent categorical columns: the latent class model (Lazarsfeld and Henry, 1968; Goodman, 1974)."""

from collections.abc import Sequence

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.indexing import compute_offsets
from duckdb_cluster.kernels.mixture import add_categorical_log_densities, add_level_counts, encode_levels
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.simd_math import SLICE_LENGTH
from duckdb_cluster.kernels.tiles import count_tiles
from duckdb_cluster.methods.mixture.family import MIN_SIZE, ComponentFamily, Parameters, flatten_starts
from duckdb_cluster.runtime.execution import map_blocks

# Keeps the likelihood of a new row finite if no class has shown its combination of answers.
MIN_PROBABILITY = 1e-12
# A value matches a level if it is within this share of the smallest gap between the column's levels.
_LEVEL_TOLERANCE = 1e-6
# The share of a start's probability that goes to its seed's level. The remainder follows the column's distribution.
_SEED_SHARE = 0.4


class CategoricalFamily(ComponentFamily):
    """Its parameter is "level_probabilities" (S, k, L), for the L levels of all its columns.

    A value that is none of its column's levels counts as missing, and has the code L.
    """

    probability_names = ("level_probabilities",)

    def __init__(self, column_indices: IntArray, levels: Sequence[FloatArray]) -> None:
        """`levels` holds each column's distinct values in ascending order."""
        super().__init__(column_indices)
        self.levels = levels
        self.level_counts = np.array([len(values) for values in levels])
        self.offsets = compute_offsets(self.level_counts)
        self.level_values = np.concatenate(levels)
        self.tolerances = _LEVEL_TOLERANCE * np.array([np.diff(values).min(initial=1.0) for values in levels])

    @property
    def cost(self) -> float:
        return 0.6 * len(self.levels) + 3

    def count_parameters(self, k: int) -> int:
        return k * int((self.level_counts - 1).sum())

    def pack(self, points: FloatArray) -> IntArray:
        column_count, points = len(self.levels), np.ascontiguousarray(points)
        codes = np.empty((count_tiles(len(points)) * LANE_COUNT, column_count), np.uint32)
        codes[len(points) :] = len(self.level_values)

        def encode_block(start: int, stop: int) -> None:
            levels = self.level_values, self.offsets, self.tolerances
            encode_levels(points[start:stop], self.column_indices, *levels, codes[start:stop])

        map_blocks(encode_block, len(points), 40 * column_count)
        return codes.reshape(-1, LANE_COUNT, column_count)

    def prepare(self, parameters: Parameters, has_missing: bool) -> FloatArray:
        probabilities = flatten_starts(parameters["level_probabilities"])
        component_count, level_count = probabilities.shape
        tables = np.zeros((-(-component_count // SLICE_LENGTH) * SLICE_LENGTH, level_count + 1))
        np.log(probabilities, out=tables[:component_count, :level_count])
        return tables.reshape(-1, SLICE_LENGTH, level_count + 1).transpose(0, 2, 1).copy()

    def add_log_densities(self, prepared: FloatArray, tiles: IntArray, log_densities: FloatArray) -> None:
        add_categorical_log_densities(tiles, prepared, log_densities)

    def compute_moments(self, prepared: FloatArray, tiles: IntArray, responsibilities: FloatArray) -> FloatArray:
        counts = np.zeros(prepared.shape)
        add_level_counts(tiles, responsibilities, counts)
        return counts

    def maximize(self, moments: FloatArray, parameters: Parameters) -> Parameters:
        start_count, k, level_count = shape = parameters["level_probabilities"].shape
        counts = moments[:, :level_count].transpose(0, 2, 1).reshape(-1, level_count)[: start_count * k]
        return {"level_probabilities": counts.reshape(shape)}

    def constrain(self, parameters: Parameters) -> Parameters:
        counts = parameters["level_probabilities"] + MIN_SIZE
        totals = np.add.reduceat(counts, self.offsets[:-1], axis=-1).repeat(self.level_counts, axis=-1)
        return {"level_probabilities": np.maximum(counts / totals, MIN_PROBABILITY)}

    def _encode(self, points: FloatArray) -> IntArray:
        """Return the codes of (..., all columns) points."""
        flat = points.reshape(-1, points.shape[-1])
        return self.pack(flat).reshape(-1, len(self.levels))[: len(flat)].reshape(*points.shape[:-1], -1)

    def _encode_one_hot(self, points: FloatArray) -> FloatArray:
        indicators = np.zeros((*points.shape[:-1], len(self.level_values) + 1))
        np.put_along_axis(indicators, self._encode(points), 1.0, axis=-1)
        return indicators[..., :-1]

    def create_starts(self, sample: FloatArray, weights: FloatArray, seeds: FloatArray) -> Parameters:
        counts = np.bincount(self._encode(sample).ravel(), weights.repeat(len(self.levels)), self.offsets[-1] + 1)
        marginals = self.constrain({"level_probabilities": counts[:-1]})["level_probabilities"]
        return {"level_probabilities": (1 - _SEED_SHARE) * marginals + _SEED_SHARE * self._encode_one_hot(seeds)}

    def move_toward(self, parameters: Parameters, points: FloatArray, fractions: FloatArray) -> Parameters:
        # EM hardly leaves a probability of 0, so all components are also smoothed.
        probabilities = parameters["level_probabilities"] + 0.02 / self.level_counts.repeat(self.level_counts)
        factors = np.exp(2 * fractions[..., None] * self._encode_one_hot(points))
        return {"level_probabilities": probabilities * factors}

    def split(self, probabilities: FloatArray) -> list[FloatArray]:
        """Split a (..., L) array into one array per column."""
        return np.split(probabilities, self.offsets[1:-1], axis=-1)
