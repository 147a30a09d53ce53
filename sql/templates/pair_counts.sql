-- All pairs of rows, and those that are together in a, in b, and in both. HUGEINT keeps their products exact.
list_transform(${contingency}, lambda __counts:
    list_sum(list_transform(__counts, lambda __n: __n::HUGEINT * (__n::HUGEINT - 1) // 2)))
