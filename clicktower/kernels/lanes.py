"""For kernels: sixteen floats as one value, which LLVM keeps in whatever SIMD registers the CPU has."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_WHOLES = ir.VectorType(_INDEX, LANES)


class LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = LanesType("lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


def _load(typing: Any, array: Any, row: Any) -> Any:
    """A row of a contiguous float32 array, taken as having LANES columns."""
    return _lanes(array, types.intp), lambda *code: code[1].load(_row(*code), align=4, typ=_VECTOR)


def _store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row(context, builder, signature, arguments), align=4)

    return types.none(array, types.intp, _lanes), build


def _spread(typing: Any, number: Any) -> Any:
    """The number in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], _INDEX(0))
        return builder.shuffle_vector(first, first, _WHOLES(None))

    return _lanes(types.float32), build


def _total(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        while (count := value.type.count // 2) > 0:
            places = ir.VectorType(_INDEX, count)
            low, high = (
                builder.shuffle_vector(value, value, places([*range(n, n + count)])) for n in (0, count)
            )
            value = builder.fadd(low, high)
        return builder.extract_element(value, _INDEX(0))

    return types.float32(_lanes), build


def _choose(typing: Any, left: Any, right: Any, above: Any, otherwise: Any) -> Any:
    """In each lane, `above` where `left` is greater than `right`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _lanes(_lanes, _lanes, _lanes, _lanes), build


def _exceeding(typing: Any, left: Any, right: Any) -> Any:
    """A bit for each lane where `left` is greater than `right`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.fcmp_ordered(">", *arguments)
        return builder.zext(builder.bitcast(first, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_lanes, _lanes), build


def _paired(typing: Any, sums: Any, left: Any, here: Any, right: Any, there: Any) -> Any:
    """Add the products of 2 * LANES numbers from those places of two flat int16 arrays, two to a lane.

    The lanes then hold whole numbers, for `whole_total` alone to read. They start as `spread(0)`.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def read(argument: int) -> Any:
            data = context.make_array(signature.args[argument])(context, builder, arguments[argument]).data
            shorts = ir.VectorType(ir.IntType(16), 2 * LANES)
            address = builder.bitcast(builder.gep(data, [arguments[argument + 1]]), shorts.as_pointer())
            return builder.sext(builder.load(address, align=2, typ=shorts), ir.VectorType(_INDEX, 2 * LANES))

        each = builder.mul(read(1), read(3))
        even, odd = (builder.shuffle_vector(each, each, _WHOLES([*range(n, 2 * LANES, 2)])) for n in (0, 1))
        return builder.bitcast(
            builder.add(builder.bitcast(arguments[0], _WHOLES), builder.add(even, odd)), _VECTOR
        )

    return _lanes(_lanes, left, types.intp, right, types.intp), build


def _whole_total(typing: Any, sums: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(
            builder, f"llvm.vector.reduce.add.v{LANES}i32", _INDEX, builder.bitcast(arguments[0], _WHOLES)
        )

    return types.int32(_lanes), build


def _prefetch(typing: Any, array: Any, place: Any) -> Any:
    """Start reading that element of a flat array from memory. A place outside it does no harm."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INDEX(0), _INDEX(3), _INDEX(1))

    return types.none(array, types.intp), build


def _define(operation: Callable[..., Any], instruction: str) -> None:
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return _lanes(left, right), lambda _, builder, __, both: getattr(builder, instruction)(*both)

    applied = intrinsic(apply)

    def choose_for(left: Any, right: Any) -> Any:
        def both(left: Any, right: Any) -> Any:
            return applied(left, right)

        return both if left == right == _lanes else None

    overload(operation)(choose_for)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
load, store, spread, total = map(intrinsic, (_load, _store, _spread, _total))
paired, whole_total = map(intrinsic, (_paired, _whole_total))
choose, exceeding, prefetch = map(intrinsic, (_choose, _exceeding, _prefetch))
