"""The aggregates that compare two labelings."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import create_table

AGGREGATES = "rand_index(a, b), adjusted_rand_index(a, b), normalized_mutual_info(a, b)"


def approximate_scores(a, b):
    scores = metrics.rand_score, metrics.adjusted_rand_score, metrics.normalized_mutual_info_score
    return pytest.approx([score(a, b) for score in scores], abs=1e-12)


def test_against_scikit_learn_under_group_by(con):
    rng = np.random.default_rng(0)
    a, parts = rng.integers(4, size=3000), rng.geometric(0.05, size=3000)
    frame = pd.DataFrame({"a": a, "b": np.where(rng.random(3000) < 0.6, a, rng.integers(6, size=3000)), "part": parts})
    create_table(con, frame)
    actual = con.execute(f"SELECT {AGGREGATES} FROM t GROUP BY part ORDER BY part").fetchall()
    assert [list(row) for row in actual] == [approximate_scores(rows.a, rows.b) for _, rows in frame.groupby("part")]


@pytest.mark.parametrize(
    ("a", "b"),
    [([1], [2]), ([1, 1], [2, 2]), ([1, 2, 3], [4, 5, 6]), ([1, 1, 1], [1, 2, 3]), ([1, 1, 2, 2], [1, 2, 1, 2])],
)
def test_degenerate_labelings(con, a, b):
    create_table(con, {"a": a, "b": b})
    assert list(con.execute(f"SELECT {AGGREGATES} FROM t").fetchone()) == approximate_scores(a, b)


def test_pair_counts_beyond_64_bits(con):
    actual = con.execute("SELECT adjusted_rand_index(i % 2, i % 4) FROM range(120000) t(i)").fetchone()[0]
    assert actual == pytest.approx(0.49999374987, abs=1e-11)


def test_unlabeled_rows_are_excluded(con):
    con.execute(
        "CREATE TABLE t AS FROM (VALUES (1, 'x'), (1, 'x'), (2, 'x'), (2, 'y'), (NULL, 'y'), (3, NULL)) v(a, b)"
    )
    assert list(con.execute(f"SELECT {AGGREGATES} FROM t").fetchone()) == approximate_scores([1, 1, 2, 2], list("xxxy"))
    assert con.execute(f"SELECT {AGGREGATES} FROM t WHERE a IS NULL").fetchone() == (None, None, None)
    assert con.execute(f"SELECT {AGGREGATES} FROM t WHERE false").fetchone() == (None, None, None)


@pytest.mark.parametrize(
    "labels",
    [
        "[0.0::DOUBLE, '-0.0', 'nan', 'nan']",
        "[[1], [1], [1, NULL], [1, NULL]]",
        "[{'x': NULL}, {'x': NULL}, {'x': 1}, {'x': 1}]",
        "['a', 'a', 'b', 'b']::ENUM('b', 'a')[]",
        "[true, true, false, false]",
    ],
)
def test_labels_follow_sql_equality(con, labels):
    con.execute(f"CREATE TABLE t AS SELECT unnest({labels}) AS b, unnest([1, 1, 2, 2]) AS a")
    assert con.execute(f"SELECT {AGGREGATES}, adjusted_rand_index(b, a) FROM t").fetchone() == (1, 1, 1, 1)
