${job}, ${indexed_result},
__cluster_medoids AS (
    SELECT COLUMNS(lambda __column: __column = '__cluster_row_id' OR (
        NOT list_contains(
            list_concat(['cluster', 'is_medoid', 'distance', 'silhouette', 'row_weight'], ${names label}, ${names partition_by}),
            lower(__column))
        AND __cluster_is_sent(__column, ${request features})))
    FROM __cluster_rows
    WHERE __cluster_row_id IN (SELECT r.medoid_row FROM __cluster_result r)
)
SELECT l.value AS cluster, r.* EXCLUDE (partition_index, label_row, medoid_row, result_index),
    p.* EXCLUDE (__cluster_row_id), m.* EXCLUDE (__cluster_row_id)
FROM __cluster_result r
JOIN ${column_value label} l ON l.row_id = r.label_row
JOIN ${columns_named partition_by} p ON p.__cluster_row_id = r.label_row
LEFT JOIN __cluster_medoids m ON m.__cluster_row_id = r.medoid_row
ORDER BY r.partition_index ASC, l.value ASC NULLS LAST
