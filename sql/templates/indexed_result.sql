__cluster_result AS MATERIALIZED (SELECT *, row_number() OVER () AS result_index FROM ${result_table})
