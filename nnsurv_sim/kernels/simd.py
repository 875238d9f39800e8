"""A numba type for 64-byte SIMD vectors of floats, with arithmetic, exp, log and tanh.

LLVM's auto-vectoriser fails on exp, log and short rows. Arithmetic on this type always compiles to
the widest vector instructions that the CPU has, and a patient's result does not depend on its lane.
NaN propagates. Arrays that are read as vectors are padded to a multiple of `PADDING`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nnsurv_sim.kernels.compiler import kernel

PADDING = 16

# Sums keep their written order; only a multiplication and its addition may fuse.
_FUSE = ("contract",)
_INT32 = ir.IntType(32)


class SimdVector(types.Type):
    """The numba type of 16 float32 or 8 float64 lanes."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 512 // dtype.bitwidth
        self.mantissa_bits = 23 if dtype == types.float32 else 52
        super().__init__(f"Lanes({dtype})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: SimdVector) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.count))


def _emit_shuffle(builder: Any, vector: Any, indices: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(indices)), list(indices))
    return builder.shuffle_vector(vector, vector, mask)


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: SimdVector
) -> Any:
    """Return a vector unchanged, or a scalar copied into every lane."""
    if isinstance(value_type, SimdVector):
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    empty = context.get_value_type(vector_type)(ir.Undefined)
    return _emit_shuffle(
        builder, builder.insert_element(empty, scalar, _INT32(0)), [0] * vector_type.count
    )


def _define_elementwise(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Define `function` for any mixture of scalars and at least one vector."""

    def infer_type(*value_types: Any) -> Any:
        vector_types = {
            value_type for value_type in value_types if not isinstance(value_type, types.Number)
        }
        return (
            vector_types.pop()
            if len(vector_types) == 1 and isinstance(next(iter(vector_types)), SimdVector)
            else None
        )

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type, pairs = signature.return_type, zip(values, signature.args, strict=True)
        return emit(
            builder,
            vector_type,
            *(_emit_broadcast(context, builder, *pair, vector_type) for pair in pairs),
        )

    typers = {
        1: lambda a: infer_type(a),
        2: lambda a, b: infer_type(a, b),
        4: lambda a, b, c, d: infer_type(a, b, c, d),
    }
    type_callable(function)(lambda context: typers[arity])
    lower_builtin(function, SimdVector, *[types.Any] * (arity - 1))(lower)
    if arity > 1:
        lower_builtin(function, types.Number, SimdVector, *[types.Any] * (arity - 2))(lower)


def select_less(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, return `then` where a < b, else `otherwise` (also where either is NaN)."""
    return then if a < b else otherwise


def round_to_integer(x: Any) -> Any:
    return round(x)


def exp2_integer(exponent: Any) -> Any:
    """Return 2**exponent, for an integer `exponent` within the range of normal floats."""
    return 2.0**exponent


def get_binary_exponent(x: Any) -> Any:
    """Return floor(log2 x) for a positive, normal float."""
    return float(x.hex().partition("p")[2])


def _make_integer_vector(vector_type: SimdVector, value: int) -> Any:
    integer_type = ir.VectorType(ir.IntType(vector_type.dtype.bitwidth), vector_type.count)
    return integer_type([value] * vector_type.count)


def _get_exponent_bias(vector_type: SimdVector) -> int:
    return 2 ** (vector_type.dtype.bitwidth - vector_type.mantissa_bits - 2) - 1


def _emit_round_to_integer(builder: Any, vector_type: SimdVector, x: Any) -> Any:
    name = f"llvm.rint.v{vector_type.count}f{vector_type.dtype.bitwidth}"
    signature = ir.FunctionType(x.type, [x.type])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, [x])


def _emit_exp2_integer(builder: Any, vector_type: SimdVector, exponent: Any) -> Any:
    # Adding 2**mantissa_bits leaves the biased exponent in the lowest bits.
    magic = exponent.type(
        [2.0**vector_type.mantissa_bits + _get_exponent_bias(vector_type)] * vector_type.count
    )
    shift = _make_integer_vector(vector_type, vector_type.mantissa_bits)
    bits = builder.bitcast(builder.fadd(exponent, magic), shift.type)
    return builder.bitcast(builder.shl(bits, shift), exponent.type)


def _emit_binary_exponent(builder: Any, vector_type: SimdVector, x: Any) -> Any:
    shift = _make_integer_vector(vector_type, vector_type.mantissa_bits)
    biased = builder.lshr(builder.bitcast(x, shift.type), shift)
    exponent = builder.sub(
        biased, _make_integer_vector(vector_type, _get_exponent_bias(vector_type))
    )
    if vector_type.dtype == types.float64:  # AVX2 converts only 32-bit integers
        exponent = builder.trunc(exponent, ir.VectorType(_INT32, vector_type.count))
    return builder.sitofp(exponent, x.type)


def _make_arithmetic_emitter(name: str) -> Callable[..., Any]:
    return lambda builder, vector_type, a, b: getattr(builder, name)(a, b, flags=_FUSE)


for _function, _name in {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}.items():
    _define_elementwise(_function, 2, _make_arithmetic_emitter(_name))
