-- As each_row.sql, but row_weight is returned only with `weight`. A pattern selects and renames the result columns.
${job}
SELECT COLUMNS(concat('^__cluster_result_(${result_pattern}', CASE WHEN "weight" IS NOT NULL THEN '|row_weight' END, ')$')) AS '\1',
    * EXCLUDE (${prefixed_names}, ${internal_columns})
FROM (SELECT ${prefixed_results}, * EXCLUDE (__cluster_results) FROM ${row_results})
${order_by_position}
