-- Each source row's id, and its value in the column that a parameter names. NULL stands in for an unknown column, which
-- the handler reports.
(SELECT v.row_id, v.value FROM (SELECT *, NULL FROM ${columns_named}) v(row_id, value))
