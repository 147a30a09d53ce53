"""`transform`, `row_scale` and `column_weights`, against data that NumPy and SciPy have transformed."""

import itertools

import duckdb
import numpy as np
import pandas as pd
import pytest
from model_support import create_model, get_labels, predict_table, write_shards
from scipy import stats
from support import call_function, create_table, is_same_partition, make_blobs, make_likert

from duckdb_cluster import fit_files
from duckdb_cluster.methods.registry import METHODS

ORACLES = {
    "log": lambda x: np.sign(x) * np.log1p(np.abs(x)),
    "sqrt": lambda x: np.sign(x) * np.sqrt(np.abs(x)),
    "rank": lambda x: (stats.rankdata(x, axis=0) - 0.5) / len(x),
    "winsorize": lambda x: x.clip(*np.quantile(x, [0.01, 0.99], axis=0)),
}
ROW_ORACLES = {
    "center": lambda x: x - np.nanmean(x, axis=1, keepdims=True),
    "zscore": lambda x: np.nan_to_num(stats.zscore(x, axis=1, ddof=1)),
}
SCALED_METHODS = [name for name, method in METHODS.items() if method().get_metric().accepts_scaling]


def make_skewed(row_count=200):
    return np.exp(make_blobs(row_count, 3, 3, spread=4) / 2 + 3).round(1) - 2


def make_mixed(row_count=120):
    rng, values = np.random.default_rng(0), make_blobs(row_count, 2, 3)
    frame = pd.DataFrame({"a": values[:, 0], "b": values[:, 1], "c": rng.choice(list("xyz"), row_count)})
    return frame.mask(np.eye(3, dtype=bool)[rng.integers(3, size=row_count)] & (rng.random((row_count, 1)) < 0.1))


def get_distances(con, source="t", **arguments):
    pairs = call_function(con, "cluster_distances", source, **{"metric": "euclidean"} | arguments)
    return pairs.sort_values(list(pairs)[:2]).distance.to_numpy()


def get_exported_labels(con, source="t"):
    expression = con.execute("FROM cluster_model_sql('m')").fetchall()[0][0]
    return get_labels(con.execute(f"SELECT {expression} AS cluster FROM {source}").df())


@pytest.mark.numerical
@pytest.mark.parametrize("name", ORACLES)
def test_transform_matches_numpy(con, name):
    create_table(con, values := make_skewed(150))
    create_table(con, ORACLES[name](values), "expected")
    np.testing.assert_allclose(get_distances(con, transform=name), get_distances(con, "expected"), atol=1e-9)


@pytest.mark.numerical
@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("name", ROW_ORACLES)
def test_row_scale_matches_scipy(con, name):
    create_table(con, values := np.vstack([make_likert(80, 6, 3), np.full(6, 4)]))
    create_table(con, ROW_ORACLES[name](values), "expected")
    np.testing.assert_allclose(get_distances(con, row_scale=name), get_distances(con, "expected"), atol=1e-9)


@pytest.mark.numerical
@pytest.mark.parametrize("method", SCALED_METHODS)
def test_every_method_fits_and_predicts_transformed_values(con, method):
    arguments = {"k": 3} if "k" in METHODS[method].get_parameters() else {}
    create_table(con, values := np.column_stack([make_skewed(), make_skewed()[::-1, 0]]))
    create_table(con, ROW_ORACLES["center"](ORACLES["log"](values)), "expected")
    expected = get_labels(call_function(con, method, "expected", **arguments))
    arguments |= {"transform": "log", "row_scale": "center"}
    assert get_labels(call_function(con, method, **arguments)) == expected
    create_model(con, method=method, **arguments)
    assert get_labels(predict_table(con)) == get_exported_labels(con) == expected


