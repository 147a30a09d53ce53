-- Like each_label.sql. higher_than arrives as positions among the rows of the same variable and level.
${job}, ${indexed_result}
SELECT l.value AS cluster, r.* EXCLUDE (partition_index, label_row, result_index, higher_than, item_index),
    CASE WHEN NOT r.is_basis THEN list_sort(list_select(list(l.value) OVER (
        PARTITION BY r.partition_index, r.item_index ORDER BY r.result_index ASC
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    ), coalesce(r.higher_than, [])), 'ASC') END AS higher_than,
    p.* EXCLUDE (__cluster_row_id)
FROM __cluster_result r
JOIN ${column_value label} l ON l.row_id = r.label_row
JOIN ${columns_named partition_by} p ON p.__cluster_row_id = r.label_row
ORDER BY r.partition_index ASC, l.value ASC NULLS LAST, r.result_index ASC
