"""Checks that every registered method must pass. A new method is covered without an edit to this file."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_samples
from support import build_call_sql, call_function, create_table

from duckdb_cluster.methods.hierarchical.linkages import LINKAGES
from duckdb_cluster.methods.registry import METHODS

SHARED_COLUMNS = {"cluster": "INTEGER", "is_medoid": "BOOLEAN", "distance": "DOUBLE", "silhouette": "DOUBLE"}
CLUSTER_SIZES = [110, 80, 50]
FEATURES = [f"q{j}" for j in range(6)]
PERMUTE_COLUMNS_SQL = "CREATE TABLE permuted AS SELECT q3, q5, id, q0, q4, q2, q1 FROM t"
TRUE_LABELS = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], CLUSTER_SIZES))


def make_survey(seed=0):
    """Return three separated clusters of integers from 1 to 9, which are valid as numbers and as categories."""
    centers = np.array([[2, 5, 8, 2, 5, 8], [5, 8, 2, 8, 2, 5], [8, 2, 5, 5, 8, 2]])
    noise = np.random.default_rng(seed).choice([-1, 0, 1], (len(TRUE_LABELS), 6), p=[0.2, 0.6, 0.2])
    survey = pd.DataFrame(centers[TRUE_LABELS] + noise, columns=FEATURES)
    survey.insert(0, "id", range(len(survey)))
    return survey


def takes_k(method):
    return "k" in METHODS[method].get_parameters()


def get_k_argument(method, k=3):
    return {"k": k} if takes_k(method) else {}


def get_result_columns(method):
    return [*SHARED_COLUMNS, *METHODS[method].result_columns]


def fit_method(con, method, source="t", **arguments):
    return call_function(con, method, source, **get_k_argument(method) | arguments)


def to_floats(column):
    """Return a result column's values, with lists flattened and NULL as NaN."""
    return column.explode().astype("Float64").to_numpy(float, na_value=np.nan)


def assert_same_columns(actual, expected, columns, tolerance=0):
    for column in columns:
        actual_values, expected_values = to_floats(actual[column]), to_floats(expected[column])
        np.testing.assert_allclose(actual_values, expected_values, rtol=tolerance, atol=tolerance, err_msg=column)


def assert_equivalent_fits(method, actual, expected):
    """Compare two results by id, allowing for rounding and for another one of a medoid's duplicate rows."""
    columns = [column for column in get_result_columns(method) if column != "is_medoid"]
    assert_same_columns(actual.drop_duplicates("id"), expected.drop_duplicates("id"), columns, 1e-6)
    assert_same_columns(*(frame[frame.is_medoid].sort_values("cluster") for frame in (actual, expected)), FEATURES)


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.fixture
def survey(con):
    """The data frame in the table t."""
    create_table(con, frame := make_survey())
    return frame


@pytest.mark.numerical
def test_recovers_separated_clusters(con, method, survey):
    labels = fit_method(con, method).cluster.to_numpy()
    is_clustered = labels > 0
    assert is_clustered.mean() >= (0.8 if METHODS[method].has_noise else 1)
    assert adjusted_rand_score(TRUE_LABELS[is_clustered], labels[is_clustered]) > 0.95


def test_every_source_type_gives_the_same_result(con, method, survey, tmp_path):
    con.execute(f"CREATE VIEW v AS FROM t; COPY t TO '{tmp_path}/t.csv'; COPY t TO '{tmp_path}/t.parquet'").fetchall()
    con.register("frame", survey)
    expected = fit_method(con, method)
    results = [
        fit_method(con, method, source) for source in ("v", "frame", f"{tmp_path}/t.csv", f"{tmp_path}/t.parquet")
    ]
    results.append(con.execute(f"WITH c AS (FROM t) {build_call_sql(method, 'c', **get_k_argument(method))}").df())
    for result in results:
        pd.testing.assert_frame_equal(result, expected, check_exact=True)


