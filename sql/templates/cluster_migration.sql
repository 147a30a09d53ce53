WITH __cluster_keys AS (
    SELECT __cluster_partition, any_value(from_cluster) AS from_cluster, any_value(to_cluster) AS to_cluster,
        count(in_before) AS before_count, count(in_after) AS after_count,
        coalesce(any_value(__cluster_weight) FILTER (in_before), any_value(__cluster_weight)) AS __cluster_key_weight
    FROM (
        SELECT *, __cluster_label AS from_cluster, true AS in_before FROM (${migration_rows before})
        UNION ALL BY NAME
        SELECT *, __cluster_label AS to_cluster, true AS in_after FROM (${migration_rows after})
    )
    GROUP BY __cluster_partition, __cluster_key
    HAVING error('cluster_migration: ' || CASE
        WHEN greatest(before_count, after_count) > 1 THEN concat(
            'key must be unique, and ', if(before_count > 1, "before", "after"), ' has several rows with ', __cluster_key)
        WHEN NOT bool_and(coalesce(__cluster_weight >= 0 AND isfinite(__cluster_weight), false))
            THEN concat('weight needs numbers of 0 or more, and is not one for ', __cluster_key)
    END) IS NULL
),
-- A sum of sorted weights does not depend on the row order.
__cluster_pairs AS (
    SELECT __cluster_partition, from_cluster, to_cluster, CASE
            WHEN before_count = 0 THEN 'arrived' WHEN after_count = 0 THEN 'departed'
            WHEN from_cluster IS NULL OR to_cluster IS NULL THEN 'unlabeled'
            WHEN from_cluster = to_cluster THEN 'stayed' ELSE 'moved'
        END AS status,
        count(*) AS "rows", list_sum(list_sort(list(__cluster_key_weight))) AS total
    FROM __cluster_keys GROUP BY ALL
)
SELECT * EXCLUDE (__cluster_one) FROM (
    SELECT from_cluster, to_cluster, status, "rows",
        total / nullif(list_sum(list_sort(list(total) OVER (PARTITION BY __cluster_partition, from_cluster, status = 'arrived'))), 0) AS share,
        unnest(__cluster_partition)
    FROM __cluster_pairs
    ORDER BY __cluster_partition ASC NULLS LAST, from_cluster ASC NULLS LAST, to_cluster ASC NULLS LAST, status ASC
)
