-- Defines __cluster_model, with the number under which the model's rows are held until the query ends.
-- A table without format_version is no model, and may be huge, so only its column names are passed on.
__cluster_model AS MATERIALIZED (
    SELECT coalesce(lag(o.model) OVER (), o.model) AS model
    FROM (
        SELECT __cluster_open_model(list(m.model_row)) AS model
        FROM (SELECT struct_pack(*COLUMNS(*)) AS model_row FROM ${table model}) m
        WHERE typeof(m.model_row) ILIKE '%format_version%'
    ) o
)
