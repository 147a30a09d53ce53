"""Reads row weights, and normalizes them so that a common factor changes no fit."""

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.preprocessing.features import Feature, get_type_family
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.quoting import quote_literal

# Weights look like counts if they are multiples of one unit, and the smallest is at most this many units.
_MAX_SMALLEST_COUNT = 10


def read_weight_column(source: Source, name: str) -> FloatArray:
    column = source.find_column(name, "weight")
    if get_type_family(column.sql_type) not in ("number", "boolean", "text"):
        raise ClusterError(
            f"weight must name a column of numbers, and {quote_literal(column.name)} is {column.sql_type[:60]}",
            parameter="weight",
            column=column.name,
        )
    feature = Feature(column.name, "number")
    weights = np.concatenate([feature.read(chunk) for chunk in source.get_values(column).chunks], dtype=np.float64)
    if (invalid := weights[~((weights >= 0) & (weights < np.inf))]).size:
        description = "a missing value" if np.isnan(invalid).any() else f"{invalid.min():g}"
        raise ClusterError(
            f"weight needs numbers of 0 or more, and {quote_literal(column.name)} holds {description}",
            hint="Replace it",
            parameter="weight",
            column=column.name,
        )
    return weights


def read_weights(source: Source, options: PreprocessingOptions) -> FloatArray | None:
    if options.weight is None:
        return None
    if not (weights := read_weight_column(source, options.weight)).any():
        raise ClusterError(
            f"every weight in {quote_literal(options.weight)} is 0",
            hint="At least one must be positive",
            parameter="weight",
            column=options.weight,
        )
    return weights


def are_integers(values: FloatArray) -> BoolArray:
    """Which positive values are integers, up to rounding errors."""
    return np.abs(values - values.round()) < 1e-14 * values


def compute_weight_unit(sorted_weights: FloatArray) -> float:
    """Return the weight of one row: the greatest common divisor if the weights look like counts, else the mean."""
    if sorted_weights[-1] < 1e9 * sorted_weights[0]:
        multiples = sorted_weights / sorted_weights[0]
        candidates = np.arange(1, _MAX_SMALLEST_COUNT + 1)
        sample = multiples[:: len(multiples) // 16 + 1]  # rules out most candidates cheaply
        for count in candidates[are_integers(candidates[:, None] * sample).all(axis=1)].tolist():
            if are_integers(count * multiples).all():
                return sorted_weights[0] / count
    return (sorted_weights / sorted_weights[-1]).mean() * sorted_weights[-1]


def normalize_weights(weights: FloatArray, sorted_weights: FloatArray) -> FloatArray:
    """Return `weights` in units of one row of a partition whose positive weights are `sorted_weights`.

    They are rounded to 34 bits, since the last digits depend on the common factor and would break ties.
    """
    fractions, exponents = np.frexp(weights / compute_weight_unit(sorted_weights))
    return np.ldexp(np.round(fractions * 2.0**34), exponents - 34)


def find_observation_weight(sorted_weights: FloatArray) -> float | None:
    """Return the normalized weight of one observation if the weights are counts or a multiple of counts, else None."""
    if are_integers(sorted_weights).all():
        return float(normalize_weights(np.ones(1), sorted_weights)[0])
    return 1.0 if are_integers(normalize_weights(sorted_weights, sorted_weights)).all() else None
