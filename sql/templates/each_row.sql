${job}
SELECT unnest(__cluster_results), * EXCLUDE (__cluster_results, ${internal_columns}) FROM ${row_results} ${order_by_position}
