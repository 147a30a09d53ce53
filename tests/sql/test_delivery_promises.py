"""What cluster_crosstab, cluster_rules and cluster_typing have in common."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from support import call_function, create_table

pytestmark = [
    pytest.mark.numerical,
    pytest.mark.parametrize("function", ["cluster_crosstab", "cluster_rules", "cluster_typing"]),
]


def make_labeled_rows(row_count):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=row_count)
    return pd.DataFrame(
        {
            "cluster": labels,
            "rating": np.where(rng.random(row_count) < 0.1, np.nan, labels + rng.integers(1, 4, row_count)),
            "spend": rng.normal(labels).round(1),
            "plan": np.where(rng.random(row_count) < 0.3 * labels, "pro", "free"),
            "w": rng.uniform(0.5, 2, row_count),
        }
    )


def read_sorted_rows(con, function):
    return con.execute(f"FROM {function}('t', weight := 'w') ORDER BY ALL").fetchall()


def test_row_order_column_order_and_threads_change_nothing(con, function):
    frame = make_labeled_rows(35_000)  # more than the samples
    create_table(con, frame)
    con.execute("SET threads = 1")
    expected = read_sorted_rows(con, function)
    create_table(con, frame.sample(frac=1, random_state=0).iloc[:, ::-1])
    con.execute("SET threads = 4")
    assert read_sorted_rows(con, function) == expected != []


def test_noise_and_zero_weights_are_left_out(con, function):
    frame = make_labeled_rows(300)
    create_table(con, frame)
    expected = call_function(con, function, weight="w")
    extra_rows = frame[:50].assign(cluster=None if function == "cluster_rules" else -1), frame[50:90].assign(w=0)
    create_table(con, pd.concat([frame, *extra_rows]).astype({"cluster": "Int64"}))
    actual = call_function(con, function, weight="w", noise=-1)
    pd.testing.assert_frame_equal(*(table.iloc[:, :4] for table in (actual, expected)), check_dtype=False)


def test_partitions_equal_separate_calls(con, function):
    frame = make_labeled_rows(400).assign(wave=np.arange(400) % 2)
    create_table(con, frame)
    result = call_function(con, function, weight="w", partition_by="wave")
    result = result[result.wave == 1] if "wave" in result else result[result.partition_values.str[0] == "1"]
    create_table(con, frame[frame.wave == 1].drop(columns="wave"))
    expected = call_function(con, function, weight="w")
    compared = expected.columns.intersection(
        ["cluster", "value", "p_adjusted", "rule", "recall", "coefficient", "accuracy"]
    )
    pd.testing.assert_frame_equal(result[compared].reset_index(drop=True), expected[compared])


def test_empty_source_single_cluster_and_too_many_labels(con, function):
    frame = make_labeled_rows(300)
    create_table(con, frame.assign(cluster=7))
    assert set(call_function(con, function).cluster) == {7}
    con.execute("DELETE FROM t")
    assert call_function(con, function).empty
    create_table(con, frame.assign(cluster=np.arange(300) % 101))
    with pytest.raises(duckdb.Error, match="101 different labels, and the limit is 100"):
        call_function(con, function)
