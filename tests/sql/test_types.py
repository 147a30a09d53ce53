"""Columns of every type, under every setting that changes how DuckDB writes Arrow, and at every magnitude."""

import duckdb
import numpy as np
import pytest
from support import build_call_sql, call_function, create_table, make_blobs

ARROW_SETTINGS = {
    "default": "SELECT 1",
    "lossless": "SET arrow_lossless_conversion = true",
    "large": "SET arrow_large_buffer_size = true",
    "views": """
        SET arrow_output_version = '1.5'; SET produce_arrow_string_view = true; SET arrow_output_list_view = true
    """,
}
INTEGERS = [f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")]
NUMBERS = [*INTEGERS, "BIGNUM", "FLOAT", "DOUBLE", "DECIMAL(4, 1)", "DECIMAL(12, 3)", "DECIMAL(38, 30)", "VARCHAR"]
# Each has three different values.
GROUPABLE = [
    "('00000000-0000-0000-0000-00000000000' || i % 3)::UUID",
    "[INTERVAL 1 MONTH, INTERVAL 30 DAY, INTERVAL 48 HOUR, INTERVAL 2 DAY, INTERVAL 1 SECOND][i % 5 + 1]",
    "(i % 3)::VARCHAR::BLOB",
    "(i % 3)::BIT",
    "(i % 3)::JSON",
    "('POINT(' || i % 3 || ' 1)')::GEOMETRY",
    "TIMESTAMPTZ '2020-01-01' + to_hours(i % 3)",
    "(i % 3)::DECIMAL(4, 1)",
    "((10::HUGEINT * 10 ** 18)::HUGEINT + i % 3)",
    "(repeat('9', 40) || i % 3)::BIGNUM",
    "'a long enough text ' || i % 3",
]
PASSED_THROUGH = [
    *GROUPABLE,
    "('01:00:00+0' || i % 3)::TIMETZ",
    "(i % 3)::UNION(a BIGINT, b VARCHAR)",
    "{'a': i % 2 = 0, 'b': [i::HUGEINT]}",
    "MAP {'a': i % 2 = 0}",
    "['a', NULL]",
    "['a', 'A', 'b'][i % 3 + 1] COLLATE NOCASE",
    "NULL",
]


@pytest.fixture(params=ARROW_SETTINGS)
def arrow_con(con, request):
    con.execute(ARROW_SETTINGS[request.param]).fetchall()
    return con


def compute_distances(con, values):
    con.execute(f"CREATE OR REPLACE TABLE t AS SELECT unnest({values}) AS v")
    return [row[2] for row in con.execute("FROM cluster_distances('t', 'manhattan', scale := 'none')").fetchall()]


def test_every_type_of_number(arrow_con):
    for sql_type in NUMBERS:
        assert compute_distances(arrow_con, f"[0, 7, NULL, 100]::{sql_type}[]") == [7, None, 100, None, 93, None], (
            sql_type
        )
    assert compute_distances(arrow_con, "[true, NULL, false]") == [None, 1, None]


def test_lists_of_every_type_of_number(arrow_con):
    for sql_type in "FLOAT[2]", "DOUBLE[]", "HUGEINT[]", "DECIMAL(4, 1)[2]", "UTINYINT[]":
        assert compute_distances(arrow_con, f"[[0, 1], NULL, [3, 5]]::{sql_type}[]") == [None, 7, None], sql_type


@pytest.mark.parametrize(
    ("sql_type", "minimum", "maximum"),
    [
        ("UBIGINT", 0, 2**64 - 1),
        ("HUGEINT", -(2**127) + 1, 2**127 - 1),
        ("UHUGEINT", 0, 2**127 - 1),
        ("BIGNUM", -(10**50), 2**200),
    ],
)
def test_extremes_of_wide_integer_types(arrow_con, sql_type, minimum, maximum):
    assert compute_distances(arrow_con, f"['{minimum}', '{maximum}']::{sql_type}[]") == [
        pytest.approx(maximum - minimum, rel=1e-15)
    ]


def test_uhugeint_overflow_is_refused(arrow_con):
    with pytest.raises(duckdb.Error, match=r"'v' holds values from 2\^127.*Cast it to DOUBLE"):
        compute_distances(arrow_con, f"['0', '{2**127}']::UHUGEINT[]")


def test_other_types_pass_through_unchanged(arrow_con):
    expressions = [*PASSED_THROUGH, *(["(i % 3)::VARIANT"] if duckdb.__version__ >= "2" else [])]
    columns = ", ".join(f"CASE WHEN i <> 4 THEN {value} END AS v{index}" for index, value in enumerate(expressions))
    arrow_con.execute(f"CREATE TEMP TABLE t AS SELECT (i % 2 * 1e3)::DOUBLE AS x, {columns} FROM range(30) r(i)")
    arrow_con.execute("CREATE VIEW result AS FROM kmedoids('t', k := 2)")
    assert arrow_con.execute("DESCRIBE result").fetchall()[4:] == arrow_con.execute("DESCRIBE t").fetchall()
    as_text = "SELECT COLUMNS('^(x|v\\d+)$')::VARCHAR FROM "
    assert arrow_con.execute(as_text + "result").fetchall() == arrow_con.execute(as_text + "t").fetchall()
    assert arrow_con.execute("SELECT count(*) FROM cluster_summary('result') WHERE size > 9").fetchall() == [(2,)]


def test_groups_and_labels_are_equal_when_sql_says_so(arrow_con):
    for value in GROUPABLE:
        arrow_con.execute(f"CREATE OR REPLACE TEMP TABLE t AS SELECT i % 7 AS x, {value} AS v FROM range(30) r(i)")
        sizes = arrow_con.execute("SELECT count(*) FROM t GROUP BY v ORDER BY 1").fetchall()
        assert arrow_con.execute("SELECT size FROM cluster_summary('t', label := 'v') ORDER BY 1").fetchall() == sizes
        fit = "SELECT count(*) FROM kmedoids('t', k := 1, partition_by := 'v') WHERE is_medoid"
        assert arrow_con.execute(fit).fetchall() == [(3,)], value


@pytest.mark.parametrize("value", ["('01:00:00+0' || i % 3)::TIMETZ", "{'a': i % 3}", "[i % 3]"])
def test_ungroupable_partition_type_is_refused(con, value):
    con.execute(f"CREATE TABLE t AS SELECT i % 7 AS x, {value} AS v FROM range(30) r(i)")
    with pytest.raises(duckdb.Error, match=r"cannot group by 'v'.*Cast it to VARCHAR"):
        call_function(con, "kmeans", partition_by=["v"])


def test_a_model_predicts_its_fit(arrow_con):
    arrow_con.execute("""
        CREATE TABLE t AS SELECT i % 2 = 0 AS flag, (i % 5)::HUGEINT AS huge, (i % 7)::DECIMAL(4, 1) AS share,
            [i % 3, i % 4] AS pair, ['north', 'south'][i % 3] AS region, (-(i % 4))::BIGNUM AS big
        FROM range(90) r(i);
        CREATE TABLE model AS FROM cluster_model('t', metric := 'gower')
    """)
    fitted = arrow_con.execute("SELECT cluster FROM kmedoids('t', metric := 'gower')").fetchall()
    assert arrow_con.execute("SELECT cluster FROM cluster_predict('t', 'model')").fetchall() == fitted


def test_passed_through_blobs_do_not_count_against_memory(connect, tmp_path):
    con = connect(config={"threads": 1, "memory_limit": "110MB", "temp_directory": str(tmp_path)})
    con.execute("CREATE VIEW t AS SELECT i % 2 AS x, repeat(md5(i::VARCHAR), 20)::BLOB AS b FROM range(200_000) r(i)")
    actual = con.execute("SELECT max(cluster), sum(octet_length(b)) FROM kmeans('t', k := 2)")
    assert actual.fetchall() == [(2, 128_000_000)]


FITS = [
    *(("kmedoids", {"metric": metric}) for metric in ("manhattan", "euclidean", "chebyshev", "cosine", "gower")),
    ("kmedoids", {"metric": "minkowski", "p": 3}),
    ("kmeans", {}),
    ("ward", {}),
    ("hclust", {"linkage": "average"}),
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("function", "arguments"), FITS, ids=str)
def test_tiny_and_huge_values_give_the_same_clusters(con, function, arguments):
    values, metric = make_blobs(60, 3, 3, spread=8), arguments.get("metric")
    create_table(con, values)
    create_table(con, values * 1e-300, "tiny")
    create_table(con, values * 1e300, "huge")
    for scale in ["auto"] if metric == "gower" else ["zscore", "range", "robust", "none"]:
        expected = call_function(con, function, scale=scale, **arguments)
        for source, factor in ("tiny", 1e-300), ("huge", 1e300):
            actual = call_function(con, function, source, scale=scale, **arguments)
            unit = factor if scale == "none" and metric != "cosine" else 1
            assert actual.cluster.tolist() == expected.cluster.tolist()
            np.testing.assert_allclose(actual.distance / unit, expected.distance, atol=1e-9)
            np.testing.assert_allclose(actual.silhouette, expected.silhouette, atol=1e-6)


@pytest.mark.parametrize("factor", [1e-300, 1e300])
def test_reports_on_tiny_and_huge_values(con, factor):
    def compute_reports(factor):
        create_table(con, make_blobs(60, 3, 3, spread=8) * factor)
        con.execute(f"CREATE OR REPLACE TABLE result AS {build_call_sql('kmeans')}")
        profile, sweep = (
            call_function(con, "cluster_profile", "result"),
            call_function(con, "cluster_sweep", method="ward", scale="none"),
        )
        in_units = profile[["mean", "sd", "overall_sd", "median"]] / factor
        return in_units, profile[["standardized_mean", "eta_squared"]], sweep[["cost_reduction", "is_elbow"]]

    for actual, expected in zip(compute_reports(factor), compute_reports(1)):
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=1e-9)
