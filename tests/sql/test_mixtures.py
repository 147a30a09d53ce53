"""gaussian_mixture and latent_class, against poLCA's, mclust's and scikit-learn's answers and plain numpy."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from model_support import create_model, get_labels, predict_table, write_shards
from scipy.special import entr, logsumexp, softmax
from scipy.stats import multivariate_normal, norm
from sklearn.metrics import adjusted_rand_score, silhouette_samples
from sklearn.mixture import GaussianMixture
from support import call_function, create_table, is_same_partition, load_dataset, make_blobs, make_likert

from duckdb_cluster import fit_files

METHODS = ["gaussian_mixture", "latent_class"]
STRUCTURES = ["spherical", "diag", "tied", "EEV", "VEV", "full"]
IRIS_COLUMNS = ["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width"]
AGREEABLENESS, EXTRAVERSION = ([f"{trait}{number}" for number in range(1, 6)] for trait in "AE")

# Data set, columns, k, covariance, log-likelihood, BIC and parameters. Latent classes, which have no covariance, are
# the best of 20 starts of poLCA with incomplete rows. Gaussian mixtures are the best of 30 starts of scikit-learn.
REFERENCE_FITS = [
    ("psych/bfi", AGREEABLENESS, 3, None, -19550.2424, 39711.6626, 77),
    ("psych/bfi", AGREEABLENESS + EXTRAVERSION, 4, None, -40675.1493, 82961.5856, 203),
    ("modeldata/credit_data", ["Status", "Home", "Marital", "Records", "Job"], 3, None, -17593.5987, 35556.8659, 44),
    ("datasets/faithful", ["eruptions", "waiting"], 3, "tied", -1126.3159, 2314.2957, 11),
    ("datasets/faithful", ["eruptions", "waiting"], 2, "diag", -1147.8064, 2346.0649, 9),
    ("datasets/iris", IRIS_COLUMNS, 3, "full", -180.1855, 580.8389, 44),
    ("heplots/Diabetes", ["glufast", "glutest", "instest"], 3, "full", -2295.0935, 4734.5122, 29),
]


def score_fit(con, method, k, **arguments):
    """Return cluster_sweep's row for one k."""
    return call_function(con, "cluster_sweep", method=method, k=[k], silhouette="none", **arguments).iloc[0]


def get_probabilities(result):
    return np.stack(result.probabilities)


def make_groups(row_count, column_count, k, seed=0, spread=3.0):
    """Return Gaussian groups with different covariances, and their labels."""
    rng = np.random.default_rng(seed)
    labels, noise = rng.integers(k, size=row_count), rng.normal(size=(row_count, column_count))
    factors = np.eye(column_count) + rng.normal(0, 0.3, (k, column_count, column_count))
    return rng.normal(0, spread, (k, column_count))[labels] + np.einsum("nij,nj->ni", factors[labels], noise), labels


def remove_values(values, share, seed=0):
    """Return a copy with missing values in every column but the first."""
    is_missing = np.random.default_rng(seed).random(values.shape) < share
    is_missing[:, 0] = False
    return np.where(is_missing, np.nan, values)


def make_mixed_frame(row_count=400, spread=1.2):
    values, labels = make_groups(row_count, 4, 2, spread=spread)
    values = remove_values(values, 0.1)
    frame = pd.DataFrame(
        {"income": 50 + 9 * values[:, 0], "age": values[:, 1], "rating": values[:, 2].round().clip(-2, 2)}
    )
    colors = pd.cut(values[:, 3], [-np.inf, -1, 1, np.inf], labels=["red", "green", "blue"]).astype(object)
    return frame.assign(color=colors, is_member=(labels == 1) ^ (np.arange(row_count) % 5 == 0))


