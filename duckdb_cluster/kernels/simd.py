"""A 32-lane SIMD vector as a numba type, which LLVM maps to the machine's vector registers.

A loop over vectors does not depend on auto-vectorization, and each lane accumulates in source order. Vectors support
`+ - * /` and comparisons; the resulting masks support `& | ~`. A scalar operand is broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 32

# Annotation for a vector of numbers, or a mask.
Vector = Any


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lane_count: int = LANE_COUNT) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(f"vector({dtype}, {lane_count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


def _find_vector_type(*operands: Any) -> Any:
    return next((operand for operand in operands if isinstance(operand, _VectorType)), None)


def _cast_to_vector(context: Any, builder: Any, value: Any, source_type: Any, target_type: Any) -> Any:
    if isinstance(source_type, _VectorType):
        assert source_type == target_type, f"{source_type} does not match {target_type}"
        return value
    zero_vector = ir.Constant(context.get_value_type(target_type), None)
    first_lane = builder.insert_element(
        zero_vector, context.cast(builder, value, source_type, target_type.dtype), cgutils.int32_t(0)
    )
    return builder.shuffle_vector(
        first_lane, zero_vector, ir.Constant(ir.VectorType(cgutils.int32_t, target_type.lane_count), None)
    )


def _create_lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = _find_vector_type(*signature.args)
        return emit(
            builder,
            *(_cast_to_vector(context, builder, *operand, vector_type) for operand in zip(values, signature.args)),
        )

    return lower


def _register_operator(function: Callable[..., Any], emit: Callable[..., Any], result_dtype: Any = None) -> None:
    def infer_result_type(a: Any, b: Any) -> Any:
        operand_type = _find_vector_type(a, b)
        return operand_type and _VectorType(result_dtype or operand_type.dtype, operand_type.lane_count)

    type_callable(function)(lambda context: infer_result_type)
    for operands in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
        lower_builtin(function, *operands)(_create_lowering(emit))


def _create_comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operator(getattr(operator, _name), getattr(ir.IRBuilder, _instruction))
for _name in "and_", "or_":
    _register_operator(getattr(operator, _name), getattr(ir.IRBuilder, _name))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _register_operator(getattr(operator, _name), _create_comparison(_symbol), types.boolean)
type_callable(operator.invert)(lambda context: lambda mask: _find_vector_type(mask))
lower_builtin(operator.invert, _VectorType)(_create_lowering(ir.IRBuilder.not_))


def _create_llvm_call(name: str, to_scalar: bool = False) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        vector_type = values[0].type
        signature = ir.FunctionType(vector_type.element if to_scalar else vector_type, [vector_type] * len(values))
        full_name = f"llvm.{name}.v{vector_type.count}{vector_type.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), values)

    return emit


def _create_unary_intrinsic(name: str) -> Any:
    return intrinsic(lambda _, a: (a(a), _create_lowering(_create_llvm_call(name))))


def _create_binary_intrinsic(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: (_find_vector_type(a, b)(a, b), _create_lowering(emit)))


absolute, sqrt, arcsin = (
    _create_unary_intrinsic("fabs"),
    _create_unary_intrinsic("sqrt"),
    _create_unary_intrinsic("asin"),
)
power = _create_binary_intrinsic(_create_llvm_call("pow"))
# Both return b if either operand is NaN, which is one instruction on x86.
minimum = _create_binary_intrinsic(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _create_binary_intrinsic(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def add_unsigned_maximum(typing_context: Any, total: Any, a: Any, b: Any) -> Any:
    """Return total + max(a, b) for integer vectors. The comparison is unsigned, and the sum wraps around."""
    emit = _create_lowering(lambda builder, total, a, b: builder.add(total, _create_llvm_call("umax")(builder, a, b)))
    return total(total, a, b), emit


@intrinsic
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    return _find_vector_type(a, b, c)(a, b, c), _create_lowering(_create_llvm_call("fmuladd"))


@intrinsic
def reduce_min(typing_context: Any, vector: Any) -> Any:
    """Return the minimum lane, ignoring NaN."""
    return vector.dtype(vector), _create_lowering(_create_llvm_call("vector.reduce.fmin", to_scalar=True))


@intrinsic
def reduce_sum(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes, by pairwise summation."""

    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            indices = (ir.VectorType(cgutils.int32_t, half)(list(range(start, start + half))) for start in (0, half))
            value = builder.fadd(*(builder.shuffle_vector(value, value, index) for index in indices))
        return builder.extract_element(value, cgutils.int32_t(0))

    return vector.dtype(vector), _create_lowering(emit)


@intrinsic
def where(typing_context: Any, mask: Any, a: Any, b: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        select = _create_lowering(lambda builder, a, b: builder.select(values[0], a, b))
        return select(context, builder, signature.return_type(*signature.args[1:]), values[1:])

    return _find_vector_type(a, b)(mask, a, b), lower


@intrinsic
def convert(typing_context: Any, vector: Any, array: Any) -> Any:
    """Return the vector in the floating-point element type of `array`, which must be at least as wide."""
    result_type = _VectorType(array.dtype, vector.lane_count)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit = builder.sitofp if isinstance(vector.dtype, types.Integer) else builder.fpext
        return values[0] if vector == result_type else emit(values[0], context.get_value_type(result_type))

    return result_type(vector, array), lower


@intrinsic
def to_bitmask(typing_context: Any, mask: Any) -> Any:
    """Return the integer whose bit i is lane i of `mask`."""
    emit = _create_lowering(
        lambda builder, mask: builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), cgutils.intp_t)
    )
    return types.intp(mask), emit


