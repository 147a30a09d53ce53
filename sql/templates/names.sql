-- The lower-case names in an argument that is NULL, a name or a list. Through text, since a lambda is slow to bind.
lower(coalesce(
    (CASE WHEN typeof($name) = 'VARCHAR' THEN [$name::VARCHAR] ELSE TRY_CAST($name AS VARCHAR[]) END)::VARCHAR, '[]'
))::VARCHAR[]
