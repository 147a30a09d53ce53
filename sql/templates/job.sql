-- Reads the source once, on all threads, and runs the handler. Defines __cluster_rows, which has the source's columns and
-- the id under which the job stored each row, and __cluster_finished, which has the job's id once it has succeeded.
--
-- A list column on the source's side keeps the source order through the joins with the job. A join holds back small
-- batches unless it has one. And DuckDB buffers the smaller side in any order, so the job's side must be the narrower one
-- where both are estimated at one row, as an Arrow stream or an unnested list is.
WITH RECURSIVE ${open},
__cluster_rows AS MATERIALIZED (
    WITH ${source}
    -- The union hides collations from hash, so that rows which differ only in case have different hashes.
    SELECT coalesce(
            __cluster_feed_batch(__cluster_job_ids[1], __cluster_batch, hash(union_value(u := __cluster_hash))),
            error(__cluster_get_error(__cluster_job_ids[1]))
        ) AS __cluster_row_id,
        * EXCLUDE (__cluster_job_ids, __cluster_batch, __cluster_hash)
    FROM (
        SELECT ${sent_columns} AS __cluster_batch,
            -- Without the weight, so that a common factor on it changes nothing.
            struct_pack(*COLUMNS(lambda __column: lower(__column) NOT IN (
                '__cluster_job_ids', '__cluster_position', coalesce(lower("weight"::VARCHAR), '')
            ))) AS __cluster_hash,
            * EXCLUDE (__cluster_placeholder)
        FROM (
            SELECT [j.job_id + s.__cluster_list[1]] AS __cluster_job_ids, s.* EXCLUDE (__cluster_list)
            FROM (SELECT [__cluster_placeholder] AS __cluster_list, * FROM __cluster_source) s,
                (SELECT e.job_ids[1] AS job_id FROM __cluster_job e) j
        )
    )
),
-- The first row of each batch, in source order, tells the job the position of every row.
__cluster_input AS (
    SELECT count(*) AS row_count, CASE WHEN false THEN any_value(struct_pack(*COLUMNS(* EXCLUDE (__cluster_row_id, __cluster_position)))) END AS null_row,
        list(s.__cluster_row_id ORDER BY s.__cluster_position ASC) FILTER (s.__cluster_row_id & ${offset_mask} = 0) AS first_row_ids
    FROM ${numbered_rows __cluster_rows} s
),
${poll}
