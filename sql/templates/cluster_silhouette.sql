-- The neighbor's label is looked up in a list. Each cluster's first row has its index in that list, and the other rows
-- have NULL. DuckDB may buffer either side of the join with the list, so the result is sorted.
${job},
__cluster_scored AS MATERIALIZED (FROM ${row_results}),
__cluster_labels AS MATERIALIZED (
    SELECT list(v.value ORDER BY v.results.cluster_index ASC) FILTER (v.results.cluster_index IS NOT NULL) AS labels
    FROM (
        SELECT __cluster_results, COLUMNS(lambda __column: __column = '__cluster_row_id' OR list_contains(${names label}, lower(__column))), NULL
        FROM __cluster_scored
    ) v(results, row_id, value)
)
SELECT s.__cluster_results.silhouette AS silhouette,
    l.labels[s.__cluster_results.neighbor_index] AS neighbor,
    s.* EXCLUDE (__cluster_results, __cluster_row_id, __cluster_position)
FROM ${numbered_rows __cluster_scored} s, __cluster_labels l ORDER BY s.__cluster_position ASC
