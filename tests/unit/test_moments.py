"""Weighted moments and quantiles, against exact arithmetic and numpy on repeated values."""

import functools
import statistics
from fractions import Fraction

import numpy as np
import pytest

from duckdb_cluster.distances.moments import Moments, compute_column_moments, compute_run_moments, gather_with_moments
from duckdb_cluster.distances.quantiles import SortedColumn

pytestmark = pytest.mark.usefixtures("small_blocks")

# (offset, spread): ordinary values, values far from zero, and values whose squares overflow or underflow.
MAGNITUDES = [(0, 1), (1e13, 1), (0, 1e200), (0, 1e-200)]


def generate_values(offset, spread):
    rng = np.random.default_rng(0)
    values = offset + spread * rng.exponential(size=(150, 3))
    values[:40, 1] = values[rng.random(150) < 0.1, 2] = np.nan
    return values, rng.integers(1, 5, 150).astype(float)


def repeat_values(values, counts):
    repeated = np.repeat(values, counts.astype(int))
    return repeated[~np.isnan(repeated)].tolist()


def assert_exact_moments(moments, samples):
    assert moments.weight.tolist() == [len(sample) for sample in samples]
    np.testing.assert_allclose(moments.mean, [statistics.mean(sample) for sample in samples], rtol=1e-14)
    np.testing.assert_allclose(moments.standard_deviation, [statistics.stdev(sample) for sample in samples], rtol=1e-13)


@pytest.mark.parametrize(("offset", "spread"), MAGNITUDES)
def test_gather_with_moments(offset, spread):
    values, weights = generate_values(offset, spread)
    indices, origin = np.random.default_rng(1).permutation(150)[:101], np.nanmedian(values, axis=0)
    points, moments = gather_with_moments(values, indices, weights[:101], origin, np.full(3, 1 / spread))
    np.testing.assert_array_equal(points, values[indices])
    assert_exact_moments(moments, [repeat_values(column, weights[:101]) for column in points.T])


@pytest.mark.parametrize(("offset", "spread"), MAGNITUDES)
def test_merged_moments_equal_those_of_all_rows(offset, spread):
    values, weights = generate_values(offset, spread)
    shards = np.split(np.arange(150), [0, 1, 30, 30, 100])  # some are empty, or have an all-NaN column
    parts = [compute_column_moments(values[rows], weights[rows], np.full(3, 1 / spread)) for rows in shards]
    for ordered_parts in parts, parts[::-1]:
        merged = functools.reduce(Moments.merge, ordered_parts)
        assert_exact_moments(merged, [repeat_values(column, weights) for column in values.T])


@pytest.mark.parametrize(("offset", "spread"), MAGNITUDES)
def test_run_moments_keep_the_rounding_error_of_the_mean(offset, spread):
    (values, weights), labels = generate_values(offset, spread), np.arange(150) % 2
    moments = compute_run_moments(*SortedColumn(values[:, 2], weights).split_by_cluster(labels, 3))
    samples = [repeat_values(values[labels == label, 2], weights[labels == label]) for label in range(2)]
    assert_exact_moments(Moments(*(field[:2] for field in moments)), samples)
    assert np.isnan(moments.mean[2])
    error = statistics.mean(map(Fraction, samples[0])) - Fraction(moments.origin[0])
    assert moments.scaled_mean[0] / moments.scale[0] == pytest.approx(float(error), rel=0, abs=1e-15 * spread)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_quantiles_match_numpy_on_repeated_values(is_weighted):
    (values, weights), probabilities = generate_values(0, 1), [0, 0.1, 0.25, 0.5, 0.9, 1]
    column, labels = values[:, 2].round(1), np.arange(150) % 2
    counts = weights if is_weighted else np.ones(150)
    runs = SortedColumn(column, weights if is_weighted else None).split_by_cluster(labels, 3)
    expected = [np.quantile(repeat_values(column[labels == c], counts[labels == c]), probabilities) for c in range(2)]
    np.testing.assert_allclose(runs.compute_quantiles(probabilities), [*expected, np.full(6, np.nan)], atol=1e-13)
