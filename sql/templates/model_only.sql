-- A function that reads only a model. Its UDF returns all rows as a list, or one row with an error.
WITH ${open_model}
SELECT * EXCLUDE (error)
FROM (SELECT unnest(__${function}(m.model, ${all_arguments}), max_depth := 2) FROM __cluster_model m) r
WHERE error(r.error) IS NULL
