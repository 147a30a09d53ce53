"""The macros run under the caller's settings, none of which may change an answer."""

import pytest
from survey import make_survey

from duckdb_cluster.sql.catalog import FUNCTIONS

SETTINGS = [
    "default_order = 'DESC'",
    "default_null_order = 'NULLS_FIRST'",
    "default_collation = 'nocase'",
    "integer_division = true",
    "ieee_floating_point_ops = false",
    "preserve_identifier_case = false",
    "scalar_subquery_error_on_multiple_rows = false",
    "arrow_lossless_conversion = true",
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)
def test_each_example_gives_the_same_rows(con, function):
    con.execute("SET threads = 1")
    con.from_arrow(make_survey(60)).create("survey")
    con.execute("CREATE TABLE segments AS FROM kmedoids('survey')")

    def run_example(setting):
        rows = con.execute(f"SET {setting}; {function.example}").fetchall()
        con.execute(f"RESET {setting.split()[0]}")
        return repr(rows)

    expected = repr(con.execute(function.example).fetchall())
    assert [setting for setting in SETTINGS if run_example(setting) != expected] == []