@pytest.mark.numerical
def test_row_order_and_thread_count_do_not_change_the_result(con, method, small_blocks):
    survey, rng, results = make_survey(), np.random.default_rng(1), []
    survey[FEATURES] = survey[FEATURES].mask(rng.random((len(survey), len(FEATURES))) < 0.01)
    for thread_count, rows in (
        (1, survey),
        (4, survey.sample(frac=1, random_state=0)),
        (3, survey.sort_values(FEATURES)),
    ):
        con.execute(f"SET threads = {thread_count}").fetchall()
        create_table(con, rows)
        # k = 5 splits true clusters, where many solutions tie.
        result = fit_method(con, method, **get_k_argument(method, 5))
        assert result.id.tolist() == rows.id.tolist()
        results.append(result.sort_values("id"))
    for result in results[1:]:
        assert_same_columns(result, results[0], get_result_columns(method))


@pytest.mark.numerical
def test_column_order_does_not_change_the_result(con, method, survey):
    con.execute(PERMUTE_COLUMNS_SQL).fetchall()
    assert_equivalent_fits(method, fit_method(con, method, "permuted"), fit_method(con, method))


@pytest.mark.numerical
@pytest.mark.xfail(strict=True, reason="the canonical point order and the row hashes depend on the column order")
def test_column_order_does_not_break_ties(con, survey):
    con.execute(PERMUTE_COLUMNS_SQL).fetchall()
    for method in METHODS:
        results = [fit_method(con, method, source, **get_k_argument(method, 5)) for source in ("permuted", "t")]
        assert_same_columns(*results, get_result_columns(method), 1e-6)


def test_every_row_is_returned_in_source_order(con, method):
    survey = make_survey().sample(frac=1, random_state=0, ignore_index=True)
    is_blank = survey.index % 50 == 7
    survey[FEATURES] = survey[FEATURES].mask(np.tile(is_blank[:, None], len(FEATURES)))
    create_table(con, survey.assign(note=[f"note {i}" for i in survey.id]))
    result, result_columns = fit_method(con, method), get_result_columns(method)
    pd.testing.assert_frame_equal(result.drop(columns=result_columns), con.execute("FROM t").df())
    assert result.cluster.isna().tolist() == is_blank.tolist()
    assert result.loc[is_blank, result_columns].isna().all(axis=None)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [*((name, {}) for name in METHODS), *(("hclust", {"linkage": name}) for name in LINKAGES if name != "ward")],
    ids=str,
)
def test_result_shape(con, method, arguments, survey):
    arguments = get_k_argument(method, 5) | arguments
    schema = [row[:2] for row in con.execute(f"DESCRIBE {build_call_sql(method, **arguments)}").fetchall()]
    expected_schema = SHARED_COLUMNS | dict(METHODS[method].result_columns) | dict.fromkeys(survey, "BIGINT")
    assert schema == list(expected_schema.items())

    result = call_function(con, method, **arguments)
    noise, clustered = result[result.cluster == 0], result[result.cluster != 0]
    sizes = clustered.cluster.value_counts().sort_index()
    medoids = clustered[clustered.is_medoid].sort_values("cluster")
    assert sizes.index.tolist() == medoids.cluster.tolist() == list(range(1, arguments.get("k", len(sizes)) + 1))
    assert sizes.is_monotonic_decreasing
    np.testing.assert_allclose(medoids.distance, clustered.groupby("cluster").distance.min(), atol=1e-12)
    assert clustered.distance.ge(0).all() and clustered.silhouette.between(-1, 1).all()
    assert result.groupby(FEATURES).cluster.nunique().max() == 1
    assert noise.empty or METHODS[method].has_noise
    assert not noise.is_medoid.any() and noise[["distance", "silhouette"]].isna().all(axis=None)
    if "probability" in result:
        assert clustered.probability.between(0, 1).all()
    if "probabilities" in result:
        probabilities = np.array(result.probabilities.tolist())
        assert (probabilities.argmax(axis=1) + 1).tolist() == result.cluster.tolist()
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        np.testing.assert_allclose(probabilities.max(axis=1), result.probability)


@pytest.mark.numerical
def test_silhouettes_match_scikit_learn(con, method, survey):
    result = fit_method(con, method)
    metric = METHODS[method]().metric
    pairs = call_function(con, "cluster_distances", metric=metric)
    matrix = np.zeros((len(survey), len(survey)))
    matrix[np.triu_indices(len(survey), 1)] = pairs.sort_values(list(pairs)[:2]).distance
    rows = np.flatnonzero(result.cluster > 0)
    expected = silhouette_samples((matrix + matrix.T)[np.ix_(rows, rows)], result.cluster[rows], metric="precomputed")
    np.testing.assert_allclose(result.silhouette[rows], expected, atol=1e-9)


