-- __cluster_input, with the source's row type and a struct of the collation of each column that rows are grouped by.
-- Arrow and typeof omit collations, so each is identified by the spellings that it makes equal.
(
    SELECT __cluster_totals.* EXCLUDE (null_row), typeof(__cluster_totals.null_row) AS row_type,
        struct_pack(*COLUMNS(* EXCLUDE (__cluster_totals))) AS collations
    FROM (
        SELECT __cluster_totals, CASE COLUMNS(* EXCLUDE (__cluster_totals))
            WHEN 'AB' THEN 'noaccent.nocase' WHEN 'ab' THEN 'noaccent'
            WHEN concat(chr(225), 'B') THEN 'nocase' WHEN concat('a', chr(769), 'b') THEN 'nfc'
        END
        FROM (
            SELECT __cluster_totals,
                concat(COLUMNS(lambda __column: __cluster_is_sent(__column, ${request keys}))::VARCHAR, chr(225), 'b')
            FROM (
                SELECT i AS __cluster_totals, NULL::INTEGER AS __cluster_placeholder, unnest(i.null_row)
                FROM __cluster_input i
            )
        )
    )
)