_define_elementwise(operator.neg, 1, lambda builder, vector_type, a: builder.fneg(a))
_define_elementwise(round_to_integer, 1, _emit_round_to_integer)
_define_elementwise(exp2_integer, 1, _emit_exp2_integer)
_define_elementwise(get_binary_exponent, 1, _emit_binary_exponent)
_define_elementwise(
    select_less,
    4,
    lambda builder, _, a, b, c, d: builder.select(builder.fcmp_ordered("<", a, b), c, d),
)


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return a vector pointer to `array[index]`, where `index` is an integer or a tuple."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    if array_type.ndim == 1:
        offset = context.cast(builder, values[1], index_type, types.intp)
    else:
        offset = context.get_constant(types.intp, 0)
        for axis, axis_type in enumerate(index_type):  # in C order
            index = context.cast(
                builder, builder.extract_value(values[1], axis), axis_type, types.intp
            )
            axis_length = builder.extract_value(array.shape, axis)
            offset = builder.add(builder.mul(offset, axis_length), index)
    pointer_type = context.get_value_type(SimdVector(array_type.dtype)).as_pointer()
    return builder.bitcast(builder.gep(array.data, [offset]), pointer_type)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Load the vector that starts at `array[index]`. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_emit_address(context, builder, signature, values), align=1, typ=vector)

    return (SimdVector(array.dtype)(array, index), emit) if array.layout == "C" else None


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _emit_address(context, builder, signature, values), align=1)

    is_supported = array.layout == "C" and vector == SimdVector(array.dtype)
    return (types.void(array, index, vector), emit) if is_supported else None


@intrinsic
def broadcast(typing: Any, array: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane, in the precision of `array` (or of a vector)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_broadcast(
            context, builder, values[1], signature.args[1], signature.return_type
        )

    return SimdVector(array.dtype)(array, value), emit


@intrinsic
def count_lanes(typing: Any, template: Any) -> Any:
    """Return the lane count at the precision of an array or vector; a compile-time constant."""
    count = SimdVector(template.dtype).count
    return types.intp(template), lambda context, *_: context.get_constant(types.intp, count)


def _make_reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Make an intrinsic that reduces a vector to a scalar by combining its halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while (half := vector.type.count // 2) >= 1:
            low, high = (
                _emit_shuffle(builder, vector, range(start, start + half)) for start in (0, half)
            )
            vector = combine(builder, low, high)
        return builder.extract_element(vector, _INT32(0))

    return intrinsic(lambda typing, vector_type: (vector_type.dtype(vector_type), emit))


reduce_sum = _make_reduction(lambda builder, a, b: builder.fadd(a, b))
reduce_max = _make_reduction(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a)
)


def _make_prefix_sum(direction: int) -> Any:
    """Make an intrinsic that returns a vector's prefix sums plus `carry`, and the next carry."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, carry = values
        count, distance = vector.type.count, 1
        while distance < count:
            indices = [lane - direction * distance for lane in range(count)]
            mask = ir.VectorType(_INT32, count)([p if 0 <= p < count else count for p in indices])
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector.type(None), mask))
            distance *= 2
        vector_sum = _emit_shuffle(builder, vector, [count - 1 if direction > 0 else 0] * count)
        sums = builder.fadd(vector, carry), builder.fadd(vector_sum, carry)
        return context.make_tuple(builder, signature.return_type, sums)

    return intrinsic(
        lambda typing, vector_type, carry: (
            types.UniTuple(vector_type, 2)(vector_type, vector_type),
            emit,
        )
    )


scan_forward, scan_backward = _make_prefix_sum(1), _make_prefix_sum(-1)


FLOAT32_LANES = 16
LN2 = math.log(2)
# ln 2 in two parts; the first is short enough to be multiplied by an exponent exactly.
LN2_HEAD, LN2_TAIL = 0.693359375, -2.121944400546905827679e-4
EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13))
ATANH_SERIES = tuple(1 / (2 * k + 1) for k in range(13))

inline_kernel = kernel(vector_math=False, inline=True, allocates=False)


@inline_kernel
def clip(x: Any, limit: float) -> Any:
    x = select_less(limit, x, limit, x)
    return select_less(x, -limit, -limit, x)


@inline_kernel
def evaluate_polynomial(x: Any, coefficients: tuple[float, ...], degree: int) -> Any:
    """`degree` must be even. Even and odd terms are summed apart, which halves the latency."""
    square = x * x
    even = square * coefficients[degree] + coefficients[degree - 2]
    odd = broadcast(x, coefficients[degree - 1])
    for k in range(2, degree // 2 + 1):
        even = even * square + coefficients[degree - 2 * k]
        odd = odd * square + coefficients[degree - 2 * k + 1]
    return even + x * odd


@inline_kernel
def exp(x: Any) -> Any:
    """Saturates near e^±60 in float32 and e^±600 in float64, so that reciprocals can be summed."""
    x = clip(x, 60.0 if count_lanes(x) == FLOAT32_LANES else 600.0)
    exponent = round_to_integer(x * (1 / LN2))
    remainder = x - exponent * LN2_HEAD - exponent * LN2_TAIL
    return evaluate_polynomial(
        remainder, EXP_SERIES, 6 if count_lanes(x) == FLOAT32_LANES else 12
    ) * exp2_integer(exponent)


@inline_kernel
def log(x: Any) -> Any:
    """`x` must be positive."""
    exponent = get_binary_exponent(x * math.sqrt(2.0))
    mantissa = x * exp2_integer(-exponent)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return exponent * LN2 + (s + s) * evaluate_polynomial(
        s * s, ATANH_SERIES, 4 if count_lanes(x) == FLOAT32_LANES else 10
    )


@inline_kernel
def tanh(x: Any) -> Any:
    """In float32, uses Lambert's continued fraction: accurate to 1e-5, and exact near 0."""
    if count_lanes(x) != FLOAT32_LANES:
        return 1.0 - 2.0 / (exp(x + x) + 1.0)
    x = clip(x, 6.3)
    s = x * x
    numerator = (((s + 990.0) * s + 135135.0) * s + 4729725.0) * s + 34459425.0
    denominator = (((s * 45.0 + 13860.0) * s + 945945.0) * s + 16216200.0) * s + 34459425.0
    return x * numerator / denominator