@pytest.mark.numerical
@pytest.mark.parametrize(
    ("name", "columns", "k", "covariance", "log_likelihood", "bic", "parameter_count"), REFERENCE_FITS
)
def test_default_call_finds_best_known_optimum(con, name, columns, k, covariance, log_likelihood, bic, parameter_count):
    create_table(con, load_dataset(name))
    method, arguments = ("gaussian_mixture", {"covariance": covariance}) if covariance else ("latent_class", {})
    row = score_fit(con, method, k, columns=columns, **arguments)
    assert row.log_likelihood == pytest.approx(log_likelihood, abs=0.01)
    assert row.bic == pytest.approx(bic, abs=0.02)
    assert row.parameters == parameter_count
    assert row.aic == pytest.approx(2 * parameter_count - 2 * log_likelihood, abs=0.02)


@pytest.mark.numerical
def test_bic_chooses_the_model_of_mclust_on_iris(con):
    create_table(con, load_dataset("datasets/iris")[IRIS_COLUMNS])
    sweep = call_function(con, "cluster_sweep", method="gaussian_mixture", k=[1, 2, 3], scale="none")
    [best] = sweep[sweep.is_best].itertuples()
    assert (best.k, best.covariance, best.parameters) == (2, "VEV", 26)
    assert best.bic == pytest.approx(561.73, abs=0.01)
    assert call_function(con, "gaussian_mixture", scale="none").cluster.value_counts().to_dict() == {1: 100, 2: 50}


def estimate_covariances(values, probabilities, structure):
    """Return the M step's means and covariances, from Celeux and Govaert (1995)."""
    sizes, column_count = probabilities.sum(axis=0), values.shape[1]
    means = probabilities.T @ values / sizes[:, None]
    scatters = np.array([np.cov(values.T, aweights=column, bias=True) for column in probabilities.T])
    eigenvalues, eigenvectors = np.linalg.eigh(scatters)
    volumes = np.ones((len(sizes), 1))
    for _ in range(200):
        shape = sizes @ (eigenvalues / volumes) / sizes.sum()
        if structure == "VEV":
            volumes = (eigenvalues / shape).mean(axis=1, keepdims=True)
    identity = np.eye(column_count)
    return means, {
        "full": scatters,
        "diag": scatters * identity,
        "spherical": eigenvalues.mean(axis=1)[:, None, None] * identity,
        "tied": [np.average(scatters, axis=0, weights=sizes)] * len(sizes),
    }.get(structure, eigenvectors * (volumes * shape)[:, None] @ eigenvectors.mT)


def compute_log_densities(values, proportions, means, covariances):
    """Return each row's log joint density with each component, over the values that it has."""
    log_densities, is_present = np.empty((len(values), len(means))), ~np.isnan(values)
    for pattern in np.unique(is_present, axis=0):
        rows = (is_present == pattern).all(axis=1)
        for c, (mean, covariance) in enumerate(zip(means, covariances)):
            distribution = multivariate_normal(mean[pattern], covariance[np.ix_(pattern, pattern)])
            log_densities[rows, c] = np.log(proportions[c]) + distribution.logpdf(values[rows][:, pattern])
    return log_densities


@pytest.mark.numerical
@pytest.mark.parametrize(("structure", "parameter_count"), list(zip(STRUCTURES, [14, 20, 17, 23, 25, 29])))
def test_gaussian_fit_is_a_fixed_point_of_em(con, structure, parameter_count):
    values = make_groups(500, 3, 3, spread=2)[0] * [1, 3, 0.5] + 100
    create_table(con, values)
    result = call_function(con, "gaussian_mixture", k=3, covariance=structure, scale="none")
    probabilities = get_probabilities(result)
    means, covariances = estimate_covariances(values, probabilities, structure)
    log_densities = compute_log_densities(values, probabilities.mean(axis=0), means, covariances)
    log_likelihoods = logsumexp(log_densities, axis=1)
    np.testing.assert_allclose(probabilities, np.exp(log_densities - log_likelihoods[:, None]), atol=1e-3)
    residuals, precisions = values - means[result.cluster - 1], np.linalg.inv(covariances)[result.cluster - 1]
    np.testing.assert_allclose(
        result.distance**2, np.einsum("ni,nij,nj->n", residuals, precisions, residuals), atol=0.01
    )

    row = score_fit(con, "gaussian_mixture", 3, covariance=structure, scale="none")
    assert (row.covariance, row.parameters) == (structure, parameter_count)
    assert row.log_likelihood == pytest.approx(log_likelihoods.sum(), abs=1e-3)
    assert row.entropy == pytest.approx(1 - entr(probabilities).sum() / (len(values) * np.log(3)))