def test_invalid_arguments_raise_errors_that_name_them(con, method, survey):
    cases = [
        ({"columns": ["q0", "q11"]}, "columns .*'q11'.* Did you mean 'q1'"),
        ({"metric": "cityblock"}, "metric .*'cityblock'"),
        ({"weight": "absent"}, "weight .*'absent'"),
        ({"seed": -1}, "seed .* -1"),
        ({"k": 0}, "k must be .* not 0"),
        ({"k": 1000}, r"k .*1,?000.* Use k := \d+"),
    ]
    for arguments, message in cases:
        if arguments.keys() <= {"columns", "weight", *METHODS[method].get_parameters()}:
            with pytest.raises(duckdb.InvalidInputException, match=f"{method}: .*{message}"):
                fit_method(con, method, **arguments)


def test_an_empty_source_gives_an_empty_result(con, method):
    con.execute("CREATE TABLE t (x DOUBLE, note VARCHAR)")
    result = call_function(con, method)
    assert result.empty and list(result) == [*get_result_columns(method), "x", "note"]


@pytest.mark.numerical
def test_integer_weights_equal_repeated_rows(con, method):
    survey = make_survey()
    counts = np.random.default_rng(2).integers(1, 4, len(survey))
    create_table(con, survey.assign(w=counts), "weighted")
    create_table(con, survey.loc[survey.index.repeat(counts)], "repeated")
    weighted, repeated = fit_method(con, method, "weighted", weight="w"), fit_method(con, method, "repeated")
    assert_equivalent_fits(method, weighted, repeated)


@pytest.mark.numerical
def test_predict_reproduces_the_fit(con, method, survey):
    model_sql = build_call_sql("cluster_model", method=method, **get_k_argument(method))
    con.execute(f"CREATE TABLE model AS {model_sql}").fetchall()
    predicted = con.execute("FROM cluster_predict('t', 'model')").df()
    assert_same_columns(predicted, fit_method(con, method), ["id", "cluster", "distance"], 1e-9)


@pytest.mark.numerical
def test_sweep_matches_single_fits(con, method, survey):
    if not takes_k(method):
        with pytest.raises(duckdb.InvalidInputException, match=f"cluster_sweep: .*{method}"):
            call_function(con, "cluster_sweep", method=method)
        return
    sweep = call_function(con, "cluster_sweep", method=method, k=[2, 3, 4])
    results = [call_function(con, method, k=k) for k in (2, 3, 4)]
    assert sweep.k.tolist() == [2, 3, 4]
    assert sweep.smallest_cluster.tolist() == [result.cluster.value_counts().min() for result in results]
    np.testing.assert_allclose(sweep.silhouette, [result.silhouette.mean() for result in results])
    assert sweep.k[sweep.is_best].tolist() == [3]
    assert sweep[list(METHODS[method].score_columns)].notna().all(axis=None)


@pytest.mark.numerical
def test_separated_clusters_are_stable(con, method, survey):
    stability = call_function(con, "cluster_stability", method=method, resamples=3, **get_k_argument(method))
    assert stability.cluster.tolist() == [1, 2, 3]
    assert stability.jaccard.between(0.5 if METHODS[method].has_noise else 0.9, 1).all()


@pytest.mark.numerical
def test_each_partition_equals_its_own_fit(con, method):
    partitions = make_survey(1).assign(part="a"), make_survey(2)[:200].assign(part=None)
    create_table(con, pd.concat(partitions).sort_values("id"))
    result = fit_method(con, method, partition_by=["part"])
    for predicate, rows in ("part = 'a'", result.part == "a"), ("part IS NULL", result.part.isna()):
        con.execute(f"CREATE OR REPLACE TABLE subset AS FROM t WHERE {predicate}").fetchall()
        expected = fit_method(con, method, "subset", exclude=["part"])
        assert_same_columns(result[rows], expected, get_result_columns(method))
