-- Each poll waits only briefly, because DuckDB notices an interrupt only between UDF calls.
__cluster_polls(job_id, is_finished) AS (
    SELECT j.job_ids[1], __cluster_start_job(j.job_ids[1], i.row_count, i.row_type, i.collations, i.first_row_ids)
    FROM __cluster_job j, ${collations} i
    UNION ALL
    SELECT p.job_id, __cluster_poll_job(p.job_id) FROM __cluster_polls p WHERE NOT p.is_finished
),
-- error(NULL) is NULL.
__cluster_finished AS MATERIALIZED (
    SELECT [p.job_id] AS job_ids FROM __cluster_polls p
    WHERE CASE WHEN p.is_finished THEN error(__cluster_get_error(p.job_id)) IS NULL END
)
