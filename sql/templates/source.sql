-- A pipeline of its own, which streams: in one with the join to the job, a filter may emit a small batch late.
-- The volatile predicate stops DuckDB from sharing the rows between two calls, which loses their order.
__cluster_source AS MATERIALIZED (SELECT 0 AS __cluster_placeholder, * FROM ${table} WHERE current_query() IS NOT NULL)
