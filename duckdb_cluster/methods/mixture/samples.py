"""The nested samples on which the search for a mixture does most of its work."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.sampling import sample_coreset
from duckdb_cluster.methods.mixture.model import MixtureModel, PackedPoints

_SAMPLE_GROWTH = 4


class Samples(NamedTuple):
    # The smallest sample with its missing values filled in, and the same packed.
    seed_sample: WeightedDataset
    packed_seed_sample: PackedPoints
    # Ever larger samples. The last one is the whole dataset.
    stages: list[PackedPoints]


def _fill_missing_values(sample: WeightedDataset, rng: np.random.Generator) -> WeightedDataset:
    """Return the sample with each NaN replaced by a random value of its column, so that any point can be a seed."""
    points = sample.points.copy()
    for column in points.T:
        if (is_missing := np.isnan(column)).any():
            column[is_missing] = 0 if is_missing.all() else rng.choice(column[~is_missing], is_missing.sum())
    return sample._replace(points=points, missing_counts=None)


def draw_samples(
    dataset: WeightedDataset, packed: PackedPoints, model: MixtureModel, min_size: int, seed: int
) -> Samples:
    """Samples favor distant points, as a lightweight coreset does (Bachem, Lucic and Krause, 2018).

    `packed` is `dataset` as `model` packs it.
    """
    sample, stages, rng = dataset, [packed], np.random.default_rng(seed)
    sizes = [min_size] if len(dataset.points) > 2 * min_size else []
    while sizes and 3 * _SAMPLE_GROWTH * sizes[-1] <= len(dataset.points):
        sizes.append(_SAMPLE_GROWTH * sizes[-1])
    for size in reversed(sizes):
        sample = sample_coreset(sample, size, rng)[0]
        stages.insert(0, model.pack(sample))
    if not stages[0].has_missing:
        return Samples(sample, stages[0], stages)
    sample = _fill_missing_values(sample, rng)
    return Samples(sample, model.pack(sample), stages)
