"""Distances of low precision stay within their error bounds, and PAM's medoids do not depend on them."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import make_blobs, make_likert

from duckdb_cluster.distances import screening
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.metrics import METRICS
from duckdb_cluster.kernels.tiles import compute_distance_matrix
from duckdb_cluster.methods.kmedoids.pam import Pam

RNG = np.random.default_rng(0)
POINTS = {
    "ratings": np.unique(make_likert(300, 9, 4), axis=0),
    "tied": np.unique(RNG.integers(2, size=(400, 8)), axis=0).astype(float),
    "narrow": make_blobs(300, 2, 5),
    "skewed": RNG.lognormal(0, 2, (300, 7)),
    "far from zero": make_blobs(300, 6, 3) + 1e5,
    "tight": make_blobs(300, 6, 4, spread=3000),
    "outlier": np.vstack([make_blobs(300, 6, 3), np.full(6, 1e16)]),
}


@pytest.fixture
def always_screen(monkeypatch):
    monkeypatch.setattr(screening, "_MIN_PASS_COST", 0)


def create_dataset(name, metric):
    points = POINTS[name]
    weights = np.ones(len(points)) if name == "tied" else np.random.default_rng(1).lognormal(size=len(points))
    return WeightedDataset(points, weights, DistanceFunction(METRICS[metric], np.ones(points.shape[1])))


def run_matrix_pam(matrix, weights, k):
    """BUILD and SWAP on a full matrix. The lowest candidate, and then the lowest medoid, wins a tie."""

    def find_best(costs):
        return np.unravel_index(np.argmax(costs <= costs.min() * (1 + 1e-10)), costs.shape)

    def compute_addition_costs(medoids):
        return np.minimum(matrix, matrix[medoids].min(axis=0, initial=np.inf)) @ weights

    medoids = []
    for _ in range(k):
        medoids.append(find_best(compute_addition_costs(medoids))[0])
    while True:
        costs = np.column_stack([compute_addition_costs(medoids[:m] + medoids[m + 1 :]) for m in range(k)])
        if costs.min() >= matrix[medoids].min(axis=0) @ weights * (1 - 1e-10):
            return medoids
        candidate, removed = find_best(costs)
        medoids[removed] = candidate


@pytest.mark.usefixtures("always_screen")
@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
@pytest.mark.parametrize("name", POINTS)
@pytest.mark.parametrize("k", [3, 10])
def test_screened_pam_finds_the_medoids_of_a_full_matrix(name, metric, k):
    dataset = create_dataset(name, metric)
    pam = Pam(dataset.points, np.arange(len(dataset.points)), dataset)
    matrix = cdist(dataset.points, dataset.points, metric.replace("manhattan", "cityblock"))
    if name == "outlier":  # rounding decides the first medoid, so both start from the same ones
        expected = run_matrix_pam(matrix[:-1, :-1], dataset.weights[:-1], k - 1)
        assert sorted(pam.swap_medoids(np.array([*expected, 300]))[0]) == sorted([*expected, 300])
    else:
        assert pam.swap_medoids(pam.build_medoids(k))[0].tolist() == run_matrix_pam(matrix, dataset.weights, k)


@pytest.mark.usefixtures("always_screen")
@pytest.mark.parametrize("name", ["ratings", "tied", "skewed", "far from zero", "tight"])
@pytest.mark.parametrize(("metric", "dtype"), [("manhattan", np.int16), ("euclidean", np.float32)])
def test_errors_stay_within_their_bounds(name, metric, dtype):
    dataset = create_dataset(name, metric)
    count = len(dataset.points)
    operands = screening.CandidatePairs(dataset.points, np.arange(count), dataset).select_operands(1e300, 1)
    tiles = operands.candidate_tiles
    assert tiles.dtype == dtype
    distances = np.empty((count, 32 * len(tiles)), dtype)
    compute_distance_matrix(operands.kernel, operands.reference_points, tiles, 0, len(tiles), distances)
    expected = cdist(dataset.points, dataset.points, metric.replace("manhattan", "cityblock"))
    errors = dataset.weights @ np.abs(distances[:, :count].astype(float) * operands.unit - expected)
    assert (errors <= operands.relative_error * (dataset.weights @ expected) + operands.absolute_error).all()