@pytest.mark.numerical
@pytest.mark.parametrize(
    ("row_count", "column_count", "structure"), [(30_000, 3, "full"), (30_000, 3, "diag"), (900, 50, "tied")]
)
def test_likelihood_is_no_lower_than_that_of_scikit_learn(con, row_count, column_count, structure):
    create_table(con, values := make_groups(row_count, column_count, 3)[0])
    expected = GaussianMixture(3, covariance_type=structure, tol=1e-7, random_state=0).fit(values).score(values)
    row = score_fit(con, "gaussian_mixture", 3, covariance=structure)
    assert row.log_likelihood / row_count == pytest.approx(expected, abs=1e-6)


@pytest.mark.numerical
def test_incomplete_rows_take_part_in_a_gaussian_fit(con):
    create_table(con, values := remove_values(make_groups(300, 4, 2, spread=1.5)[0], 0.35))
    model = create_model(con, method="gaussian_mixture", k=2, covariance="full", scale="none")
    components = [json.loads(text) for text in model.component_parameters.dropna()]
    proportions, covariances = (
        np.array([item[name] for item in components]) for name in ("proportion", "full_covariance")
    )
    means = model.centre.to_numpy().reshape(2, 4)

    def compute_log_likelihood(means, covariances):
        return logsumexp(compute_log_densities(values, proportions, means, covariances), axis=1).sum()

    maximum, rng = compute_log_likelihood(means, covariances), np.random.default_rng(0)
    assert score_fit(con, "gaussian_mixture", 2, covariance="full").log_likelihood == pytest.approx(maximum, abs=1e-3)
    for _ in range(5):
        mean_step, step = rng.normal(0, 1e-3, means.shape), rng.normal(0, 1e-3, covariances.shape)
        for sign in -1, 1:
            assert compute_log_likelihood(means + sign * mean_step, covariances + sign * (step + step.mT)) < maximum

    result, is_complete = call_function(con, "gaussian_mixture", k=2, covariance="full"), ~np.isnan(values).any(axis=1)
    assert result.cluster.notna().all() and result.distance.notna().all()
    expected = silhouette_samples(compute_zscores_of_present(values)[is_complete], result.cluster[is_complete])
    np.testing.assert_allclose(result.silhouette[is_complete], expected, atol=1e-9)
    assert result.silhouette[~is_complete].isna().all()


def compute_zscores_of_present(values):
    return (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0, ddof=1)


@pytest.mark.numerical
def test_mixed_latent_classes_are_a_fixed_point_of_em(con):
    frame = make_mixed_frame()
    weights = np.random.default_rng(0).uniform(1, 9, len(frame))
    create_table(con, frame.assign(w=weights))
    result = call_function(con, "latent_class", k=2, weight="w")
    probabilities, weights = get_probabilities(result), weights / weights.mean()
    model = create_model(con, method="latent_class", k=2, weight="w")
    responsibilities = probabilities * weights[:, None]
    log_densities = np.tile(np.log(responsibilities.mean(axis=0)), (len(frame), 1))
    for name, column in frame.items():
        is_present, stored = column.notna().to_numpy(), model[model.feature == name]
        values, shares = column[is_present], responsibilities[is_present] / responsibilities[is_present].sum(axis=0)
        if name in ("income", "age"):
            means = values.to_numpy() @ shares
            deviations = np.sqrt(((values.to_numpy()[:, None] - means) ** 2 * shares).sum(axis=0))
            log_densities[is_present] += norm.logpdf(values.to_numpy()[:, None], means, deviations)
            np.testing.assert_allclose(stored.centre, means, atol=1e-3)
        else:
            table = pd.DataFrame(shares).groupby(values.to_numpy()).sum()
            log_densities[is_present] += np.log(table.reindex(values).to_numpy() + 1e-300)
            np.testing.assert_allclose(np.stack(stored.answer_probabilities), table.T, atol=1e-3)
    assert list(model.answers[model.feature == "color"].iloc[0]) == ["blue", "green", "red"]
    log_likelihoods = logsumexp(log_densities, axis=1)
    np.testing.assert_allclose(probabilities, np.exp(log_densities - log_likelihoods[:, None]), atol=1e-3)
    row = score_fit(con, "latent_class", 2, weight="w")
    assert row.parameters == 1 + 2 * (2 + 2 + 4 + 2 + 1)
    assert row.bic == pytest.approx(row.parameters * np.log(len(frame)) - 2 * weights @ log_likelihoods, abs=1e-3)


