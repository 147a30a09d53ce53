-- Keys and partitions are looked up in lists. A join would lose the pairs' order, and sorting them is slow.
${job},
__cluster_lookup AS (
    SELECT list(k.value ORDER BY n.position ASC) AS key_values, list(p.partition_values ORDER BY n.position ASC) AS partition_values
    FROM (
        SELECT s.__cluster_row_id AS row_id, __cluster_get_position(f.job_ids[1], s.__cluster_row_id) AS position
        FROM __cluster_rows s, __cluster_finished f
    ) n
    JOIN ${column_value key} k ON k.row_id = n.row_id
    JOIN (SELECT struct_pack(*COLUMNS(*)) AS partition_values FROM ${columns_named partition_by}) p
        ON p.partition_values.__cluster_row_id = n.row_id
)
SELECT COLUMNS(lambda __column: __column <> '__cluster_row_id' AND ("key" IS NOT NULL OR __column NOT IN ('key_a', 'key_b')))
FROM (
    SELECT r.*, l.key_values[r.row_a] AS key_a, l.key_values[r.row_b] AS key_b, unnest(l.partition_values[r.row_a])
    FROM ${result_table} r, __cluster_lookup l
)
