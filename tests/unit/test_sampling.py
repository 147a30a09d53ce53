"""Weighted stratified sampling."""

import numpy as np

from duckdb_cluster.distances.members import group_as_one_cluster, group_by_cluster
from duckdb_cluster.distances.sampling import compute_sampling_importance, sample_members, sample_points


def test_a_sample_has_distinct_members_and_preserves_cluster_weights():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat([0, 1, 2, 3], [1, 40, 41, 500]))
    weights = rng.lognormal(0, 2, len(labels))
    sample = sample_members(group_by_cluster(weights, labels, 4), 40, rng)
    assert np.diff(sample.offsets).tolist() == [1, 40, 40, 40]
    assert len(set(sample.indices)) == 121
    np.testing.assert_array_equal(labels[sample.indices], sample.get_labels())
    np.testing.assert_allclose(np.bincount(sample.get_labels(), sample.weights), np.bincount(labels, weights))
    np.testing.assert_allclose(sample.weights[:41], weights[sample.indices[:41]])


def test_equal_weights_give_one_point_per_stratum():
    sample = sample_points(np.ones(1000), 50, np.random.default_rng(0))
    assert (sample.indices // 20).tolist() == list(range(50))
    np.testing.assert_allclose(sample.weights, 20)


def test_sample_weights_are_unbiased():
    rng = np.random.default_rng(0)
    weights, totals, draw_count = np.append(np.tile([1.0, 2, 3], 20), 200), np.zeros(61), 2000
    for _ in range(draw_count):
        sample = sample_points(weights, 11, rng)
        assert sample.indices[-1] == 60  # it outweighs a stratum
        totals[sample.indices] += sample.weights
    np.testing.assert_allclose(totals / draw_count, weights, rtol=0.3)
    np.testing.assert_allclose(totals[:60].reshape(20, 3).mean(axis=0) / draw_count, [1, 2, 3], rtol=0.05)


def test_importance_sampling_selects_a_distant_point_with_its_own_weight():
    members, costs = group_as_one_cluster(np.ones(10_000)), np.ones(10_000)
    costs[1234] = 1e6
    sample = sample_members(members, 20, np.random.default_rng(0), compute_sampling_importance(members, costs))
    np.testing.assert_allclose(sample.weights[sample.indices == 1234], [1], rtol=1e-6)
