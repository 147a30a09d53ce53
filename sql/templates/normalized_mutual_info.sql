-- From the entropies of a, of b and of both, over the mean of the first two.
list_transform(
    [list_transform(${contingency}, lambda __counts: list_transform(
        [list_sum(__counts)::DOUBLE], lambda __all: list_sum(list_transform(
            list_sort(__counts, 'ASC'), lambda __n: CASE WHEN __n > 0 THEN __n / __all * ln(__all / __n) END)))[1])],
    lambda __bits: CASE
        WHEN __bits[4] = 0 THEN 1::DOUBLE
        WHEN __bits[4] > 0 THEN least(greatest(2 * (__bits[2] + __bits[3] - __bits[4]) / (__bits[2] + __bits[3]), 0), 1) END)[1]
