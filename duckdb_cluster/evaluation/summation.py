"""Sums by label whose last digit does not depend on the order of the terms."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray


def sum_by_label(values: FloatArray, labels: IntArray, label_count: int) -> FloatArray:
    """Sum finite values by pre-rounding (Demmel and Nguyen, 2013): each is split into parts that add up exactly."""
    magnitudes = np.zeros(label_count)
    np.maximum.at(magnitudes, labels, np.abs(values))
    exponents, part_bits = np.frexp(magnitudes)[1], 53 - len(values).bit_length()
    remainders, sums = np.ldexp(values, -exponents[labels]), np.zeros(label_count)
    for bits in range(part_bits, 64 + part_bits, part_bits):
        parts = np.rint(remainders * 2.0**bits) * 2.0**-bits
        sums += np.bincount(labels, parts, label_count)
        remainders -= parts
        if not remainders.any():
            break
    return np.ldexp(sums, exponents)
