-- The rows that have both labels, counted in all, by a, by b, and by both. Labels are compared as their sort keys,
-- which every type has.
[
    [count(*) FILTER (a IS NOT NULL AND b IS NOT NULL)::UBIGINT],
    map_values(histogram(create_sort_key(a, 'ASC NULLS LAST')) FILTER (a IS NOT NULL AND b IS NOT NULL)),
    map_values(histogram(create_sort_key(b, 'ASC NULLS LAST')) FILTER (a IS NOT NULL AND b IS NOT NULL)),
    map_values(histogram(create_sort_key(a, 'ASC NULLS LAST', b, 'ASC NULLS LAST')) FILTER (a IS NOT NULL AND b IS NOT NULL))
]
