WITH ${open_model}
SELECT CASE WHEN error(e.result.error) IS NULL THEN e.result.sql END AS sql
FROM (SELECT __cluster_model_sql(m.model) AS result FROM __cluster_model m) e
