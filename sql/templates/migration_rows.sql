-- A source's key, partition, label and weight. A list in COLUMNS makes DuckDB report a column that does not exist.
SELECT struct_pack(*COLUMNS(${names key})) AS __cluster_key,
    struct_pack(*COLUMNS(list_append(${names partition_by}, '__cluster_one'))) AS __cluster_partition,
    COLUMNS(["label"]) AS __cluster_label,
    list_first(list_value(*COLUMNS(lambda __column: lower(__column) IN (lower(coalesce("weight", 'row_weight')), '__cluster_one'))))::DOUBLE AS __cluster_weight,
    COLUMNS([coalesce("weight", '__cluster_one')]) AS __cluster_named_weight
FROM (SELECT *, 1 AS __cluster_one FROM ${table})
WHERE if(COLUMNS(${names key}) IS NULL, error(concat('cluster_migration: key is NULL in a row of ', $name, '. Filter out such rows')), true)
