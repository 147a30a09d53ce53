-- Each source row with the struct of its results, which the job looks up by the row's id. job.sql explains the join.
-- The LIMIT caps the job's estimate at one row. An aggregate would raise it above the source's 0 in a POSITIONAL JOIN.
(SELECT __cluster_take_${handler}(f.job_id, s.__cluster_list[1]) AS __cluster_results, s.* EXCLUDE (__cluster_list)
 FROM (SELECT [__cluster_row_id] AS __cluster_list, * FROM __cluster_rows) s,
    (SELECT e.job_ids[1] AS job_id FROM __cluster_finished e LIMIT 1) f)