@pytest.mark.numerical
def test_nominal_and_continuous_override_the_inference(con):
    rng = np.random.default_rng(0)
    create_table(
        con,
        {
            "eleven": rng.integers(11, size=500),
            "twelve": rng.integers(12, size=500),
            "halves": rng.integers(4, size=500) / 2,
        },
    )
    assert score_fit(con, "latent_class", 1).parameters == 10 + 2 + 2
    assert score_fit(con, "latent_class", 1, nominal=["TWELVE", "halves"]).parameters == 10 + 11 + 3
    assert score_fit(con, "latent_class", 1, continuous=["eleven"]).parameters == 2 + 2 + 2


@pytest.mark.numerical
@pytest.mark.parametrize("method", METHODS)
def test_bic_finds_the_number_of_groups_in_ratings(con, method):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=900)
    create_table(con, (rng.uniform(1, 5, (3, 10))[labels] + rng.normal(size=(900, 10))).round().clip(1, 5))
    result = call_function(con, method)
    assert result.cluster.max() == 3 and adjusted_rand_score(labels, result.cluster) > 0.9
    create_table(con, rng.normal(size=(200, 2)))
    assert set(call_function(con, method).cluster) == {1}


@pytest.mark.numerical
def test_gaussians_separate_parallel_elongated_groups(con):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    create_table(con, np.column_stack([rng.normal(0, 10, 600), rng.normal(2.5 * labels, 0.3)]) @ [[1, 1], [-1, 1]])
    assert adjusted_rand_score(labels, call_function(con, "gaussian_mixture", k=3).cluster) > 0.99


@pytest.mark.numerical
@pytest.mark.parametrize("structure", ["diag", "VEV", "full"])
def test_no_component_collapses_on_ratings(con, structure):
    """A density of unit-spaced values that beats their own frequencies can only come from a collapse."""
    create_table(con, values := make_likert(1000, 2, 2))
    counts = np.unique(values, axis=0, return_counts=True)[1]
    assert score_fit(con, "gaussian_mixture", 6, covariance=structure).log_likelihood < counts @ np.log(counts / 1000)


@pytest.mark.numerical
@pytest.mark.parametrize("method", METHODS)
def test_duplicates_and_constants_attract_no_component(con, method):
    values, labels = make_groups(300, 3, 2, seed=3)
    values = np.vstack([values, values[:1].repeat(60, axis=0)])
    create_table(con, np.column_stack([values, np.full(len(values), 7)]))
    assert adjusted_rand_score(labels, call_function(con, method, k=2).cluster[:300]) > 0.95
    create_table(con, np.repeat([0.5, 1.5, 2.5], [30, 20, 10]))
    assert call_function(con, method, k=3).cluster.value_counts().to_dict() == {1: 30, 2: 20, 3: 10}


@pytest.mark.numerical
def test_a_column_that_is_constant_in_one_group_or_collinear_is_fitted(con):
    values, labels = make_groups(300, 3, 2, seed=3)
    values[labels == 0, 0] = 0
    create_table(con, np.column_stack([values, values[:, 1] + values[:, 2]]))
    assert is_same_partition(labels, call_function(con, "gaussian_mixture", k=2, covariance="full").cluster)


