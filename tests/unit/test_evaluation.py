"""The eigensolver and Jaccard matching."""

import numpy as np
import pytest

from duckdb_cluster.evaluation.eigenvectors import compute_leading_eigenpairs
from duckdb_cluster.evaluation.validity import compute_best_jaccard


@pytest.mark.parametrize("size", [5, 150])
@pytest.mark.parametrize("magnitude", [1, 1e-40])
@pytest.mark.parametrize(
    "spectrum",
    [[5, 3, 1], [4, 4, 1], [4, 4, 4, 4], [4, 3.999, 3.998], [2, 1, -3, 0.9, 0.8], [7], [0]],
    ids=str,
)
def test_leading_eigenpairs(size, magnitude, spectrum):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(size, len(spectrum))))[0]
    matrix = basis * spectrum @ basis.T
    values, vectors = compute_leading_eigenpairs(matrix * magnitude)
    np.testing.assert_allclose(values / magnitude, [*spectrum, 0][:2], atol=1e-12)
    np.testing.assert_allclose(matrix @ vectors, vectors * values / magnitude, atol=1e-10)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(2), atol=1e-10)
    np.testing.assert_array_equal(compute_leading_eigenpairs(matrix * magnitude)[1], vectors)


def test_a_1_by_1_matrix_has_a_second_eigenvalue_of_0():
    values, vectors = compute_leading_eigenpairs(np.array([[3.0]]))
    assert (values.tolist(), abs(vectors).tolist()) == ([3, 0], [[1, 0]])


def test_best_jaccard_matches_set_arithmetic():
    rng = np.random.default_rng(0)
    (labels, other_labels), weights = rng.integers(-2, 4, (2, 200)), rng.random(200)
    expected = [
        max(
            weights[(labels == a) & (other_labels == b)].sum() / weights[(labels == a) | (other_labels == b)].sum()
            for b in range(4)
        )
        for a in range(4)
    ]
    np.testing.assert_allclose(compute_best_jaccard(labels, other_labels, weights, 5), [*expected, np.nan])


def test_a_cluster_that_became_noise_has_similarity_0():
    labels, weights = np.array([0, 0, 1, 1, -2]), np.ones(5)
    assert compute_best_jaccard(labels, np.array([-2, -2, 0, 0, 0]), weights, 2).tolist() == [0, 2 / 3]
    assert compute_best_jaccard(labels, np.full(5, -2), weights, 2).tolist() == [0, 0]
