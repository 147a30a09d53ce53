"""cluster_typing: its accuracy against stepwise discriminant analysis, and its model."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SequentialFeatureSelector
from support import BFI_ITEMS, call_function, create_table, load_dataset

pytestmark = pytest.mark.numerical


def test_is_as_accurate_as_stepwise_discriminant_analysis(con):
    create_table(con, load_dataset("psych/bfi")[BFI_ITEMS].dropna())
    labeled = call_function(con, "kmeans", k=4)[["cluster", *BFI_ITEMS]]
    training, holdout = labeled[::2], labeled[1::2]
    create_table(con, training)
    create_table(con, holdout[BFI_ITEMS], "holdout")
    con.execute("CREATE TABLE typing AS FROM cluster_typing('t')")
    predicted = con.sql("FROM cluster_predict('holdout', 'typing')").df().cluster
    accuracy = np.mean(predicted.to_numpy() == holdout.cluster)

    values, classifier = training[BFI_ITEMS].to_numpy(), LinearDiscriminantAnalysis()
    selector = SequentialFeatureSelector(classifier, n_features_to_select=8, cv=2).fit(values, training.cluster)
    classifier.fit(selector.transform(values), training.cluster)
    assert accuracy >= classifier.score(selector.transform(holdout[BFI_ITEMS].to_numpy()), holdout.cluster)

    model = con.table("typing").df()
    assert model.accuracy[0] == pytest.approx(accuracy, abs=0.04)
    cluster_accuracies = model.groupby("cluster").cluster_accuracy.first()
    assert np.average(cluster_accuracies, weights=training.groupby("cluster").size()) == pytest.approx(
        model.accuracy[0], abs=1e-5
    )
    by_question = model.groupby("question").question_accuracy.first()
    assert by_question[1] < by_question[4] < by_question[8] == model.accuracy[0]
    scores = json.loads(model.scores[0])
    assert scores["question_accuracies"] == by_question.tolist()
    assert scores["cluster_accuracies"][-1] == cluster_accuracies.tolist()


def test_selection_inside_the_folds_finds_no_accuracy_in_noise(con):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 200))).add_prefix("x")
    create_table(con, frame.assign(label=np.arange(60) % 2))
    con.execute("CREATE TABLE typing AS FROM cluster_typing('t', label := 'label')")
    training_accuracy, accuracy = con.execute("""
        SELECT avg((cluster = label)::INT), (SELECT max(accuracy) FROM typing) FROM cluster_predict('t', 'typing')
    """).fetchall()[0]
    assert accuracy < 0.65 < 0.85 < training_accuracy


def test_coefficients_and_sql_reproduce_predictions(con):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    frame = pd.DataFrame(
        {
            "income": np.where(rng.random(600) < 0.05, np.nan, rng.normal(50_000 + 9000 * labels, 8000)),
            "it's": np.where(rng.random(600) < 0.6, np.array(["O'Neill", "West", "East"])[labels], "North"),
            "is_member": rng.random(600) < 0.2 + 0.6 * (labels == 1),
            "unrelated": rng.normal(size=600),
        }
    )
    create_table(con, frame.assign(segment=np.array(["low", "mid", "high"])[labels]))
    con.execute("CREATE TABLE typing AS FROM cluster_typing('t', label := 'segment', questions := 3)")
    assert con.sql("SELECT cluster, name FROM cluster_names('typing')").fetchall() == [
        (1, "high"),
        (2, "low"),
        (3, "mid"),
    ]
    frame.loc[:20, "it's"], frame.loc[21:40, "it's"] = "Unseen", None
    frame.loc[21:40, "income"] = 60_000
    create_table(con, frame.drop(columns="unrelated"), "new")
    con.execute("INSERT INTO new VALUES (NULL, NULL, true)")
    predicted = con.sql("FROM cluster_predict('new', 'typing', probabilities := true)").df()

    scores = np.zeros((600, 3))
    for row in con.table("typing").df().itertuples():
        if row.kind == "category":
            terms = (
                frame[row.feature].fillna(row.fill_level).map(dict(zip(row.scored_levels, row.level_scores))).fillna(0)
            )
        else:
            terms = row.coefficient * frame[row.feature].astype(float).fillna(row.fill)
        scores[:, row.cluster - 1] += terms + row.intercept * (row.question == 1)
    np.testing.assert_array_equal(predicted.cluster[:600], scores.argmax(axis=1) + 1)
    np.testing.assert_allclose(predicted.probability[:600], np.exp(scores).max(axis=1) / np.exp(scores).sum(axis=1))
    assert pd.isna(predicted.cluster[600])
    (expression,) = con.execute("FROM cluster_model_sql('typing')").fetchall()[0]
    pd.testing.assert_series_equal(con.sql(f"SELECT {expression} AS cluster FROM new").df().cluster, predicted.cluster)

    with pytest.raises(duckdb.Error, match="cannot be refitted"):
        con.execute("FROM cluster_refit('t', 'typing')").fetchall()
    con.execute("CREATE TABLE merged AS FROM cluster_merge('typing', [1, 3])")
    merged = con.sql("FROM cluster_predict('new', 'merged')").df()
    pd.testing.assert_series_equal(merged.cluster, predicted.cluster.replace(3, 1))
    assert con.execute("SELECT count(scores) FROM merged").fetchall()[0] == (0,)


def test_each_partition_selects_its_own_questions(con):
    con.execute("""
        CREATE TABLE t AS SELECT i % 2 AS wave, i % 7 AS a, i % 5 AS b, 10 * (if(wave, a, b) > 2)::INT AS label
        FROM range(280) t(i);
        CREATE TABLE typing AS FROM cluster_typing('t', label := 'label', partition_by := 'wave', questions := 1)
    """)
    questions = con.sql("SELECT DISTINCT partition_values[1], feature FROM typing WHERE question = 1 ORDER BY ALL")
    assert questions.fetchall() == [("0", "b"), ("1", "a")]
    assert con.execute("SELECT bool_and(cluster = label) FROM cluster_predict('t', 'typing')").fetchall()[0] == (True,)


def test_weights_decide_between_conflicting_labels(con):
    con.execute("""
        CREATE TABLE t AS SELECT i % 2 AS x, i // 2 % 2 AS label, if(x = label, 1, 9) AS w FROM range(30000) t(i);
        CREATE TABLE typing AS FROM cluster_typing('t', label := 'label', weight := 'w')
    """)
    assert con.execute("SELECT bool_and(cluster <> x) FROM cluster_predict('t', 'typing')").fetchall()[0] == (True,)
    assert con.execute("SELECT max(accuracy) FROM typing").fetchall()[0][0] == pytest.approx(0.9, abs=0.01)
