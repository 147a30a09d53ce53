"""The SIMD operations, against numpy."""

import numpy as np

from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    absolute,
    allocate_on_stack,
    arcsin,
    broadcast,
    count_trailing_zeros,
    get_lane_indices,
    load,
    maximum,
    minimum,
    multiply_add,
    power,
    reduce_min,
    sqrt,
    store,
    to_bitmask,
    where,
)


@kernel
def apply_operations(inputs, offset, vectors, masks):
    x, y = load(inputs, (0, offset)), load(inputs, (1, offset))
    store(vectors, (0,), (x + y) * (2.0 - x) / (y - 3))
    store(vectors, (1,), sqrt(absolute(x)))
    store(vectors, (2,), arcsin(x))
    store(vectors, (3,), power(absolute(x), y))
    store(vectors, (4,), multiply_add(x, y, 0.5))
    store(vectors, (5,), minimum(x, y))
    store(vectors, (6,), maximum(x, y))
    store(vectors, (7,), where(x < y, get_lane_indices(), broadcast(inputs, -1)))
    store(vectors, (8,), reduce_min(x))
    stack = allocate_on_stack(inputs, 2)
    store(stack, (0,), x)
    store(stack, (1,), y)
    store(vectors, (9,), load(stack, (0, 16)))
    masks[0], masks[1], masks[2] = to_bitmask(x < y), to_bitmask(x <= y), to_bitmask(x > y)
    masks[3], masks[4], masks[5] = to_bitmask(x >= y), to_bitmask(x == y), to_bitmask(x != y)
    masks[6] = to_bitmask((x > 0.0) & (y > 0.0) | ~(x < 0.5))
    return count_trailing_zeros(masks[4])


def test_operations_match_numpy_at_an_unaligned_offset():
    inputs = np.random.default_rng(0).uniform(-1, 1, (2, LANE_COUNT + 3))
    x, y = inputs[:, 3:]
    y[[5, 31]], x[2], y[9] = x[[5, 31]], np.nan, np.nan
    vectors, masks = np.empty((10, LANE_COUNT)), np.empty(7, np.intp)
    assert apply_operations(inputs, 3, vectors, masks) == 5

    expected_vectors = [
        (x + y) * (2 - x) / (y - 3),
        np.sqrt(abs(x)),
        np.arcsin(x),
        abs(x) ** y,
        x * y + 0.5,
        np.where(x < y, x, y),
        np.where(x > y, x, y),
        np.where(x < y, np.arange(LANE_COUNT), -1),
        np.full(LANE_COUNT, np.nanmin(x)),
        np.concatenate([x[16:], y[:16]]),
    ]
    np.testing.assert_allclose(vectors, expected_vectors, rtol=1e-13)
    expected_masks = np.array([x < y, x <= y, x > y, x >= y, x == y, x != y, (x > 0) & (y > 0) | ~(x < 0.5)])
    np.testing.assert_array_equal(masks[:, None] >> np.arange(64) & 1, np.pad(expected_masks, ((0, 0), (0, 32))))
