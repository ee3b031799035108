"""The host's arithmetic in a launch plan, with Rust's meaning. A value is its bits, as a non-negative int."""

import math
import operator
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

_FLOAT_FORMATS = {"f16": "<e", "f32": "<f", "f64": "<d"}


def bits_of(dtype: str) -> int:
    """The width of an element type."""
    if minifloat := re.fullmatch(r"e(\d)m(\d)", dtype):
        return min(8, 1 + int(minifloat[1]) + int(minifloat[2]))
    return 8 if dtype == "bool" else int(dtype.lstrip("bftiu"))


def _is_float(dtype: str) -> bool:
    return dtype in _FLOAT_FORMATS or dtype == "bf16"


def encode(dtype: str, value: float) -> int:
    """The bits of a number: an integer wraps, and a float rounds to nearest."""
    if dtype == "bf16":
        if not math.isfinite(value) or value == 0:
            return encode("f32", value) >> 16
        quantum = 2.0 ** (max(math.frexp(value)[1], -125) - 8)
        return encode("f32", math.copysign(round(value / quantum) * quantum, value)) >> 16
    if dtype in _FLOAT_FORMATS:
        try:
            return int.from_bytes(struct.pack(_FLOAT_FORMATS[dtype], value), "little")
        except OverflowError:
            return encode(dtype, math.copysign(math.inf, value))
    if dtype != "bool" and dtype[0] not in "iu":
        raise NotImplementedError(f"host arithmetic in {dtype}")
    return int(value) % (1 << bits_of(dtype))


def decode(dtype: str, raw: int) -> Any:
    """The int or float that the bits stand for."""
    bits = bits_of(dtype)
    if dtype == "bf16":
        return decode("f32", raw << 16)
    if dtype in _FLOAT_FORMATS:
        return struct.unpack(_FLOAT_FORMATS[dtype], raw.to_bytes(bits // 8, "little"))[0]
    if dtype != "bool" and dtype[0] not in "iu":
        raise NotImplementedError(f"host arithmetic in {dtype}")
    return raw - (raw >> (bits - 1) << bits) if dtype[0] == "i" else raw


def _quotient(x: int, y: int) -> int:
    """Rounds toward zero. A division by zero is a failed check, and gives zero."""
    return 0 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def _number_of(choose: Callable[..., Any]) -> Callable[..., Any]:
    """`min` or `max` that passes over NaN, and orders -0 below +0."""
    return lambda *pair: choose((x for x in pair if x == x), key=lambda x: (x, math.copysign(1, x)), default=pair[0])


def _rounding(to_whole: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(to_whole(x), x) if math.isfinite(x) else x


_ON_ANY: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le")},
    "min": _number_of(min),
    "max": _number_of(max),
}
# Each takes the operands' width first.
_ON_INTEGERS: dict[str, Callable[..., int]] = {
    "div": lambda _, x, y: _quotient(x, y),
    "rem": lambda _, x, y: x - y * _quotient(x, y) if y else 0,
    "mul_high": lambda bits, x, y: x * y >> bits,
    "and": lambda _, x, y: x & y,
    "or": lambda _, x, y: x | y,
    "xor": lambda _, x, y: x ^ y,
    "not": lambda _, x: ~x,
    "shl": lambda bits, x, y: x << y % bits,
    "shr": lambda bits, x, y: x >> y % bits,
    "count_ones": lambda bits, x: (x % (1 << bits)).bit_count(),
    "leading_zeros": lambda bits, x: bits - (x % (1 << bits)).bit_length(),
    "reverse_bits": lambda bits, x: int(f"{x % (1 << bits):0{bits}b}"[::-1], 2),
}
_ON_FLOATS: dict[str, Callable[..., float]] = {
    "div": lambda x, y: x / y if y else x * math.copysign(math.inf, y),
    "sqrt": lambda x: math.nan if x < 0 else math.sqrt(x),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "trunc": _rounding(math.trunc),
}


def apply(op: Any, dtype: str, operand_dtype: str, raw: Sequence[int]) -> int:
    """One `apply` step of a plan."""
    name = op.get("math", str(op)) if isinstance(op, dict) else op
    if name == "select":
        return raw[1] if raw[0] else raw[2]
    if name == "bitcast":
        return raw[0] % (1 << bits_of(dtype))
    if name == "not" and dtype == "bool":
        return raw[0] ^ 1
    operands = [decode(operand_dtype, bits) for bits in raw]
    if name == "cast":
        return encode(dtype, _saturated(dtype, operands[0]) if _is_float(operand_dtype) else operands[0])
    if name in _ON_ANY:
        return encode(dtype, _ON_ANY[name](*operands))
    if _is_float(operand_dtype) and name in _ON_FLOATS:
        return encode(dtype, _ON_FLOATS[name](*operands))
    if not _is_float(operand_dtype) and name in _ON_INTEGERS:
        return encode(dtype, _ON_INTEGERS[name](bits_of(operand_dtype), *operands))
    raise NotImplementedError(f"{name} of {operand_dtype} on the host")


def _saturated(dtype: str, value: float) -> float:
    if _is_float(dtype):
        return value
    lowest = -(1 << bits_of(dtype) - 1) if dtype[0] == "i" else 0
    return 0 if math.isnan(value) else min(max(value, lowest), lowest + (1 << bits_of(dtype)) - 1)