@pytest.mark.numerical
@pytest.mark.parametrize(("method", "arguments"), [("latent_class", {}), ("gaussian_mixture", {"covariance": "diag"})])
def test_500_columns_do_not_underflow(con, method, arguments):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=200)
    values = (rng.uniform(2, 4, (2, 500))[labels] + rng.normal(0, 2, (200, 500))).round().clip(1, 5)
    create_table(con, values)
    result = call_function(con, method, k=2, **arguments)
    assert is_same_partition(labels, result.cluster)
    np.testing.assert_allclose(get_probabilities(result).sum(axis=1), 1)
    assert -2 * values.size < score_fit(con, method, 2, **arguments).log_likelihood < -745 * len(values)


def test_unidentifiable_models_are_refused(con):
    create_table(con, make_likert(300, 3, 2) > 3)
    with pytest.raises(
        duckdb.Error, match=r"latent_class: .* k := 3: it has 11 parameters, .* at most 7. Use k := 2 or"
    ):
        call_function(con, "latent_class", k=3)
    assert call_function(con, "cluster_sweep", method="latent_class").k.tolist() == [2]
    create_table(con, make_blobs(20, 9, 2))
    with pytest.raises(duckdb.Error, match=r"30 rows, and there are 20\. Use k := 2 or less, or covariance := 'auto'"):
        call_function(con, "gaussian_mixture", k=3, covariance="full")
    assert call_function(con, "gaussian_mixture", k=3, covariance="auto").cluster.max() == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nominal": ["agee"]}, "nominal names 'agee', which is not among the features"),
        ({"continuous": ["color"]}, "continuous names 'color', whose values have no order"),
        ({"nominal": ["age"], "continuous": ["Age"]}, "'age' is in both nominal and continuous"),
    ],
)
def test_invalid_column_roles_are_refused(con, arguments, message):
    create_table(con, make_mixed_frame(50))
    with pytest.raises(duckdb.Error, match=f"latent_class: .*{message}"):
        call_function(con, "latent_class", **arguments)


@pytest.mark.parametrize("method", METHODS)
def test_small_partitions_get_fewer_clusters(con, method):
    values = make_groups(104, 2, 3, spread=9)[0]
    create_table(con, pd.DataFrame(values).add_prefix("x").assign(part=["a"] * 100 + ["b"] * 3 + ["c"]))
    result = call_function(con, method, k=3, partition_by=["part"])
    assert result.groupby("part").cluster.max().to_dict() == {"a": 3, "b": 1, "c": 1}
    assert result.probabilities.map(len).groupby(result.part).max().to_dict() == {"a": 3, "b": 1, "c": 1}


@pytest.mark.numerical
def test_a_class_without_rows_keeps_its_probabilities(con):
    """The narrow component's density is nowhere the highest."""
    create_table(
        con, np.concatenate([norm.ppf(np.arange(0.5, 2000) / 2000), norm.ppf(np.arange(0.5, 200) / 200, 0, 0.3)])
    )
    arguments = {"k": 2, "covariance": "diag"}
    result = call_function(con, "gaussian_mixture", **arguments)
    assert set(result.cluster) == {1} and result.is_medoid.sum() == 1
    assert get_probabilities(result)[:, 1].mean() == pytest.approx(1 / 11, abs=0.01)
    assert score_fit(con, "gaussian_mixture", **arguments).smallest_cluster == 0
    assert create_model(con, method="gaussian_mixture", **arguments)["size"].tolist() == [2200, 0]
    assert set(predict_table(con).cluster) == {1}


