-- Like job.sql, but DuckDB keeps no row, and the job does not learn the source order.
${open},
__cluster_input AS MATERIALIZED (
    SELECT count(*) AS row_count, CASE WHEN false THEN any_value(b.source_row) END AS null_row, NULL::BIGINT[] AS first_row_ids
    FROM (
        SELECT __cluster_job_id AS job_id, __cluster_source_row AS source_row, ${sent_columns} AS batch
        FROM (
            SELECT true AS __cluster_placeholder, (SELECT j.job_ids[1] FROM __cluster_job j) AS __cluster_job_id,
                struct_pack(*COLUMNS(*)) AS __cluster_source_row, *
            FROM ${table}
        )
    ) b
    WHERE coalesce(__cluster_feed_batch(b.job_id, b.batch, hash(union_value(u := b.batch))), error(__cluster_get_error(b.job_id))) >= 0
),
${poll}
FROM ${result_table}
