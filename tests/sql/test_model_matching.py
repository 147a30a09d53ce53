"""Matching partition keys and categories between a fit and a prediction."""

import pytest
from model_support import assert_clusters, assert_rejected, create_model, get_labels, predict_table
from support import call_function, create_table


def test_unseen_partition_gets_nulls(con):
    create_table(con, {"g": ["a", "a", "a", None, None], "x": [0, 0, 10, 5, 100]})
    create_model(con, k=2, partition_by="g")
    create_table(con, {"g": ["a", "b", None, "NULL"], "x": [9, 9, 99, 99]}, "other")
    result = predict_table(con, "other")
    assert get_labels(result) == [2, 0, 2, 0]
    assert result[["distance", "outlier_score"]].isna().all(axis=1).tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("fit_key", "predict_key"),
    [
        ("i::INTEGER", "i::DOUBLE"),
        ("(i * 100)::DECIMAL(9, 2)", "(i * 100)::HUGEINT"),
        ("(i / 10)::DECIMAL(9, 3)", "(i / 10)::FLOAT"),
        ("i * 1e15", "i * 1000000000000000"),
        ("['a', 'b'][i + 1]::ENUM('b', 'a')", "['a', 'b'][i + 1]"),
        ("make_timestamp(i * 500000)", "make_timestamp(i * 500000)::TIMESTAMP_MS"),
        ("to_timestamp(i)", "to_timestamp(i)"),
        ("DATE '2024-01-01' + i::INTEGER", "(DATE '2024-01-01' + i::INTEGER)::VARCHAR"),
        ("md5(i::VARCHAR)::UUID", "md5(i::VARCHAR)::UUID"),
        ("i = 1", "i = 1"),
        ("DATE '2024-01-01' + i::INTEGER", "(DATE '2024-01-01' + i::INTEGER)::TIMESTAMP"),
        ("make_timestamp(i * 86400000000)", "DATE '1970-01-01' + i::INTEGER"),
        ("make_timestamp(i * 1000000)", "'1970-01-01T00:00:0' || i"),
        ("['no', 'Yes'][i + 1]", "i = 1"),
        ("i = 1", "['No', 'yes'][i + 1]"),
        ("'0' || i", "i"),
        ("i", "i || '.0'"),
        ("i + 9007199254740992", "(i + 9007199254740992)::VARCHAR"),
        ("TIME '01:00:00' + INTERVAL (i) HOUR", "(TIME '01:00:00' + INTERVAL (i) HOUR)::VARCHAR"),
    ],
)
def test_partition_key_matches_across_types_and_time_zones(con, fit_key, predict_key):
    rows = "x + 100 * i AS x FROM range(2) a(i), (VALUES (0), (0), (10)) b(x) ORDER BY i, x"
    con.execute(f"SET TimeZone = 'Asia/Tokyo'; CREATE TABLE t AS SELECT {fit_key} AS g, {rows}").fetchall()
    create_model(con, k=2, partition_by="g")
    con.execute(f"SET TimeZone = 'America/Lima'; CREATE TABLE other AS SELECT {predict_key} AS g, {rows}").fetchall()
    assert_clusters(con, "other", [1, 1, 2] * 2)
    con.execute("CREATE OR REPLACE TABLE m AS FROM cluster_refit('other', 'm')")
    assert con.execute("SELECT DISTINCT metadata, retired_clusters FROM m").fetchall() == [(None, None)]


@pytest.mark.parametrize(
    ("fit_keys", "predict_key", "message"),
    [
        ("['north', 'south']", "1", "cannot match any of the model's values"),
        ("[1, 2]", "'north'", "cannot match any of the model's values"),
        ("[DATE '2024-01-01', DATE '2024-01-02']", "'01/02/2024'", "cannot match any of the model's values"),
        ("[DATE '2024-01-01', DATE '2024-01-02']", "TIMESTAMP '2024-01-01 12:30:00'", "cannot match any"),
        ("['1', '01']", "1", "could be any of"),
    ],
)
def test_key_that_cannot_match_is_an_error(con, fit_keys, predict_key, message):
    con.execute(f"CREATE TABLE t AS FROM unnest({fit_keys}) a(g), unnest([1, 5]) b(x)")
    con.execute(f"CREATE TABLE other AS SELECT {predict_key} AS g, 1 AS x")
    create_model(con, k=2, partition_by="g")
    assert_rejected(con, "other", message)


