-- The handler's rows in its order, each with its partition's columns.
${job}, ${indexed_result}
SELECT r.* EXCLUDE (partition_row, result_index), p.* EXCLUDE (__cluster_row_id)
FROM __cluster_result r
JOIN ${columns_named partition_by} p ON p.__cluster_row_id = r.partition_row
ORDER BY r.result_index ASC
