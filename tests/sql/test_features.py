"""Column kinds, parsing of text columns, and scaling."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from support import BFI_ITEMS, call_function, compute_zscores, create_table, load_dataset, make_blobs, make_likert

FREQUENCY = ["Never", "Rarely", "Sometimes", "Often", "Always"]


def get_used_columns(con, **arguments):
    return call_function(con, "cluster_features", **arguments).query("used").column_name.tolist()


def test_bfi_without_columns(con):
    create_table(con, table := load_dataset("psych/bfi"))
    assert get_used_columns(con) == [*BFI_ITEMS, "gender", "education", "age"]
    has_half_of_values = table.isna().sum(axis=1) <= 14
    assert call_function(con, "kmedoids").cluster.notna().equals(has_half_of_values.rename("cluster"))
    assert has_half_of_values[table.education.isna()].sum() > 220


@pytest.mark.parametrize(
    "name", ["id", "ID", "customer_id", "Respondent ID", "userId", "PID", "rownames", "Unnamed: 0", "column0", "CASEID"]
)
def test_identifiers_by_name(con, name):
    create_table(con, {name: [7, 7, 1900], "x": [1, 2, 3]})
    assert get_used_columns(con) == ["x"]
    assert get_used_columns(con, columns=[name.upper(), "x"]) == [name, "x"]


@pytest.mark.parametrize("name", ["paid", "humid", "PAID", "valid", "ID1", "ideas", "grid_size", "身長"])
def test_names_that_contain_id_are_not_identifiers(con, name):
    create_table(con, {name: [7, 7, 1900], "x": [1, 2, 3]})
    assert get_used_columns(con) == [name, "x"]


@pytest.mark.parametrize(
    ("values", "is_identifier"),
    [
        (np.arange(20) + 1001, True),
        (np.arange(19), False),
        (np.arange(50) * 2, False),
        (np.arange(100) * 2, True),
        (np.arange(100) * 3, False),
        (np.arange(100) + 0.5, False),
        (np.arange(5000) % 4000, False),
    ],
)
def test_identifiers_by_value(con, values, is_identifier):
    create_table(con, {"n": np.random.default_rng(0).permutation(values), "x": np.arange(len(values)) % 3})
    assert get_used_columns(con) == (["x"] if is_identifier else ["n", "x"])


def test_a_single_column_of_consecutive_integers_is_a_feature(con):
    con.execute("CREATE TABLE t AS SELECT i AS x FROM range(50) r(i)")
    assert get_used_columns(con) == ["x"]


def test_three_permutations_are_rankings(con):
    generator = np.random.default_rng(0)
    create_table(con, {name: generator.permutation(50) + 1 for name in ("wealth", "literacy", "crime")})
    assert get_used_columns(con) == ["wealth", "literacy", "crime"]


def test_every_column_gets_a_kind_and_a_reason(con):
    con.execute("""
        CREATE TABLE t AS SELECT i % 5 AS n, i % 2 = 0 AS flag, [i % 3, 1.5] AS vector, NULL::INT AS blank,
            DATE '2020-01-01' + i::INT AS day, 'c' || i % 3 AS color, 'note ' || i AS note, (i % 4)::VARCHAR AS digits,
            {'a': i} AS nested, 1 + i % 2 AS w, i % 2 AS part
        FROM range(40) r(i)
    """)
    features = call_function(con, "cluster_features", weight="w", partition_by=["part"])
    assert dict(zip(features.column_name, features.kind)) == {
        **{"n": "number", "flag": "boolean", "vector": "embedding", "blank": "empty", "day": "date"},
        **{
            "color": "category",
            "note": "text",
            "digits": "number",
            "nested": "other",
            "w": "number",
            "part": "number",
        },
    }
    assert features.query("used").column_name.tolist() == ["n", "flag", "vector", "digits"]
    assert features.reason.tolist()[-2:] == ["the weight column", "a partition column"]
    assert get_used_columns(con, metric="gower", exclude=["W", "part"]) == ["n", "flag", "vector", "color", "digits"]
    assert get_used_columns(con, columns=["day", "n"]) == ["n", "day"]


@pytest.mark.parametrize("sql_type", ["DATE", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMP_S", "TIMESTAMPTZ"])
def test_named_dates_count_in_seconds(con, sql_type):
    con.execute(f"CREATE TABLE t AS SELECT unnest(['2020-01-01', '2020-01-03', 'infinity'])::{sql_type} AS at")
    distances = call_function(con, "cluster_distances", metric="manhattan", columns=["at"], scale="none").distance
    assert distances.fillna(-1).tolist() == [2 * 86400, -1, -1]


def test_numbers_as_text(con):
    create_table(con, {"x": [" 1", "2.5", "NA", "", "1e1", "n/a", "+11"], "y": [0, 0, 0, 0, 1, 1, 1]})
    as_text = call_function(con, "kmeans", k=2)
    create_table(con, {"x": [1, 2.5, None, None, 10, None, 11], "y": [0, 0, 0, 0, 1, 1, 1]})
    assert as_text.drop(columns="x").equals(call_function(con, "kmeans", k=2).drop(columns="x"))


def test_numbers_mixed_with_text_are_refused(con):
    create_table(con, {"q": ["1", "2", "3", "many", "2"], "y": [1, 2, 3, 4, 5]})
    with pytest.raises(duckdb.InvalidInputException, match="'q' holds numbers, but also 'many'"):
        call_function(con, "kmedoids")
    assert call_function(con, "cluster_features", metric="gower").kind[0] == "category"


@pytest.mark.parametrize("metric", ["manhattan", "gower"])
@pytest.mark.parametrize("texts", [["3,5", "4", "1,25"], ["$5", "$6", "$1,200.50"], ["12%", "7 %", "1%"]])
def test_formatted_numbers_are_refused(con, metric, texts):
    create_table(con, {"amount": texts, "y": [1, 2, 3]})
    with pytest.raises(duckdb.InvalidInputException, match="'amount' holds numbers written as"):
        call_function(con, "kmedoids", k=2, metric=metric)


def test_known_scales_and_levels_rank_a_csv_file(con, tmp_path):
    load_dataset("modeldata/attrition").to_csv(path := str(tmp_path / "attrition.csv"), index=False)
    by_default = set(get_used_columns(con, source=path))
    assert {"JobSatisfaction", "JobInvolvement", "Age"} <= by_default
    with_levels = set(get_used_columns(con, source=path, levels=["Bad", "Good", "Better", "Best"]))
    assert with_levels - by_default == {"WorkLifeBalance"}


def test_levels_give_the_clusters_of_the_numbers(con):
    create_table(con, numbers := make_likert(400, 5, 3))
    expected = call_function(con, "kmedoids")
    create_table(
        con, pd.DataFrame(np.array(FREQUENCY)[numbers.astype(int) - 1]).add_prefix("q").replace("Often", " often")
    )
    result = call_function(con, "kmedoids", levels=FREQUENCY)
    assert result.cluster.tolist() == expected.cluster.tolist()
    np.testing.assert_allclose(result.distance, expected.distance)


@pytest.mark.parametrize("answers", [["Never", "Often", "Always"], ["Often"] * 3])
def test_answer_outside_levels_is_refused(con, answers):
    create_table(con, {"q": [*answers, "Varies"], "x": [1, 2, 3, 4]})
    with pytest.raises(duckdb.InvalidInputException, match="'q' holds 'Varies' beside the answers in levels"):
        call_function(con, "kmedoids", levels=FREQUENCY)
    with pytest.raises(duckdb.InvalidInputException, match="no used text column has its answers in levels"):
        call_function(con, "kmedoids", levels=["Low", "High"])


def scale_robustly(values):
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
    return (values - median) / np.where(upper > lower, upper - lower, values.std(axis=0, ddof=1))


SCALINGS = {
    "zscore": compute_zscores,
    "range": lambda values: (values - values.min(axis=0)) / np.ptp(values, axis=0),
    "robust": scale_robustly,
    "none": lambda values: values,
}


@pytest.mark.parametrize("scale", SCALINGS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.numerical
def test_scaled_distances_match_scipy(con, scale, metric):
    values = np.column_stack([make_blobs(60, 2, 2) * [1, 500], np.arange(60) > 55])
    create_table(con, values := np.vstack([values, values[:9]]))
    pairs = call_function(con, "cluster_distances", metric=metric, scale=scale)
    np.testing.assert_allclose(pairs.distance, pdist(SCALINGS[scale](values), metric), atol=1e-9)


@pytest.mark.parametrize("function", ["kmedoids", "kmeans", "ward"])
@pytest.mark.numerical
def test_a_constant_column_changes_nothing(con, function):
    create_table(con, values := make_likert(300, 2, 3))
    alone = call_function(con, function)
    create_table(con, np.column_stack([np.full(300, 0.1), values]))
    assert call_function(con, function).iloc[:, :4].equals(alone.iloc[:, :4])


def test_all_constant_columns_form_one_cluster(con):
    create_table(con, [[4, 2]] * 3)
    assert call_function(con, "kmeans", k=1)[["cluster", "distance"]].to_numpy().tolist() == [[1, 0]] * 3