@pytest.mark.parametrize(
    "arguments",
    [{"method": "latent_class"}, *({"method": "gaussian_mixture", "covariance": name} for name in ("diag", "VEV"))],
    ids=str,
)
def test_predictions_and_exported_sql_match_the_fit(con, arguments):
    frame = make_mixed_frame(150)
    frame = frame if arguments["method"] == "latent_class" else frame.drop(columns=["color", "is_member"])
    frame.loc[150] = frame.iloc[0]
    create_table(con, frame)
    con.execute(f"INSERT INTO t VALUES ({', '.join(['NULL'] * frame.shape[1])})").fetchall()
    create_model(con, k=2, **arguments)
    expected = call_function(
        con, arguments["method"], k=2, **{name: arguments[name] for name in arguments.keys() - {"method"}}
    )
    predicted = con.execute("FROM cluster_predict('t', 'm', probabilities := true)").df()
    assert get_labels(predicted) == get_labels(expected)
    np.testing.assert_allclose(get_probabilities(predicted[:-1]), get_probabilities(expected[:-1]), atol=1e-9)
    np.testing.assert_allclose(predicted.distance, expected.distance, atol=1e-9)

    # An answer that the fit has not seen counts as missing.
    con.execute("UPDATE t SET rating = 7 WHERE rowid % 3 = 0 AND income IS NOT NULL").fetchall()
    [(expression,)] = con.execute("FROM cluster_model_sql('m')").fetchall()
    assert get_labels(con.execute(f"SELECT {expression} AS cluster FROM t").df()) == get_labels(predict_table(con))


@pytest.mark.numerical
@pytest.mark.parametrize("method", METHODS)
def test_refit_keeps_cluster_numbers_and_maximizes_the_likelihood(con, method):
    values, groups = make_groups(900, 3, 3, seed=3, spread=6)
    is_old = np.random.default_rng(0).random(900) < np.array([0.8, 0.5, 0.2])[groups]
    create_table(con, values[is_old])
    create_model(con, method=method, k=3)
    create_table(con, remove_values(values[~is_old], 0.05))
    con.execute("CREATE TABLE refitted AS FROM cluster_refit('t', 'm')").fetchall()
    assert (predict_table(con, model="refitted").cluster == predict_table(con).cluster).mean() > 0.95
    [(scores,)] = con.execute("SELECT any_value(scores) FROM refitted").fetchall()
    assert json.loads(scores)["bic"] == pytest.approx(score_fit(con, method, 3).bic, abs=0.01)


@pytest.mark.numerical
@pytest.mark.parametrize(
    "edit",
    ['"proportion"|"share"', '"level_counts": [|"level_counts": [3, ', '"diag_covariance": [|"diag_covariance": [-'],
)
def test_a_damaged_model_is_refused(con, edit):
    create_table(con, make_mixed_frame(100))
    create_model(con, method="latent_class", k=2)
    con.execute("UPDATE m SET component_parameters = replace(component_parameters, ?, ?)", edit.split("|")).fetchall()
    with pytest.raises(duckdb.Error, match="does not describe a mixture"):
        predict_table(con)


@pytest.mark.numerical
@pytest.mark.parametrize(
    "arguments", [{"method": "latent_class"}, {"method": "gaussian_mixture", "covariance": "full"}], ids=str
)
def test_fit_files_reaches_the_in_memory_result(con, arguments, tmp_path):
    frame = make_mixed_frame(3000, spread=2).assign(w=np.arange(3000) % 3 + 1)
    frame = frame if arguments["method"] == "latent_class" else frame.drop(columns=["color", "is_member"])
    write_shards(frame, 2, tmp_path)
    create_table(con, frame)
    expected = create_model(con, k=2, weight="w", **arguments)
    actual = fit_files(
        f"{tmp_path}/*.parquet", k=2, weight="w", sample_rows=500, tolerance=1e-8, **arguments
    ).to_pandas()
    assert actual.iterations[0] > 1
    actual = actual.sort_values(["cluster", "coordinate"])
    np.testing.assert_allclose(actual.centre, expected.centre, atol=0.01)
    actual_scores, expected_scores = (json.loads(model.scores.dropna().iloc[0]) for model in (actual, expected))
    assert actual_scores == pytest.approx(expected_scores, abs=0.01)


def test_result_columns_are_not_features_when_a_result_is_read_again(con):
    create_table(con, make_blobs(60, 2, 2))
    con.execute("CREATE TABLE result AS FROM gaussian_mixture('t', k := 2, covariance := 'diag')").fetchall()
    assert con.execute("SELECT features FROM cluster_score('result', metric := 'euclidean')").fetchall() == [(2,)]


