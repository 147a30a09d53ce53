-- As each_partition.sql. The handler's `sql` holds only the named arguments, since it does not know the source's name.
${job}, ${indexed_result}
SELECT r.* EXCLUDE (partition_row, result_index)
        REPLACE (concat('FROM ', r.method, '(''', replace($name::VARCHAR, '''', ''''''), '''', r.sql, ')') AS sql),
    p.* EXCLUDE (__cluster_row_id)
FROM __cluster_result r
JOIN ${columns_named partition_by} p ON p.__cluster_row_id = r.partition_row
ORDER BY r.result_index ASC
