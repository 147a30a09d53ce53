-- The rows of the table that an optional parameter names, as a list of structs. TableName declares the restrictions.
(SELECT list(t.table_row) FROM (FROM (SELECT struct_pack(*COLUMNS(*)) AS table_row FROM ${table}) $restrictions) t)