@pytest.mark.numerical
@pytest.mark.parametrize("method", METHODS)
def test_a_table_without_a_complete_row_is_fitted(con, method):
    values, groups = make_groups(200, 3, 2, seed=3, spread=8)
    values[np.arange(200), np.arange(200) % 3] = np.nan
    create_table(con, values)
    assert is_same_partition(groups, call_function(con, method, k=2).cluster)
    assert call_function(con, "cluster_sweep", method=method, k=[1, 2]).is_best.tolist() == [False, True]


@pytest.mark.numerical
def test_limits_are_refused_with_a_fix(con):
    create_table(con, {"embedding": list(make_blobs(40, 1001, 2))})
    with pytest.raises(duckdb.Error, match=r"at most 1,000 columns, and there are 1,001\. Use covariance := 'diag'"):
        call_function(con, "gaussian_mixture", k=1, covariance="full")
    assert score_fit(con, "gaussian_mixture", 2).covariance in ("spherical", "diag")
    create_table(con, make_blobs(40, 2, 2) * 1e200)
    with pytest.raises(duckdb.Error, match=r"'x0' has values beyond 1e\+100, .* Use scale := 'auto'"):
        call_function(con, "latent_class", k=2, scale="none")
    assert call_function(con, "latent_class", k=2, scale="auto").cluster.max() == 2
    create_table(con, make_blobs(20_000, 2, 2))
    con.execute("SET memory_limit = '200MB'").fetchall()
    with pytest.raises(duckdb.Error, match=r"a mixture of 2,000 clusters needs .* memory_limit"):
        call_function(con, "latent_class", k=2000)


@pytest.mark.numerical
def test_a_large_fit_reaches_the_optimum_whatever_the_thread_count(con):
    """This size uses several samples, parallel chunks and variance-reduced EM."""
    create_table(con, values := make_groups(150_000, 3, 6, spread=4)[0])
    results = []
    for thread_count in 1, 3:
        con.execute(f"SET threads = {thread_count}").fetchall()
        query = "SELECT probabilities FROM gaussian_mixture('t', k := 6, covariance := 'full', silhouette := 'none')"
        results.append(con.sql(query).to_arrow_table()[0].combine_chunks().flatten().to_numpy().reshape(-1, 6))
    np.testing.assert_array_equal(*results)
    means, covariances = estimate_covariances(values, results[0], "full")
    log_densities = np.log(results[0].mean(axis=0)) + np.column_stack(
        [multivariate_normal(mean, covariance).logpdf(values) for mean, covariance in zip(means, covariances)]
    )
    assert np.abs(softmax(log_densities, axis=1) - results[0]).mean() < 1e-5


@pytest.mark.numerical
@pytest.mark.parametrize("start", ["kmeans", "whitened"])
def test_a_kmeans_start_reaches_the_optimum_of_scikit_learn(con, start):
    rng, groups = np.random.default_rng(0), np.arange(300) % 3
    values = rng.normal(size=(300, 3)) + 5 * np.eye(3)[groups]
    create_table(con, values)
    expected = GaussianMixture(3, covariance_type="tied", tol=1e-9, random_state=0).fit(values).score(values) * 300
    assert score_fit(con, "gaussian_mixture", 3, covariance="tied", start=start).log_likelihood == pytest.approx(
        expected
    )
    values[:6, 0] = np.nan
    create_table(con, values)
    assert adjusted_rand_score(groups, call_function(con, "gaussian_mixture", start=start).cluster) > 0.95


@pytest.mark.numerical
@pytest.mark.parametrize("seed", range(2))
def test_a_wide_mixture_recovers_distinct_groups(con, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(12, size=2400)
    values = rng.normal(0, 0.25, (12, 500))[labels] + rng.normal(size=(2400, 500))
    create_table(con, {"v": list(values)})
    result = call_function(con, "gaussian_mixture", k=12, covariance="diag", silhouette="none")
    assert adjusted_rand_score(labels, result.cluster) > 0.99
