-- The table that a parameter names. A name with a data file's suffix is always a path. Column types come
-- from all rows of all files, since a type that is guessed from the first ones would round later values.
query(format(coalesce(
    MAP {
        'csv': 'FROM read_csv({}, sample_size := -1, union_by_name := true)',
        'tsv': 'FROM read_csv({}, sample_size := -1, union_by_name := true)',
        'json': 'FROM read_json({}, sample_size := -1, union_by_name := true)',
        'jsonl': 'FROM read_json({}, sample_size := -1, union_by_name := true)',
        'ndjson': 'FROM read_json({}, sample_size := -1, union_by_name := true)',
        'parquet': 'FROM read_parquet({}, union_by_name := true)',
        'xlsx': $import_error, 'xlsm': $import_error, 'xlsb': $import_error, 'xls': $import_error, 'ods': $import_error,
        'sav': $import_error, 'zsav': $import_error, 'dta': $import_error
    }[string_split(replace(replace(lower($name), '.gz', ''), '.zst', ''), '.')[2:][-1]],
    CASE WHEN contains(lower($name), '__cluster_job') THEN error('duckdb_cluster: __cluster_job is reserved. Rename the source') END,
    'FROM query_table({})'
), '''' || replace($name, '''', '''''') || ''''))
