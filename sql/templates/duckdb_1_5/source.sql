-- DuckDB 1.5 materializes rows in any order, so they carry their position.
__cluster_source AS (SELECT row_number() OVER () AS __cluster_position, 0 AS __cluster_placeholder, * FROM ${table})
