"""cluster_crosstab against SciPy, and with weights against R's survey package."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import call_function, create_table

pytestmark = pytest.mark.numerical


@pytest.fixture
def respondents():
    rng, row_count = np.random.default_rng(0), 400
    labels = rng.choice(3, row_count, p=[0.6, 0.35, 0.05])
    return pd.DataFrame(
        {
            "segment": np.array(["b", "a", "c"])[labels],
            "age": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(40 + 4 * labels, 5 + 3 * labels)),
            "region": np.where(rng.random(row_count) < 0.3 * labels, "North", rng.choice(["East", "West"], row_count)),
            "is_member": rng.random(row_count) < 0.1 + 0.05 * labels,
        }
    )


def get_values(frame, variable, level):
    return (
        frame[variable].dropna() if pd.isna(level) else 1.0 * (frame[variable].astype(str).str.lower() == level.lower())
    )


def compute_p_value(first, second, level):
    if pd.isna(level):
        return stats.ttest_ind(first, second, equal_var=False).pvalue
    table = [[sample.sum(), len(sample) - sample.sum()] for sample in (first, second)]
    if stats.contingency.expected_freq(table).min() < 5:
        return stats.fisher_exact(table).pvalue
    return stats.chi2_contingency(table, correction=False).pvalue


def test_unweighted_columns_match_scipy(con, respondents):
    create_table(con, respondents)
    result = call_function(con, "cluster_crosstab", label="segment")
    assert result.variable.tolist() == ["age", "region", "region", "region", "is_member"] * 3
    pair_p_values = {}
    for row in result.itertuples():
        values = get_values(respondents, row.variable, row.level)
        segments = respondents.segment[values.index]
        own, others = values[segments == row.cluster], values[segments != row.cluster]
        assert (row.value, row.overall, row.index, row.effective_rows) == pytest.approx(
            (own.mean(), values.mean(), 100 * own.mean() / values.mean(), len(own))
        )
        assert row.rows == (len(own) if pd.isna(row.level) else own.sum())
        assert row.effect_size == pytest.approx(stats.pearsonr(segments == row.cluster, values).statistic)
        assert row.p_value == pytest.approx(compute_p_value(own, others, row.level), rel=1e-8, abs=0)
        for segment, other in values.groupby(segments):
            if own.mean() > other.mean():
                pair_p_values[row.Index, segment] = compute_p_value(own, other, row.level)
    np.testing.assert_allclose(result.p_adjusted, stats.false_discovery_control(result.p_value))
    adjusted = stats.false_discovery_control(list(pair_p_values.values()))
    expected_pairs = [pair for pair, p_value in zip(pair_p_values, adjusted) if p_value < 0.05]
    assert 3 < len(expected_pairs) < len(pair_p_values) == 15
    assert [(index, segment) for index, lower in result.higher_than.items() for segment in lower] == expected_pairs

    associations = result.groupby("variable").association.first()
    ages = respondents.dropna().groupby("segment").age
    f_ratio = stats.f_oneway(*(group for _, group in ages)).statistic
    assert associations["age"] ** 2 == pytest.approx((f_ratio - 1) / (f_ratio + (ages.count().sum() - 3) / 2))
    cramers_v = stats.contingency.association(pd.crosstab(respondents.segment, respondents.region))
    assert associations["region"] ** 2 == pytest.approx((cramers_v**2 - 2 / 399) / (1 - 2 / 399))


def test_weighted_tests_match_r_survey(con):
    """Expected values are from svymean, svyttest and svychisq of survey 4.1.1, under svydesign(~1, weights = ~w)."""
    con.execute("""
        CREATE TABLE t AS SELECT i % 3 + 1 AS cluster, 0.3 + i * i % 13 / 5 + 1.5 * (i % 7 = 0)::INT AS w,
            (i * 37 % 23 + 1.2 * (cluster = 1)::INT + 4 * (i % 7 = 0)::INT)::DOUBLE AS x,
            i % 7 = 0 OR i * 11 % 17 < 2 + cluster AS flag
        FROM range(600) t(i)
    """)
    result = call_function(con, "cluster_crosstab", weight="w")
    means, shares = result[result.variable == "x"], result[result.variable == "flag"]
    np.testing.assert_allclose(means.value, [13.30143233, 11.86027477, 11.98248687], rtol=1e-8)
    np.testing.assert_allclose(shares.value, [0.3773750365, 0.4334989769, 0.4573847052], rtol=1e-8)
    # The small-sample corrections differ. The statistic of svychisq has the factor (n - 1) / n.
    np.testing.assert_allclose(means.p_value, [0.04837896249, 0.2588644496, 0.3853970995], atol=2e-3)
    statistics = stats.chi2.isf(shares.p_value, 1) * 599 / 600
    np.testing.assert_allclose(statistics, [1.754395567, 0.1003305323, 1.062214109], rtol=1e-7)
    kish_sizes = con.sql("SELECT sum(w) ** 2 / sum(w * w) AS n FROM t GROUP BY cluster ORDER BY cluster").df().n
    np.testing.assert_allclose(means.effective_rows, kish_sizes)


def test_unrelated_columns_are_significant_at_the_nominal_rate(con):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(300, 150))).add_prefix("x")
    frame = frame.join(pd.DataFrame(rng.random((300, 150)) < 0.4).add_prefix("flag"))
    create_table(con, frame.assign(cluster=np.arange(300) % 4, w=rng.lognormal(0, 0.7, 300)))
    result = call_function(con, "cluster_crosstab", weight="w", columns=list(frame))
    assert (result.p_value < 0.05).groupby(result.level.isna()).mean().between(0.025, 0.08).tolist() == [True, True]
    assert not result.higher_than.map(len).any()


def test_basis_columns_get_no_tests(con, respondents):
    create_table(con, respondents.dropna())
    con.execute("CREATE TABLE m AS FROM cluster_model('t', columns := ['age'], k := 2)")
    for call in "kmedoids('t', columns := ['age'], k := 2)", "cluster_predict('t', 'm')":
        con.execute(f"CREATE OR REPLACE TABLE result AS FROM {call}")
        with pytest.raises(duckdb.Error, match=r"circular.*basis := \[\.\.\.\]"):
            call_function(con, "cluster_crosstab", "result")
    result = call_function(con, "cluster_crosstab", "result", basis=["A*"])
    for flags in result.is_basis, result.p_value.isna(), result.p_adjusted.isna(), result.higher_than.isna():
        assert flags.tolist() == (result.variable == "age").tolist()
    pd.testing.assert_frame_equal(call_function(con, "cluster_crosstab", "result", model="m"), result)
    with pytest.raises(duckdb.Error, match="basis names 'agee', which is no column"):
        call_function(con, "cluster_crosstab", "result", basis=["agee"])


def test_degenerate_cells(con):
    con.execute("""
        CREATE TABLE t AS FROM (VALUES (1, 0.1, -1, 1.7e12, NULL), (1, 0.1, -2, 1.7e12 + 1, NULL),
            (2, 0.7, 3, 1.7e12 + 2, 1), (2, 0.7, 4, 1.7e12 + 4, 2), (3, NULL, 9, NULL, 4)
        ) t(cluster, separated, signed, large, sparse)
    """)
    result = call_function(con, "cluster_crosstab", columns=["separated", "signed", "large", "sparse"])
    result = result.set_index(["variable", "cluster"])
    assert result.p_value["separated", 1] == 0
    assert result.p_value["large", 1] == pytest.approx(stats.ttest_ind([0, 1], [2, 4], equal_var=False).pvalue)
    assert result["index"]["signed"].isna().all()
    assert np.isnan([result.p_value["signed", 3], result.value["sparse", 1], result.p_value["sparse", 1]]).all()
