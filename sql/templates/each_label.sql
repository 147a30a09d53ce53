-- The handler's rows by partition and label, each with its label as `cluster` and with its partition's columns.
${job}, ${indexed_result}
SELECT l.value AS cluster, r.* EXCLUDE (partition_index, label_row, result_index), p.* EXCLUDE (__cluster_row_id)
FROM __cluster_result r
JOIN ${column_value label} l ON l.row_id = r.label_row
JOIN ${columns_named partition_by} p ON p.__cluster_row_id = r.label_row
ORDER BY r.partition_index ASC, l.value ASC NULLS LAST, r.result_index ASC
