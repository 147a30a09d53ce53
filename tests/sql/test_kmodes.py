import itertools

import numpy as np
import pandas as pd
import pytest
from support import call_function, create_table

pytestmark = pytest.mark.numerical


def make_categories(row_count, column_count, cluster_count, seed=0):
    rng = np.random.default_rng(seed)
    true_modes = rng.integers(4, size=(cluster_count, column_count))[rng.integers(cluster_count, size=row_count)]
    codes = np.where(rng.random(true_modes.shape) < 0.6, true_modes, rng.integers(4, size=true_modes.shape))
    return pd.DataFrame(np.array(["red", "green", "blue", "gray"])[codes]).add_prefix("c")


@pytest.mark.parametrize("row_count", [300, 20_000])
def test_rows_are_assigned_to_the_nearest_mode(con, row_count):
    create_table(con, table := make_categories(row_count, 9, 4))
    result = call_function(con, "kmodes", k=4)
    modes = table.groupby(result.cluster).agg(lambda column: column.mode().min()).to_numpy()
    distances = (table.to_numpy()[:, None] != modes).mean(axis=2)
    np.testing.assert_allclose(result.distance, distances.min(axis=1))
    np.testing.assert_allclose(result.distance, distances[np.arange(row_count), result.cluster - 1])


def test_a_small_table_reaches_the_global_optimum(con):
    create_table(con, table := make_categories(60, 3, 2))
    modes = np.array(list(itertools.product(*(table[name].unique() for name in table))))
    costs = (modes[:, None] != table.to_numpy(str)).mean(axis=2)
    min_cost = np.minimum(costs[:, None], costs).sum(axis=2).min()
    assert call_function(con, "kmodes", k=2).distance.sum() == pytest.approx(min_cost)


def test_numbers_are_categories_unless_they_have_many_values(con):
    create_table(
        con,
        make_categories(200, 2, 2).assign(
            code=[1, 2, 100, 1] * 50, income=np.linspace(0.5, 9, 200), flag=[True, False] * 100
        ),
    )
    features = call_function(con, "cluster_features", method="kmodes")
    assert features.query("used").column_name.tolist() == ["c0", "c1", "code", "flag"]
    result = call_function(con, "kmodes")
    assert {0, 0.25} <= set(result.distance) <= {0, 0.25, 0.5, 0.75, 1}
    con.execute("UPDATE t SET code = 3 WHERE code = 100").fetchall()
    assert call_function(con, "kmodes").distance.sum() == result.distance.sum()


def test_a_mostly_null_continuous_column_is_not_selected(con):
    create_table(
        con, make_categories(60, 2, 2).assign(share=np.where(np.arange(60) < 20, np.linspace(0.5, 9, 60), np.nan))
    )
    assert call_function(con, "cluster_features", method="kmodes").used.tolist() == [True, True, False]
