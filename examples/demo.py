"""Segments the example survey, and prints each segment's size and medoid."""

from survey import QUESTIONS, create_survey

import duckdb_cluster

connection = duckdb_cluster.connect()
create_survey(connection)
connection.execute("CREATE TABLE segments AS FROM kmedoids('survey', k := 3, metric := 'manhattan')").fetchall()

print("Segment sizes and medoids")
connection.sql("""
    SELECT cluster, count(*) AS respondents, round(avg(silhouette), 2) AS silhouette,
        any_value(respondent_id) FILTER (is_medoid) AS medoid_respondent
    FROM segments GROUP BY cluster ORDER BY cluster
""").show()

print("The medoids' answers, from 1 (disagree) to 5 (agree)")
connection.sql(f"""
    PIVOT (UNPIVOT (SELECT cluster, {", ".join(QUESTIONS)} FROM segments WHERE is_medoid)
        ON * EXCLUDE (cluster) INTO NAME question VALUE answer)
    ON 'cluster ' || cluster USING any_value(answer) ORDER BY 2 DESC, 3 DESC, 4 DESC, 1
""").show()
