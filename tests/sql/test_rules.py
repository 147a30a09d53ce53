"""cluster_rules, whose predicates the tests run on the source."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier
from support import call_function, create_table, make_blobs

pytestmark = pytest.mark.numerical


def assert_rules_hold(con, rules, weight="1"):
    for rule in rules.itertuples():
        matched = f"sum({weight}) FILTER (({rule.rule}) AND cluster = {rule.cluster})"
        actual = con.execute(f"""
            SELECT count(*) FILTER ({rule.rule}), {matched} / sum({weight}) FILTER ({rule.rule}),
                {matched} / sum({weight}) FILTER (cluster = {rule.cluster})
            FROM t
        """).fetchall()[0]
        assert actual == pytest.approx((rule.rows, rule.precision, rule.recall)), rule.rule
    match_count = " + ".join(f"coalesce({rule}, false)::INT" for rule in rules.rule)
    assert con.execute(f"SELECT max({match_count}) FROM t").fetchall()[0] == (1,)


def test_leaves_match_scikit_learn(con):
    values = make_blobs(150, 4, 4, spread=1.5)
    create_table(con, values)
    con.execute("CREATE OR REPLACE TABLE t AS SELECT *, 1 + abs(x0) AS w FROM kmeans('t', k := 4)")
    frame = con.table("t").df()
    rules = call_function(con, "cluster_rules", weight="w", max_depth=2)
    assert_rules_hold(con, rules, "w")
    expected = (
        DecisionTreeClassifier(max_depth=2, min_samples_leaf=5).fit(values, frame.cluster, frame.w).predict(values)
    )
    cases = " ".join(f"WHEN {rule.rule} THEN {rule.cluster}" for rule in rules.itertuples())
    np.testing.assert_array_equal(con.sql(f"SELECT CASE {cases} END AS label FROM t").df().label, expected)


# Each is a function of `cluster`, which is 0 to 3, and of `j`, which is 0 to 29 within a cluster.
COLUMN_EXPRESSIONS = {
    "category": "['O''Brien', 'x\"); DROP TABLE t; --', NULL, if(j % 2, 'North', ' north')][cluster + 1]",
    "enum": "(['a', 'b''', 'c', NULL][cluster + 1])::ENUM('unused', 'a', 'b''', 'c')",
    "ordinal": "['Disagree', 'Agree', if(j % 2, 'N/A', NULL), 'Strongly agree'][cluster + 1]",
    "float": "[0.1, 0.3, if(j % 2, 'nan'::DOUBLE, 'inf'::DOUBLE), 0.7][cluster + 1]::FLOAT",
    "adjacent doubles": "[0.3e0, nextafter(0.3e0, 1), NULL, -1e300][cluster + 1]",
    "decimal": "(cluster * 0.3 + j * 0.01)::DECIMAL(9, 2)",
    "missing code": "[1, 3, if(j % 2, 99, NULL), 5][cluster + 1]",
    "number as text": "if(cluster = 2, ['NA', NULL, 'NaN'][j % 3 + 1], (cluster * 100 + j)::VARCHAR)",
    "date": "if(cluster = 2, NULL, DATE '2024-01-01' + (cluster * 30 + j)::INT)",
    "timestamp": "TIMESTAMPTZ '2024-01-01 00:00:00+02' + to_milliseconds(cluster * 30 + j)",
    "interval": "to_hours(cluster * 30 + j)",
    "boolean": "[true, false, NULL, NULL][cluster + 1]",
    "yes or no": "['Yes', 'no', 'N/A', NULL][cluster + 1]",
}


@pytest.mark.parametrize("kind", COLUMN_EXPRESSIONS)
def test_rules_run_on_each_kind_of_column(con, kind):
    con.execute(f"""
        CREATE TABLE t AS SELECT cluster, {COLUMN_EXPRESSIONS[kind]} AS "it's ""x"" {{}}"
        FROM range(4) a(cluster), range(30) b(j)
    """)
    name = con.table("t").columns[1]
    arguments = {"missing_values": {name: [99]}} if kind == "missing code" else {}
    rules = call_function(con, "cluster_rules", columns=[name], **arguments)
    assert_rules_hold(con, rules)
    assert rules.rows.sum() == 120
    assert rules.recall.tolist() == [1] * (3 if kind in ("boolean", "yes or no") else 4)


def test_thresholds_are_round_and_all_rows_are_counted(con):
    con.execute("CREATE TABLE t AS SELECT i % 2 AS cluster, 15 * cluster + i / 6001 AS spend FROM range(40000) t(i)")
    rules = call_function(con, "cluster_rules", columns=["spend"])
    assert rules[["rule", "rows"]].to_numpy().tolist() == [['"spend" <= 7', 20000], ['"spend" > 7', 20000]]


def test_noise_lowers_precision_and_has_no_rule(con):
    create_table(con, {"cluster": [0] * 9 + [-1] + [1] * 10 + [-1] * 5, "x": [1] * 10 + [2] * 10 + [3] * 5})
    rules = call_function(con, "cluster_rules", noise=-1)
    assert rules.to_numpy().tolist() == [[0, '"x" <= 1', 10, 0.9, 1], [1, '"x" > 1 AND "x" <= 2', 10, 1, 1]]