@pytest.mark.numerical
def test_integer_weights_equal_repeated_rows_in_fitted_transforms(con):
    frame = pd.DataFrame(make_skewed(), columns=list("abc")).assign(w=np.arange(200) % 3 + 1)
    create_table(con, frame)
    create_table(con, frame.loc[frame.index.repeat(frame.w), list("abc")], "repeated")
    arguments = {"method": "kmeans", "transform": {"a": "rank", "b": "winsorize", "c": "auto"}}
    np.testing.assert_allclose(
        create_model(con, weight="w", **arguments).centre, create_model(con, "repeated", **arguments).centre
    )


@pytest.mark.numerical
def test_auto_transforms_only_skewed_columns(con):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"normal": rng.normal(size=150), "spend": rng.lognormal(5, 1.5, 150)})
    frame = frame.assign(balance=frame.spend[::-1].to_numpy() - 100, rating=np.where(frame.normal > 1.3, 5, 1))
    create_table(con, frame)
    expected = frame.assign(spend=np.log1p(frame.spend), balance=ORACLES["winsorize"](frame.balance))
    create_table(con, expected, "expected")
    np.testing.assert_allclose(get_distances(con, transform="auto"), get_distances(con, "expected"), atol=1e-9)


@pytest.mark.numerical
def test_interpolated_ranks_are_close_to_exact_ones(con):
    values = np.random.default_rng(0).lognormal(0, 2, 4000) * (np.arange(4000) % 3 > 0)
    create_table(con, values)
    distances = call_function(con, "kmeans", k=1, transform="rank", scale="none").distance
    np.testing.assert_allclose(distances, np.abs(ORACLES["rank"](values) - 0.5), atol=0.002)


def test_centers_are_in_source_units_and_survive_a_refit(con):
    create_table(con, values := make_skewed() + 2)
    model, result = create_model(con, method="kmeans", transform={"x*": "log", "x2": "none"}), predict_table(con)
    means = pd.DataFrame(np.column_stack([np.log1p(values[:, :2]), values[:, 2]])).groupby(result.cluster).mean()
    expected = np.column_stack([np.expm1(means[[0, 1]]), means[2]])
    np.testing.assert_allclose(model.centre, expected.ravel())
    np.testing.assert_allclose(con.execute("FROM cluster_refit('t', 'm')").df().centre, expected.ravel())


@pytest.mark.numerical
@pytest.mark.parametrize(
    "arguments",
    [
        {"transform": {"x0": "rank", "x1": "winsorize", "x2": "sqrt"}, "missing": "impute"},
        {"transform": "rank", "row_scale": "zscore", "partition_by": "part"},
        {"transform": "auto", "metric": "gower", "column_weights": {"x0": 2.5}},
        {"method": "dbscan", "eps": 9, "column_weights": {"x0": 0.1}},
        {"metric": "cosine", "column_weights": {"x1": 4}},
    ],
    ids=str,
)
def test_predict_and_exported_sql_agree_on_new_rows(con, arguments):
    frame = pd.DataFrame(make_skewed(400)).add_prefix("x").assign(part=np.arange(400) % 2 > 0)
    frame.loc[::11, "x1"] = np.nan
    create_table(con, frame[:150])
    create_table(con, frame, "new")
    arguments = {"method": "kmedoids", "columns": ["x*"]} | arguments
    create_model(con, **arguments)
    predicted = get_labels(predict_table(con, "new"))
    assert get_exported_labels(con, "new") == predicted
    assert predicted[:150] == get_labels(call_function(con, arguments.pop("method"), **arguments))


@pytest.mark.numerical
def test_fit_files_scales_the_transformed_values_of_all_rows(con, tmp_path):
    create_table(con, values := make_skewed(3000))
    write_shards(values, 2, tmp_path / "shards")
    arguments = {"method": "kmeans", "k": 3, "transform": "log", "column_weights": {"x0": 4}}
    model = fit_files(tmp_path / "shards/*.parquet", sample_rows=500, tolerance=0, **arguments).to_pandas()
    np.testing.assert_allclose(model.spread[:3], ORACLES["log"](values).std(axis=0, ddof=1) / [2, 1, 1])
    np.testing.assert_allclose(model.centre, create_model(con, **arguments).centre, rtol=0.02)


