list_transform([${pair_counts}], lambda __pairs: CASE
    WHEN __pairs[2] + __pairs[3] = 2 * __pairs[4] THEN 1::DOUBLE
    ELSE (__pairs[1] - __pairs[2] - __pairs[3] + 2 * __pairs[4])::DOUBLE / __pairs[1]::DOUBLE END)[1]