def test_text_keys_are_compared_as_text(con):
    create_table(con, {"g": ["1", "01", "01", "a"], "x": [0, 5, 9, 0]})
    create_model(con, k=2, partition_by="g")
    con.execute("CREATE TABLE other (g VARCHAR COLLATE NOCASE, x INTEGER)")
    con.execute("INSERT INTO other VALUES ('1', 9), ('01', 9), ('1.0', 9), ('a', 9), ('A', 9)")
    assert_clusters(con, "other", [1, 2, None, 1, None])


@pytest.mark.parametrize(
    ("collation", "spellings"),
    [
        ("NOCASE", ["Évry", "évry", "ÉVRY"]),
        ("NOACCENT", ["Évry", "Evry", "Évrý"]),
        ("NOCASE.NOACCENT", ["Évry", "evry", "EVRY"]),
    ],
)
def test_partitions_are_the_groups_of_group_by(con, collation, spellings):
    con.execute(f"CREATE TABLE t (g VARCHAR COLLATE {collation}, x INTEGER)")
    con.executemany("INSERT INTO t VALUES (?, ?)", [*zip(spellings[:2] * 2, [0, 0, 1, 10]), ("Lyon", 3), ("Lyon", 4)])
    assert con.execute("SELECT count(*) FROM (SELECT g FROM t GROUP BY g)").fetchall() == [(2,)]
    fitted = call_function(con, "kmedoids", k=2, partition_by="g")
    assert get_labels(fitted) == [1, 1, 1, 2, 1, 2]
    con.execute("CREATE TABLE reversed AS FROM t ORDER BY rowid DESC")
    reversed_fit = call_function(con, "kmedoids", "reversed", k=2, partition_by="g")
    assert reversed_fit["is_medoid"].tolist()[::-1] == fitted["is_medoid"].tolist()

    create_model(con, k=2, partition_by="g")
    assert_clusters(con, "t", get_labels(fitted))
    create_table(con, {"g": spellings, "x": [9, 0, 9]}, "uncollated")
    assert_clusters(con, "uncollated", [2, 1, 2])
    con.execute("CREATE OR REPLACE TABLE m AS FROM cluster_refit('uncollated', 'm')")
    assert_clusters(con, "uncollated", [2, 1, 2])


@pytest.mark.parametrize(
    ("levels", "values"),
    [
        ("['No', 'Yes', 'Maybe']", "[false, true]"),
        ("['01', '02', 'other']", "[1, 2]"),
        ("['1', '2', 'other']", "[1.0, 2.0]"),
        ("['Female', 'Male', 'Other']", "[' FEMALE', 'male ']"),
        ("['2024-01-01', '2024-01-02', 'never']", "[DATE '2024-01-01', DATE '2024-01-02']"),
    ],
)
def test_category_matches_across_types_and_spellings(con, levels, values):
    con.execute(f"CREATE TABLE t AS SELECT {levels}[i] AS a FROM unnest([2, 2, 2, 1, 1, 3]) r(i)")
    con.execute(f"ALTER TABLE t ALTER a TYPE ENUM({levels[1:-1]}); CREATE TABLE other AS FROM unnest({values}) v(a)")
    create_model(con, method="kmodes", columns="a")
    assert_clusters(con, "other", [2, 1])
    assert predict_table(con, "other")["distance"].tolist() == [0, 0]


@pytest.mark.parametrize("value", ["true", "7", "DATE '2024-01-01'"])
def test_type_that_cannot_hold_any_level_is_an_error(con, value):
    create_table(con, {"a": ["red", "green", "blue"]})
    create_model(con, method="kmodes", columns="a")
    con.execute(f"CREATE TABLE other AS SELECT {value} AS a")
    assert_rejected(con, "other", "'a' .*type")