@pytest.mark.numerical
@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "minkowski", "cosine", "hamming", "jaccard", "gower"])
def test_a_weight_of_three_equals_three_copies(con, metric):
    values = make_likert(60, 5, 3) - 2
    values[::9, 1] = np.nan
    create_table(con, values)
    create_table(con, values[:, [0, 1, 2, 3, 4, 0, 0]], "copied")
    arguments = {"metric": metric, "p": 3 if metric == "minkowski" else None, "columns": ["x*"]}
    weighted = arguments | {"column_weights": {"x0": 3}}
    np.testing.assert_allclose(get_distances(con, **weighted), get_distances(con, "copied", **arguments), atol=1e-12)
    # One cluster has no ties between assignments, and includes the incomplete rows.
    actual, expected = (
        call_function(con, "kmedoids", k=1, **weighted),
        call_function(con, "kmedoids", "copied", k=1, **arguments),
    )
    np.testing.assert_allclose(actual.distance, expected.distance, atol=1e-12)
    create_model(con, **weighted)
    assert get_exported_labels(con) == get_labels(predict_table(con))


@pytest.mark.numerical
@pytest.mark.parametrize("method", ["kmedoids", "hclust", "hdbscan", "dbscan"])
def test_methods_cluster_weighted_gower_distances(con, method):
    create_table(con, frame := make_mixed())
    create_table(con, frame.dropna(), "complete")
    create_table(con, frame.dropna().assign(a2=frame.a, a3=frame.a), "copied")
    arguments = {"metric": "gower"} | ({"linkage": "average", "k": 3} if method == "hclust" else {})
    actual = call_function(con, method, "complete", column_weights={"a": 3}, **arguments)
    expected = call_function(con, method, "copied", columns=["a*", "b", "c"], **arguments)
    assert is_same_partition(actual.cluster, expected.cluster)
    np.testing.assert_allclose(actual.silhouette, expected.silhouette, atol=1e-9)


def test_gower_weights_follow_daisy(con):
    create_table(con, frame := make_mixed(40))
    weights, ranges = {"a": 0.5, "b": 1, "c": 3}, {name: frame[name].max() - frame[name].min() for name in "ab"}

    def compute_distance(first, second):
        shared = [name for name in weights if pd.notna(first[name]) and pd.notna(second[name])]
        terms = [first[n] != second[n] if n == "c" else abs(first[n] - second[n]) / ranges[n] for n in shared]
        return np.average(terms, weights=[weights[name] for name in shared])

    expected = list(itertools.starmap(compute_distance, itertools.combinations(frame.to_dict("records"), 2)))
    np.testing.assert_allclose(get_distances(con, metric="gower", column_weights=weights), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transform": "exp"}, "transform must be one of 'auto', 'log'"),
        ({"transform": {"d": "log"}}, "transform names 'd', which is not among the features"),
        ({"transform": {"c": "log"}, "metric": "gower"}, "cannot apply 'log' to 'c', which is read as category"),
        ({"transform": {"a*": "log", "*a": "sqrt"}}, "gives 'a' two values"),
        ({"transform": "log", "metric": "hamming"}, "transform does not apply, because hamming"),
        ({"row_scale": "center", "columns": ["a"]}, "needs two or more numeric or ordinal features, not 1"),
        ({"row_scale": "zscore", "columns": ["a", "b", "year"]}, "needs columns on one scale, but 'year'"),
        ({"column_weights": {"a": 0}}, "column_weights must be a MAP"),
        ({"column_weights": {"a": 2}, "metric": "chebyshev"}, "column_weights does not apply, because chebyshev"),
    ],
    ids=str,
)
def test_invalid_arguments_are_errors(con, arguments, message):
    create_table(con, make_mixed().assign(year=2000 + np.arange(120) % 9))
    columns = ["a", "b", "c"] if "metric" in arguments else ["a", "b"]
    with pytest.raises(duckdb.InvalidInputException, match=message):
        call_function(con, "kmedoids", **{"columns": columns} | arguments)
