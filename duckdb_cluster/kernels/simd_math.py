"""Exponentials, logarithms and partial sums for the float64 vectors of kernels/simd.py."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from duckdb_cluster.kernels.jit import helper
from duckdb_cluster.kernels.simd import LANE_COUNT, Vector, maximum, multiply_add, where

# The number of adjacent elements that `add_slice` and `add_products` update: one cache line.
SLICE_LENGTH = 8

_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_INT64_VECTOR = ir.VectorType(ir.IntType(64), LANE_COUNT)
_SLICE = ir.VectorType(ir.DoubleType(), SLICE_LENGTH)
# Adding this rounds a number to an integer, and leaves that integer plus the exponent bias in the lowest bits.
_ROUNDING_OFFSET = 1.5 * 2.0**_MANTISSA_BITS + _EXPONENT_BIAS
# Smaller exponentials are flushed to zero, so that their products are never subnormal, which is slow.
_MIN_EXP_ARGUMENT = -100.0
_LOG_2, _SQRT_2 = math.log(2), math.sqrt(2)
_EXP_COEFFICIENTS = tuple(1 / math.factorial(degree) for degree in range(11, -1, -1))
_ATANH_COEFFICIENTS = tuple(2 / degree for degree in range(17, 0, -2))


def _create_int64_vector(value: int) -> ir.Constant:
    return ir.Constant(_INT64_VECTOR, [value] * LANE_COUNT)


@intrinsic
def _shift_into_exponent(typing_context: Any, vector: Any) -> Any:
    """Return 2**n for a vector that holds n + _ROUNDING_OFFSET."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.shl(builder.bitcast(values[0], _INT64_VECTOR), _create_int64_vector(_MANTISSA_BITS))
        return builder.bitcast(bits, values[0].type)

    return vector(vector), lower


@intrinsic
def _get_biased_exponent(typing_context: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.lshr(builder.bitcast(values[0], _INT64_VECTOR), _create_int64_vector(_MANTISSA_BITS))
        return builder.sitofp(builder.trunc(bits, ir.VectorType(cgutils.int32_t, LANE_COUNT)), values[0].type)

    return vector(vector), lower


@intrinsic
def _evaluate_polynomial(typing_context: Any, vector: Any, coefficients: Any) -> Any:
    """Horner's rule, unrolled. `coefficients` is a tuple that starts with the highest degree."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        undefined = ir.Constant(values[0].type, None)
        zero_indices = ir.Constant(ir.VectorType(cgutils.int32_t, LANE_COUNT), None)
        result, *others = [
            builder.shuffle_vector(builder.insert_element(undefined, item, cgutils.int32_t(0)), undefined, zero_indices)
            for item in cgutils.unpack_tuple(builder, values[1])
        ]
        for coefficient in others:
            result = builder.fadd(builder.fmul(result, values[0], flags=["contract"]), coefficient, flags=["contract"])
        return result

    return vector(vector, coefficients), lower


@helper
def exp(x: Vector) -> Vector:
    """Return e**x for x <= 0, with a relative error below 1e-13. It is 0 for x < -100 and for NaN."""
    clamped = maximum(x, _MIN_EXP_ARGUMENT)
    rounded = multiply_add(clamped, 1 / _LOG_2, _ROUNDING_OFFSET)
    remainder = multiply_add(rounded - _ROUNDING_OFFSET, -_LOG_2, clamped)
    result = _evaluate_polynomial(remainder, _EXP_COEFFICIENTS) * _shift_into_exponent(rounded)
    return where(x > _MIN_EXP_ARGUMENT, result, 0.0)


@helper
def log(x: Vector) -> Vector:
    """Return the natural logarithm of positive normal numbers, with an absolute error below 1e-13."""
    exponent = _get_biased_exponent(x * _SQRT_2) - _EXPONENT_BIAS
    power = _shift_into_exponent(exponent + _ROUNDING_OFFSET)
    ratio = (x - power) / (x + power)
    return multiply_add(exponent, _LOG_2, ratio * _evaluate_polynomial(ratio * ratio, _ATANH_COEFFICIENTS))


def _get_slice_pointer(context: Any, builder: Any, array_type: Any, array: Any, index_type: Any, index: Any) -> Any:
    assert array_type.layout == "C" and array_type.dtype == types.float64, "slices require contiguous float64 arrays"
    data = builder.bitcast(context.make_array(array_type)(context, builder, array).data, _SLICE.as_pointer())
    return builder.gep(data, [context.cast(builder, index, index_type, types.intp)])


@intrinsic
def add_slice(typing_context: Any, target: Any, target_index: Any, source: Any, source_index: Any) -> Any:
    """Add source[source_index] to target[target_index], with both arrays viewed as (-1, SLICE_LENGTH)."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target_pointer = _get_slice_pointer(context, builder, target, values[0], target_index, values[1])
        source_pointer = _get_slice_pointer(context, builder, source, values[2], source_index, values[3])
        total = builder.fadd(builder.load(target_pointer, align=8), builder.load(source_pointer, align=8))
        builder.store(total, target_pointer, align=8)
        return context.get_dummy_value()

    return types.none(target, target_index, source, source_index), lower


@intrinsic
def add_products(typing_context: Any, target: Any, target_index: Any, a: Any, b: Any) -> Any:
    """Add the products of two vectors to the partial sums target[target_index], viewed as (-1, SLICE_LENGTH)."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _get_slice_pointer(context, builder, target, values[0], target_index, values[1])
        total = builder.load(pointer, align=8)
        for start in range(0, LANE_COUNT, SLICE_LENGTH):
            lanes = ir.Constant(ir.VectorType(cgutils.int32_t, SLICE_LENGTH), list(range(start, start + SLICE_LENGTH)))
            left, right = (builder.shuffle_vector(vector, vector, lanes) for vector in values[2:])
            total = builder.fadd(builder.fmul(left, right, flags=["contract"]), total, flags=["contract"])
        builder.store(total, pointer, align=8)
        return context.get_dummy_value()

    return types.none(target, target_index, a, b), lower
