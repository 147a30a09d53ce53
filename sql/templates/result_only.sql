${job}
FROM ${result_table}
