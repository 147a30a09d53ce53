${job}, ${indexed_result}
SELECT COLUMNS(lambda __column: "key" IS NOT NULL OR __column NOT IN ('left_key', 'right_key'))
FROM (
    SELECT r.* EXCLUDE (partition_row, left_row, right_row, result_index), a.value AS left_key, b.value AS right_key,
        p.* EXCLUDE (__cluster_row_id)
    FROM __cluster_result r
    JOIN ${columns_named partition_by} p ON p.__cluster_row_id = r.partition_row
    LEFT JOIN (FROM ${column_value key} WHERE "key" IS NOT NULL) a ON a.row_id = r.left_row
    LEFT JOIN (FROM ${column_value key} WHERE "key" IS NOT NULL) b ON b.row_id = r.right_row
    ORDER BY r.result_index ASC
)
