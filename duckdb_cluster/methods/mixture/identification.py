"""Necessary conditions for a mixture's parameters to be identifiable from a dataset."""

import math

from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.methods.mixture.categorical import CategoricalFamily
from duckdb_cluster.methods.mixture.model import MixtureModel


def find_identification_problem(model: MixtureModel, dataset: WeightedDataset, k: int) -> str | None:
    """Return why k components cannot be estimated, or None."""
    point_count, parameter_count = len(dataset.points), model.count_parameters(k)
    family, *other_families = model.families
    if isinstance(family, CategoricalFamily) and not other_families:
        # Goodman (1974): the frequencies of the answer patterns are all that the data says.
        pattern_count = math.prod(family.level_counts.tolist())
        if parameter_count >= pattern_count:
            return (
                f"it has {parameter_count:,} parameters, and the {pattern_count:,} possible answer patterns "
                f"determine at most {pattern_count - 1:,}"
            )
    row_count = max(point_count, round(dataset.weights.sum()))
    min_row_count = max(family.get_min_row_count(k) for family in model.families)
    if row_count < min_row_count:
        return f"it needs at least {min_row_count:,} rows, and there are {row_count:,}"
    if point_count < k:
        return f"there are only {point_count:,} distinct rows"
    if parameter_count > (value_count := row_count * dataset.points.shape[1]):
        return f"it has {parameter_count:,} parameters, and the rows hold at most {value_count:,} values"
    return None
