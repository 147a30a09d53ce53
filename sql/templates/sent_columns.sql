-- The columns that leave DuckDB. It binds a copy of the lambda for each column, so the rule is in a UDF.
struct_pack(*COLUMNS(lambda __column: __cluster_is_sent(__column, ${request})))
