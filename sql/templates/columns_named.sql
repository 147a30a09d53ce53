-- Each source row's id, and the columns that a parameter names.
(SELECT COLUMNS(lambda __column: __column = '__cluster_row_id' OR list_contains(${names}, lower(__column))) FROM __cluster_rows)
