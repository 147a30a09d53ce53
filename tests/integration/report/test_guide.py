"""The guide's statements about the example survey match the results of its queries."""

from survey import create_survey
from test_docs import ROOT, read_sql_blocks


def test_guide_figures_match_its_queries(con):
    create_survey(con)
    for block in read_sql_blocks(ROOT / "docs" / "guide.md"):
        con.execute(block).fetchall()
    best = con.execute("SELECT k, structure, stability > 0.95 FROM cluster_candidates('survey') WHERE is_best")
    assert best.fetchall() == [(3, "natural", True)]
    con.execute("CREATE TABLE crosstab AS FROM cluster_crosstab('segments', model := 'model')")
    highest = con.execute("""SELECT variable, max_by(cluster, value) FROM crosstab
        WHERE variable IN ('waits_for_sales', 'checks_materials', 'follows_trends') GROUP BY variable""").fetchall()
    assert dict(highest) == {"waits_for_sales": 1, "checks_materials": 2, "follows_trends": 3}
    assert con.execute("SELECT min(p_adjusted) FROM crosstab").fetchone()[0] > 0.05
    assert con.execute("SELECT max(psi) FROM cluster_drift('next_wave', 'model')").fetchone()[0] < 0.1
