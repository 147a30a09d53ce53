"""The two leading eigenpairs of a symmetric matrix, without the cubic cost of a full decomposition."""

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.kernels.symmetric import multiply_symmetric
from duckdb_cluster.runtime.execution import report_progress

_MAX_DENSE_SIZE = 128
_LANCZOS_VECTOR_COUNT = 12


def _find_leading_eigenpair(
    matrix: FloatArray, shift: float, deflation: FloatArray, rng: np.random.Generator
) -> tuple[float, FloatArray]:
    """Return the leading eigenpair of matrix - outer(deflation, deflation), by ARPACK's Lanczos method.

    ARPACK's tolerance is relative to the eigenvalue, so a positive `shift` lets an eigenvalue of 0 converge.
    """
    from scipy.sparse.linalg import LinearOperator, eigsh

    def multiply_vector(vector: FloatArray) -> FloatArray:
        report_progress("computing eigenvectors")
        multiply_symmetric(matrix, vector, product := np.empty(len(matrix)))
        return product / shift + vector - deflation * (np.einsum("i,i->", deflation, vector) / shift)

    operator = LinearOperator(matrix.shape, multiply_vector, dtype=np.float64)
    start_vector = rng.standard_normal(len(matrix))
    values, vectors = eigsh(operator, 1, which="LA", v0=start_vector, ncv=_LANCZOS_VECTOR_COUNT, tol=1e-12, rng=rng)
    return (values[0] - 1) * shift, vectors[:, 0]


def compute_leading_eigenpairs(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the two largest eigenvalues of a Gram or covariance matrix, and their (n, 2) eigenvectors.

    A 1 x 1 matrix is padded with zeros.
    """
    size, max_diagonal = len(matrix), np.abs(matrix.diagonal()).max()
    if size <= _MAX_DENSE_SIZE:
        values, vectors = np.linalg.eigh(np.pad(matrix, (0, int(size < 2))))
        return values[:-3:-1], vectors[:size, :-3:-1]
    if max_diagonal == 0:
        return np.zeros(2), np.eye(size, 2)
    # One at a time with deflation, because a Krylov space contains only one eigenvector of a repeated eigenvalue.
    matrix, rng = np.ascontiguousarray(matrix), np.random.default_rng(0)
    first_value, first_vector = _find_leading_eigenpair(matrix, max_diagonal, np.zeros(size), rng)
    deflation = np.sqrt(2 * first_value) * first_vector
    second_value, second_vector = _find_leading_eigenpair(matrix, first_value, deflation, rng)
    return np.array([first_value, second_value]), np.column_stack([first_vector, second_vector])