@intrinsic
def count_trailing_zeros(typing_context: Any, number: Any) -> Any:
    """Return the index of the lowest set bit, or 64 for 0."""
    return types.intp(types.intp), lambda context, builder, _, values: builder.cttz(values[0], cgutils.false_bit)


@intrinsic
def get_lane_indices(typing_context: Any) -> Any:
    """Return the vector 0.0, 1.0, ..., 31.0."""
    vector_type = _VectorType(types.float64)
    return vector_type(), lambda context, *_: ir.Constant(
        context.get_value_type(vector_type), [float(i) for i in range(LANE_COUNT)]
    )


@intrinsic
def broadcast(typing_context: Any, array: Any, number: Any) -> Any:
    """Return a vector of `array`'s element type with `number` in every lane."""
    vector_type = _VectorType(array.dtype)
    return vector_type(array, number), lambda context, builder, _, values: _cast_to_vector(
        context, builder, values[1], number, vector_type
    )


def _get_vector_pointer(context: Any, builder: Any, signature: Any, values: Any, lane_count: int = LANE_COUNT) -> Any:
    array_type, index_type = signature.args[:2]
    assert array_type.layout == "C", "vector access requires a C-contiguous array"
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, *item, types.intp) for item in zip(cgutils.unpack_tuple(builder, values[1]), index_type)
    ]
    index += [cgutils.intp_t(0)] * (array_type.ndim - len(index))
    element = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(element, context.get_value_type(_VectorType(array_type.dtype, lane_count)).as_pointer())


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """Return the 32 elements that start at the tuple `index`. Omitted trailing indices are 0."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, values), align=4)

    return _VectorType(array.dtype)(array, index), lower


@intrinsic(prefer_literal=True)
def load_lanes(typing_context: Any, array: Any, index: Any, lane_count: Any) -> Any:
    """Like `load`, but return a shorter vector, which combines only with its own length. `lane_count` is a literal."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, values, lane_count.literal_value), align=4)

    return _VectorType(array.dtype, lane_count.literal_value)(array, index, lane_count), lower


@intrinsic(prefer_literal=True)
def create_zeros(typing_context: Any, array: Any, lane_count: Any) -> Any:
    """Return a vector of `lane_count` zeros of `array`'s element type. `lane_count` is a literal."""
    vector_type = _VectorType(array.dtype, lane_count.literal_value)
    return vector_type(array, lane_count), lambda context, *_: ir.Constant(context.get_value_type(vector_type), None)


@intrinsic
def store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    lane_count = vector.lane_count if isinstance(vector, _VectorType) else LANE_COUNT

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = _cast_to_vector(context, builder, values[2], vector, _VectorType(array.dtype, lane_count))
        builder.store(value, _get_vector_pointer(context, builder, signature, values, lane_count), align=4)
        return context.get_dummy_value()

    return types.none(array, index, vector), lower


@intrinsic
def transpose_block(typing_context: Any, source: Any, rows: Any, column: Any, target: Any, index: Any) -> Any:
    """Write target[t, column + j, lane + i] = source[rows[i], column + j] for i, j < 4, where `index` is (t, lane)."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def get_pointer(position: int, indices: list[Any]) -> Any:
            array_type = signature.args[position]
            array = context.make_array(array_type)(context, builder, values[position])
            return cgutils.get_item_pointer(context, builder, array_type, array, indices)

        def shuffle(first: Any, second: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, 4)(lanes))

        columns = [builder.add(values[2], cgutils.intp_t(j)) for j in range(4)]
        vectors = []
        for row in cgutils.unpack_tuple(builder, values[1]):
            vector = ir.VectorType(context.get_value_type(source.dtype), 4)(None)
            for j in range(4):  # LLVM merges adjacent loads
                vector = builder.insert_element(
                    vector, builder.load(get_pointer(0, [row, columns[j]])), cgutils.int32_t(j)
                )
            if source.dtype != target.dtype:
                vector = builder.fptrunc(vector, ir.VectorType(context.get_value_type(target.dtype), 4))
            vectors.append(vector)
        tile_index, lane = cgutils.unpack_tuple(builder, values[4])
        for j in range(4):
            low, high = (
                shuffle(vectors[i], vectors[i + 1], [j % 2 + offset for offset in (0, 4, 2, 6)]) for i in (0, 2)
            )
            vector = shuffle(low, high, [j // 2 * 2 + offset for offset in (0, 1, 4, 5)])
            pointer = get_pointer(3, [tile_index, columns[j], lane])
            builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.none(source, types.UniTuple(types.intp, 4), types.intp, target, types.UniTuple(types.intp, 2)), lower


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.bitcast(_get_vector_pointer(context, builder, signature, values), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])  # read, high locality, data cache
        return context.get_dummy_value()

    return types.none(array, index), lower


@intrinsic(prefer_literal=True)
def allocate_on_stack(typing_context: Any, prototype: Any, row_count: Any) -> Any:
    """Return an uninitialized (row_count, 32) stack array of `prototype`'s element type. `row_count` is a literal."""
    array_type = types.Array(prototype.dtype, 2, "C")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = context.get_data_type(prototype.dtype)
        size = context.get_abi_sizeof(element)
        data = cgutils.alloca_once(builder, ir.ArrayType(element, row_count.literal_value * LANE_COUNT))
        data.align = 64
        array = context.make_array(array_type)(context, builder)
        context.populate_array(
            array,
            data=builder.bitcast(data, element.as_pointer()),
            shape=[cgutils.intp_t(row_count.literal_value), cgutils.intp_t(LANE_COUNT)],
            strides=[cgutils.intp_t(size * LANE_COUNT), cgutils.intp_t(size)],
            itemsize=size,
            meminfo=None,
        )
        return array._getvalue()

    return array_type(prototype, row_count), lower
